"""JPEG through libjpeg-turbo, which is three times as fast as the libjpeg in rasterio's wheels."""

import mmap
from pathlib import Path

from skyspeck.core.geometry import Array

# The last is all that GDAL says of a warning that came with the header.
_HARMLESS_WARNINGS = ("extraneous bytes", "Invalid SOS", "JFIF revision", "Adobe color", "IReadBlock failed")
# Each scan of a progressive file is a pass over the whole image. This is GDAL's limit too.
_MOST_SCANS = 100
_SCAN, _END = b"\xff\xda", b"\xff\xd9"


def decode_jpeg(data: bytes, shape: tuple[int, int, int], colours: str | None = None) -> Array | None:
    """Grey or RGB pixels of this shape, or None if the data is damaged, unusual or of another shape.

    `colours`, if given, is how they must be stored: Gray, RGB or YCbCr.
    """
    import simplejpeg

    wanted, kinds = ("GRAY", ["Gray"]) if shape[2] == 1 else ("RGB", ["RGB", "YCbCr"])
    try:
        height, width, kind, _ = simplejpeg.decode_jpeg_header(data)
        usual = kind in kinds and colours in (None, kind) and data.count(_SCAN) <= _MOST_SCANS
        return simplejpeg.decode_jpeg(data, wanted) if usual and (height, width) == shape[:2] else None
    except (ValueError, KeyError):  # Warnings are errors too. KeyError is for a subsampling with no name.
        return None


def may_ignore(warning: Exception, path: Path) -> bool:
    """Whether libjpeg's warning about a file leaves its pixels sound."""
    if not any(text in str(warning) for text in _HARMLESS_WARNINGS):
        return False
    # Only a file's first warning is reported, so a harmless one could hide an early end.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.rfind(_END) > data.rfind(_SCAN)
