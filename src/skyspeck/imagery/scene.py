"""Lazily read pixels."""

from dataclasses import dataclass
from typing import Self

from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region, SceneInfo


@dataclass(frozen=True)
class Window:
    """Pixels of shape (height, width, bands), and which of them hold data. None means all do."""

    pixels: Array
    valid: Array | None = None


class Scene:
    """An image of any size. `read` may be called from several threads."""

    info: SceneInfo

    def read(self, region: Region | None = None, size: tuple[int, int] | None = None) -> Window:
        """A region inside the scene, or all of it, resampled to `size` (width, height) if that is given."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the file, if there is one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
