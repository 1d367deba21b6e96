"""The `demo` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyspeck import geo, imagery, rendering
from skyspeck.api.calls import public
from skyspeck.api.keywords import ImageArg, PathArg
from skyspeck.api.model import load
from skyspeck.core.atomic import atomic, check_free
from skyspeck.core.library_data import use_wheel_proj_data
from skyspeck.core.text import counted

_SYNTHETIC = "synthetic-town.tif"
_SIZE, _GSD, _SEED = 2400, 0.1, 3


@dataclass(frozen=True)
class Demo:
    """What the demo wrote. `drawn` is the number of vehicles in the synthetic scene, if that was used."""

    files: list[Path]
    image: str
    objects: int
    drawn: int | None

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            **vars(self),
            "files": [str(file) for file in self.files],
            "synthetic": self.drawn is not None,
        }

    def __str__(self) -> str:
        lines = [f"Found {counted(self.objects, 'vehicle')} in {self.image}."]
        if self.drawn is not None:
            lines.append(f"That scene is synthetic, with {self.drawn:,} drawn in it. Real imagery is harder.")
        return "\n".join(
            [*lines, *(f"Wrote {file}" for file in self.files), f"Open {self.files[-1]} in a browser."]
        )


@public
def demo(
    image: ImageArg | None = None,
    output: PathArg = "demo",
    *,
    gsd: float | None = None,
    allow_coarse: bool = False,
    overwrite: bool = False,
) -> Demo:
    """Find vehicles with the bundled model, and write a GeoPackage, a picture and a page.

    Args:
        image: An overhead image. Without one, a synthetic town is rendered.
        output: The folder to write to.
        gsd: The image's metres per pixel, if it doesn't state them.
        overwrite: Replace the files of an earlier demo.
    """
    stem = Path(_SYNTHETIC if image is None else imagery.find_images(image)[0].name).stem
    results = [Path(output) / f"{stem}-vehicles{suffix}" for suffix in (".gpkg", ".png", ".html")]
    files = results if image is not None else [Path(output) / _SYNTHETIC, *results]
    for file in files:
        check_free(file, overwrite)
    drawn = None if image is not None else _write_town(files[0], overwrite)
    found = load().detect(files[0] if image is None else image, gsd=gsd, allow_coarse=allow_coarse)
    for file in results:
        found.save(file, overwrite=overwrite)
    return Demo(files, found.scene.name, len(found), drawn)


def _write_town(path: Path, overwrite: bool) -> int:
    """Write a synthetic town as a GeoTIFF, and return the number of vehicles that are centred in it.

    It is placed in the open Atlantic, where nobody can take it for a real one.
    """
    from rasterio.crs import CRS

    use_wheel_proj_data()

    pixels, vehicles = rendering.render_town(_SIZE, _GSD, _SEED)
    georeference = geo.Georeference((_GSD, 0, 500_000, 0, -_GSD, 3_000_000), CRS.from_epsg(32624).to_wkt())
    with atomic(path, overwrite, imagery.stale_sidecars) as draft:
        info = geo.SceneInfo(path.name, _SIZE, _SIZE, georeference=georeference, gsd=_GSD)
        imagery.write_scene(draft, info, [(geo.Region(0, 0, _SIZE, _SIZE), imagery.Window(pixels))])
    centres = vehicles.boxes[:, :2]
    return int(((centres >= 0) & (centres < _SIZE)).all(axis=1).sum())
