"""Photographs turned the way that their EXIF says, which is how viewers and labelling tools show them."""

from dataclasses import replace

import numpy as np

from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region
from skyspeck.imagery.scene import DerivedScene, Scene, Window


class UprightScene(DerivedScene):
    """The stored pixels, transposed if need be and then mirrored, for an orientation from 2 to 8."""

    def __init__(self, source: Scene, orientation: int) -> None:
        self._transposed = orientation >= 5
        self._mirror_x, self._mirror_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
        info = source.info
        super().__init__(
            source, replace(info, width=info.height, height=info.width) if self._transposed else info
        )

    def _read(self, region: Region) -> Window:
        return self._read_resampled(region, (region.width, region.height))

    def _read_resampled(self, region: Region, size: tuple[int, int]) -> Window:
        x, y, width, height = region
        x = self.info.width - x - width if self._mirror_x else x
        y = self.info.height - y - height if self._mirror_y else y
        if self._transposed:
            stored = self.source.read(Region(y, x, height, width), (size[1], size[0]))
        else:
            stored = self.source.read(Region(x, y, width, height), size)
        return Window(self._turn(stored.pixels), None if stored.valid is None else self._turn(stored.valid))

    def _turn(self, stored: Array) -> Array:
        turned = stored.swapaxes(0, 1) if self._transposed else stored
        return np.ascontiguousarray(turned[:: -1 if self._mirror_y else 1, :: -1 if self._mirror_x else 1])
