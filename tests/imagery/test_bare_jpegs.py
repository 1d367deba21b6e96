"""A JPEG is the same scene whether GDAL opens it or not."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from raster_files import noise, write_raster

from skyspeck.core.errors import ImageError, SettingsError
from skyspeck.imagery.bare_jpegs import ImageOpener
from skyspeck.imagery.source import ImageSource

pytest.importorskip("simplejpeg")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def save(path, mode="RGB", **options):
    Image.fromarray(noise()).convert(mode).save(path, **options)
    return path


def opened(open_image, path, **options):
    with open_image(ImageSource(f"folder/{path.name}", str(path), **options)) as scene:
        window = scene.read()
        valid = None if window.valid is None else window.valid.tobytes()
        return scene.info, scene.info.location, scene.rgb, window.pixels.tobytes(), valid


def check(path, **options):
    found = opened(ImageOpener().open, path, **options)
    assert found == opened(ImageSource.open, path, **options)
    return found


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {}), ("L", {}), ("RGB", {"progressive": True, "comment": "2020-01-02"})]
)
def test_a_bare_jpeg_needs_no_gdal(tmp_path, monkeypatch, mode, options):
    path = save(tmp_path / "a_2024-05-17.jpg", mode, **options)
    path.with_suffix(".txt").write_text("0 0.5 0.5 0.1 0.1")
    expected = check(path, gsd=0.3)
    monkeypatch.setattr(rasterio, "DatasetReader", None)
    assert opened(ImageOpener().open, path, gsd=0.3) == expected
    assert expected[0].date == "2024-05-17"
    assert expected[3] == Image.open(path).tobytes()


@pytest.mark.parametrize("name", ["a.b.jgw", "a.b.WLD", "a.b.jpg.aux.xml"])
def test_a_sidecar_still_places_it(tmp_path, name):
    path = save(tmp_path / "a.b.jpg")
    pam = "<PAMDataset><GeoTransform>5e5,2,0,4e6,0,-2</GeoTransform><SRS>EPSG:32631</SRS></PAMDataset>"
    if name.endswith("xml"):
        (tmp_path / name).write_text(pam)
    else:
        path.with_suffix(name[3:]).write_text("2\n0\n0\n-2\n5e5\n4e6\n")
        path.with_suffix(".prj").write_text(rasterio.CRS.from_epsg(32631).to_wkt())
    assert check(path)[0].gsd == pytest.approx(2, 0.01)


def test_exif_a_mask_other_colours_and_options_still_apply(tmp_path):
    (exif := Image.Exif())[274] = 6
    assert check(save(tmp_path / "turned.jpg", exif=exif))[0].width == noise().shape[0]
    mask = np.tri(*noise().shape[:2], dtype=bool)
    source = write_raster(tmp_path / "source.tif", noise(), prepare=lambda dataset: dataset.write_mask(mask))
    rasterio.shutil.copy(source, tmp_path / "masked.jpg", driver="JPEG")
    assert check(tmp_path / "masked.jpg")[-1] == mask.tobytes()
    check(save(tmp_path / "cmyk.jpg", "CMYK"))
    check(save(tmp_path / "png.jpg", format="PNG"))
    check(path := save(tmp_path / "a.jpg"), bands=(3, 1), date="2020-01-02")
    with pytest.raises(SettingsError, match="--gsd"):
        opened(ImageOpener().open, path, gsd=-1)


@pytest.mark.parametrize("kept", [0, 100, 2000])
def test_a_damaged_jpeg_is_refused(tmp_path, kept):
    path = save(tmp_path / "a.jpg", quality=95)
    path.write_bytes(path.read_bytes()[:kept] + b"\xff\xd9")
    with pytest.raises(ImageError, match=r"a\.jpg"):
        opened(ImageOpener().open, path)
