"""`skyspeck convert`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from skyspeck.datasets.saving import Saved


def convert(
    data: str | Path,
    output: str | Path,
    *,
    to: str | None = None,
    tile: int | None = None,
    overlap: int = 0,
    images: str | Path | None = None,
    layer: str | None = None,
    class_field: str | None = None,
    merge_classes: Sequence[str] | None = None,
    boxes: Literal["upright", "oriented", "points"] | None = None,
    aoi: str | Path | None = None,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    overwrite: bool = False,
) -> "Saved":
    """Write labels in another format, whole or cut into tiles, and say what that format can't hold.

    Args:
        data: A label file or a folder, in any format.
        output: A label file, whose suffix picks the format, or a new folder for labels and images.
        to: The format: coco, yolo, voc, dota, nwpu, csv, gpkg, geojson, shapefile, flatgeobuf,
            geoparquet, coco-results, dota-task1 or dota-task2.
        tile: Cut the images into tiles of this many pixels a side.
        overlap: The pixels that neighbouring tiles share.
        images: Where the images are, if not near the labels.
        layer: The layer to read from a GeoPackage that has several.
        class_field: The field or column that holds the class.
        merge_classes: Classes to join, as vehicle=car,truck. A bare name joins all the others.
        boxes: What to make of the labels. By default they stay what they are.
        aoi: A GIS file, or xmin,ymin,xmax,ymax. Labels and images outside it are left out.
        bands: The bands to keep, counted from 1.
        gsd: The images' metres per pixel, where they don't state it.
        overwrite: Replace the output if it is a file that exists.
    """
    from skyspeck.datasets.loading import load_dataset
    from skyspeck.datasets.saving import check_destination, save_dataset

    check_destination(output, to, tile, overlap, overwrite)
    dataset = load_dataset(
        data,
        images=images,
        layer=layer,
        class_field=class_field,
        merge_classes=merge_classes,
        aoi=aoi,
        bands=bands,
        gsd=gsd,
        boxes=boxes,
    )
    return save_dataset(dataset, output, to, tile, overlap=overlap, overwrite=overwrite)
