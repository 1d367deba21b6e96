"""Opening JPEGs with no metadata and no sidecar, without GDAL. It would add half to the time to read one."""

import os
import re
from contextlib import suppress
from functools import cache

from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.dates import acquisition_date
from skyspeck.imagery.decode.band_layout import BandLayout
from skyspeck.imagery.decode.handle import GdalHandle
from skyspeck.imagery.decode.jpeg import END_OF_IMAGE, JpegFormat, bare_jpeg_format
from skyspeck.imagery.decode.raster import RasterScene
from skyspeck.imagery.open import check_gsd
from skyspeck.imagery.scene import Scene
from skyspeck.imagery.source import ImageSource

_HEAD_BYTES = 4096
# Images and labels. Any other file that is named like an image may be its sidecar.
_NO_SIDECAR = re.compile(r".*\.(jpe?g|png|tiff?|txt|csv|(geo)?json|(?<!\.aux\.)xml)")


class ImageOpener:
    """Opens many images as `ImageSource.open` does. It lists each folder once, so keep it for one task."""

    def __init__(self) -> None:
        self._stems_with_sidecars = cache(_stems_with_sidecars)

    def open(self, image: ImageSource) -> Scene:
        """Open an image without reading its pixels. The caller closes it."""
        folder, name = os.path.split(image.location)
        as_stored = image.data is None and image.bands is None and image.date is None
        if as_stored and name.lower().endswith((".jpg", ".jpeg")):
            stems = self._stems_with_sidecars(folder)
            if stems is not None and _stem(name) not in stems and (stored := _read_format(image.location)):
                return _open_bare(image, stored)
        return image.open()


def _stem(name: str) -> str:
    return name.lower().partition(".")[0]


def _stems_with_sidecars(folder: str) -> set[str] | None:
    """Return the stems of a folder's files that may be sidecars, or None if that can't be known."""
    if "GDAL_PAM_PROXY_DIR" not in os.environ:  # GDAL may keep them there instead.
        with suppress(OSError, ValueError):
            names = os.listdir(folder or ".")  # noqa: PTH208 (a Path for each of many files is slow)
            return {_stem(name) for name in names if not _NO_SIDECAR.fullmatch(name.lower())}
    return None


def _read_format(location: str) -> JpegFormat | None:
    """Return a bare JPEG's format. One with bytes after its end is not bare: GDAL keeps a mask there."""
    if os.path.isfile(location):  # noqa: PTH113
        with suppress(OSError), open(location, "rb", buffering=0) as file:  # noqa: PTH123
            head = file.read(_HEAD_BYTES)
            file.seek(-len(END_OF_IMAGE), os.SEEK_END)
            return bare_jpeg_format(head) if file.read() == END_OF_IMAGE else None
    return None


def _open_bare(image: ImageSource, stored: JpegFormat) -> Scene:
    handle, bands = GdalHandle(image.location), stored.bands
    check_gsd(image.gsd)
    handle.require_unchanged()
    date = acquisition_date({}, handle.name, handle.path, georeferenced=False)
    info = SceneInfo(image.name, *stored.size, bands, gsd=image.gsd, date=date, location=handle.location)
    layout = BandLayout(tuple(range(1, bands + 1)), bands, "uint8", rgb=(0, 1, 2) if bands == 3 else None)
    return RasterScene(handle, layout, info, stored)
