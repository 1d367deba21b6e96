"""Measuring the band statistics of training scenes, and adapting other scenes to a model's bands."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import UNSET, structs

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import ImageError
from skyspeck.core.events import note_once
from skyspeck.core.text import counted
from skyspeck.geo.scene_info import Region, SceneInfo
from skyspeck.imagery.band_statistics import Bands
from skyspeck.imagery.resample import cast, fill_nodata, take_bands
from skyspeck.imagery.scene import DerivedScene, Scene, Window
from skyspeck.imagery.value_range import ValueRange, measure_value_range, robust_range

_MAX_SCENES_SAMPLED = 48
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SCREEN = Bands(mean=(0, 0, 0))

Stretch = tuple[Array, Array]  # A gain, for all bands or for each, and an offset for each.


class _Header(NamedTuple):
    info: SceneInfo
    rgb: tuple[int, ...] | None
    has_alpha: bool


def measure_bands(openers: Sequence[Callable[[], Scene]]) -> Bands:
    """Return the band count, type and statistics of a model that is to be trained on these scenes.

    8-bit RGB keeps the scaling that pretrained encoders know. Anything else is measured.
    """
    headers = []
    for opener in openers:
        with opener() as scene:
            headers.append(_Header(scene.info, scene.rgb, scene.with_alpha() is not None))
    if not headers:
        raise ImageError("There are no images to learn from. Check --images.")
    count = _shared_count(headers)
    dtype = Counter(header.info.dtype for header in headers).most_common(1)[0][0]
    names = _usual_names(headers, count)
    if (count, dtype) == (3, "uint8"):
        return Bands(names=names or UNSET)
    typical = [opener for opener, header in zip(openers, headers, strict=True) if header.info.dtype == dtype]
    if not (ranges := _value_ranges(typical, count, names)):
        name = headers[0].info.name
        raise ImageError(f"{name} and the other training images hold only nodata. Check their nodata value.")
    return structs.replace(_pooled_statistics(ranges, dtype), names=names or UNSET)


def _usual_names(headers: Sequence[_Header], count: int) -> tuple[str, ...] | None:
    """Return the commonest order of described bands. Red, green and blue alone are always read as RGB."""
    names = Counter(header.info.band_names for header in headers).most_common(1)[0][0]
    return names if names and len(names) == count and set(names) != {"red", "green", "blue"} else None


def _value_ranges(
    openers: Sequence[Callable[[], Scene]], count: int, names: Sequence[str] | None
) -> list[ValueRange]:
    """Measure an even sample of the scenes, in the `count` bands that the model takes."""
    chosen = np.linspace(0, len(openers) - 1, min(len(openers), _MAX_SCENES_SAMPLED)).astype(int)
    max_pixels, ranges = min(500_000, 8_000_000 // count) // len(chosen), []
    for index in chosen:
        with openers[index]() as scene:
            source = _with_enough_bands(scene, count)
            if values := measure_value_range(source, thorough=False):
                picks = _picks_for(source, count, names)
                low, high = _pick(np.stack([values.low, values.high]), picks, count)
                pixels = _pick(values.pixels[:max_pixels], picks, count)
                ranges.append(ValueRange(low, high, pixels, values.has_land))
    return ranges


def _pooled_statistics(ranges: Sequence[ValueRange], dtype: str) -> Bands:
    """Return each band's mean, standard deviation and range over the samples of several scenes."""
    sample = np.concatenate([each.pixels for each in ranges]).astype(np.float64)
    land = [(each.low, each.high) for each in ranges if each.has_land]
    if land:  # Leave out scenes of nothing but cloud.
        bottom, top = np.min(land, axis=(0, 1)), np.max(land, axis=(0, 1))
        sample = sample[(sample <= 2 * top - bottom).all(axis=1)]
    low, high = robust_range(sample)
    if land:  # A little land among much water is not an outlier.
        bottom, top = np.median(land, axis=0)
        low, high = np.minimum(low, bottom), np.maximum(high, top)
    sample = sample.clip(low, high)
    std = np.maximum(sample.std(axis=0), (high - low) / 50)
    if dtype == "uint8":
        low, high = np.zeros_like(low), np.full_like(high, 255.0)
    means, stds, lows, highs = (tuple(values.tolist()) for values in (sample.mean(axis=0), std, low, high))
    return Bands(dtype, means, stds, lows, highs)


def _shared_count(headers: Sequence[_Header]) -> int:
    """Return the scenes' number of bands, or three if they differ but each is grey or has RGB."""
    usual = Counter(header.info.bands for header in headers).most_common(1)[0][0]
    if all(info.bands <= usual <= info.bands + has_alpha for info, _, has_alpha in headers):
        return usual
    for info, rgb, _ in headers:
        if info.bands > 1 and rgb is None:
            other = next(header.info for header in headers if header.info.bands != info.bands)
            raise ImageError(
                f"{info.name} has {counted(info.bands, 'band')} but {other.name} has {other.bands}, and one "
                "model takes one set. Pick bands that they share with --bands."
            )
    return 3


def _with_enough_bands(scene: Scene, count: int) -> Scene:
    """Read alpha as imagery if the model needs that band: over water or snow, near-infrared looks like it."""
    whole = scene.with_alpha() if scene.info.bands + 1 == count else None
    if whole is not None:
        note_once(scene.info.name, f"has what looks like alpha, which is read as the model's band {count}.")
    return whole or scene


def adapt_to_model(scene: Scene, bands: Bands) -> Scene:
    """Return a view of a scene with `bands.count` bands of `bands.tile_dtype`, in the model's range.

    Nodata pixels hold the model's mean. Closing the result closes the scene.
    """
    if isinstance(scene, _Adapted | _WithMeanNir) and scene.bands == bands:
        return scene
    if not bands.optional_nir:
        scene = _with_enough_bands(scene, bands.count)
        picks = _picks_for(scene, bands.count, bands.names or None)
    elif picks := _rgb_nir_picks(scene):
        picks = None if picks == tuple(range(scene.info.bands)) else picks
    else:
        note_once(scene.info.name, "has no near-infrared band, so the model goes by its colours alone.")
        rgb = Bands(bands.dtype, bands.mean[:3], bands.std[:3], bands.low[:3], bands.high[:3])
        return _WithMeanNir(adapt_to_model(scene, rgb), bands)
    stretch = _stretch_for(scene, picks, bands)
    name, count = scene.info.name, scene.info.bands
    if count == 1 < bands.count:
        note_once(name, "has one band, which stands in for the model's red, green and blue.")
    elif picks and len(picks) > bands.count:
        note_once(name, "is in colour, and is turned to grey for the model's one band.")
    elif picks:
        listed = ",".join(str(pick + 1) for pick in picks)
        *others, last = bands.names or ("red", "green", "blue")
        colours = f"{', '.join(others)} and {last}"
        note_once(name, f"is read as {colours} from bands {listed} of {count}. --bands picks others.")
    if stretch:
        note_once(
            name, f"is stretched as a whole from {scene.info.dtype} to the model's {bands.dtype} range."
        )
    return _Adapted(scene, bands, picks, stretch)


def to_display(scene: Scene) -> Scene:
    """Return a view of a scene as 8-bit RGB, with one stretch for all of it. Nodata is black."""
    picks = scene.rgb or ((0, 1, 2) if scene.info.bands >= 3 else (0, 0, 0))
    stretch = display_stretch(scene, picks)
    return _Adapted(scene, _SCREEN, None if picks == (0, 1, 2) and scene.info.bands == 3 else picks, stretch)


def display_stretch(scene: Scene, picks: tuple[int, ...]) -> Stretch | None:
    """Return the linear map from three of a scene's bands to 0–255, or None if they need none."""
    return _stretch_for(scene, picks, _SCREEN)


def _picks_for(scene: Scene, count: int, names: Sequence[str] | None) -> tuple[int, ...] | None:
    """Return the scene's bands that a model of `count` bands takes, or None for all, as they are."""
    have, described = scene.info.bands, scene.info.band_names
    if names and described and set(names) <= set(described):
        return None if tuple(names) == described else tuple(map(described.index, names))
    if have == count and (count != 3 or scene.rgb in (None, (0, 1, 2))):
        return None
    if have == 1 and count == 3:
        return (0, 0, 0)
    if scene.rgb and (count == 3 or (count, have) == (1, 3)):
        return scene.rgb
    example = ",".join(str(band + 1) for band in range(min(count, 8))) + (",…" if count > 8 else "")
    remedy = "Say which to use" if have > count else "Use imagery like its own, or name a band twice"
    raise ImageError(
        f"{scene.info.name} has {counted(have, 'band')} but the model takes {count}. "
        f"{remedy}, as in --bands {example}."
    )


def _rgb_nir_picks(scene: Scene) -> tuple[int, ...] | None:
    """Return the scene's red, green, blue and near-infrared bands, or None if it has colours or grey alone.

    Of four bands with no descriptions, the one that is not a colour is taken as near-infrared.
    """
    have, described = scene.info.bands, scene.info.band_names
    if scene.rgb and described:
        return (*scene.rgb, described.index("nir")) if "nir" in described else None
    if have == 4:
        rgb = scene.rgb or (0, 1, 2)
        return (*rgb, *{0, 1, 2, 3}.difference(rgb))
    # Other bands are refused, with the way to pick four.
    return None if have == 1 or scene.rgb else _picks_for(scene, 4, None)


def _pick(pixels: Array, picks: tuple[int, ...] | None, count: int) -> Array:
    """Take those bands of (..., bands) pixels. Three picks for a model of one band give luminance."""
    if picks is None:
        return pixels
    picked = take_bands(pixels, picks)
    return picked if len(picks) == count else (picked @ _LUMA)[..., None]


def _stretch_for(scene: Scene, picks: tuple[int, ...] | None, bands: Bands) -> Stretch | None:
    """Return the linear map from the scene's values to the model's, or None if they already agree."""
    dtype, low, high = scene.info.dtype, np.array(bands.low), np.array(bands.high)
    if dtype == "uint8":
        return None if bands.dtype == "uint8" else ((high - low) / 255, low)
    values = measure_value_range(scene, thorough=dtype != bands.dtype)
    if values is None:
        return None
    bottom, top = _pick(np.stack([values.low, values.high]), picks, bands.count)
    if bands.dtype != "uint8":
        # One sensor's scenes differ in brightness, and that is the model's to see. Only land
        # shows that a scene of the model's own type is in other units: open water is dark, and cloud bright.
        ratio = np.abs([bottom, top]).max() / np.abs([low, high]).max()
        tolerance = 16 if dtype == bands.dtype else 4
        if 1 / tolerance <= ratio <= tolerance or (dtype == bands.dtype and not values.has_land):
            return None
        gain = (high.max() - low.min()) / (top.max() - bottom.min())
        return np.array(gain), np.full(bands.count, low.min() - gain * bottom.min())
    return _stretch_to_8_bits(bottom, top, values.has_land)


def _stretch_to_8_bits(bottom: Array, top: Array, has_land: bool) -> Stretch:
    """Return the linear map from each band's range to 0–255."""
    span = (top - bottom).max()
    # Open water must not be stretched into noise, and the darkest land of an 8-bit image is seldom black.
    padding = 0 if has_land else max(0, (bottom + top).max() / 2 - span) / 2
    darkest = np.clip(0, bottom.min() - 0.05 * span * has_land, bottom.min())
    # The bands share one gain, to keep their colours, and one black level unless a band lies far above it.
    black, top = np.maximum(darkest, bottom - 0.15 * span) - padding, top + padding
    gain = 255 / (top - black).max()
    return np.array(gain), -gain * black


class _Adapted(DerivedScene):
    """A scene with its bands picked, its values stretched and its nodata filled with the mean."""

    def __init__(
        self, source: Scene, bands: Bands, picks: tuple[int, ...] | None, stretch: Stretch | None
    ) -> None:
        super().__init__(source, replace(source.info, bands=bands.count, dtype=bands.tile_dtype))
        self.info = replace(self.info, band_names=bands.names or None)
        self.bands, self._picks, self._stretch = bands, picks, stretch
        if bands.count != source.info.bands or picks:
            self.rgb = (0, 1, 2) if bands.count == 3 else None
        self._fill = cast(np.array(bands.mean), bands.tile_dtype)

    def read(self, region: Region | None = None, size: tuple[int, int] | None = None) -> Window:
        window = self.source.read(region, size)
        pixels, valid = window.pixels, window.valid
        if valid is not None and pixels.dtype.kind == "f":
            # Nodata may be large enough to overflow.
            fill_nodata(pixels, valid, np.zeros(pixels.shape[2]))
        if valid is not None and not valid.any():
            pixels = np.empty((*valid.shape, self.info.bands), self.info.dtype)
        else:
            pixels = _converted(_pick(pixels, self._picks, self.bands.count), self._stretch, self.info.dtype)
        if valid is not None:
            fill_nodata(pixels, valid, self._fill)
        return Window(pixels, valid)


class _WithMeanNir(DerivedScene):
    """An RGB scene with a fourth band, which holds the mean of the model's near-infrared."""

    def __init__(self, rgb: Scene, bands: Bands) -> None:
        super().__init__(rgb, replace(rgb.info, bands=4, band_names=bands.names or None))
        self.bands, self._mean = bands, cast(np.array(bands.mean), bands.tile_dtype)[3]

    def read(self, region: Region | None = None, size: tuple[int, int] | None = None) -> Window:
        import cv2

        window = self.source.read(region, size)
        pixels = cv2.cvtColor(window.pixels, cv2.COLOR_RGB2RGBA)
        pixels[..., 3] = self._mean
        return Window(pixels, window.valid)


def _converted(pixels: Array, stretch: Stretch | None, dtype: str) -> Array:
    """Stretch (height, width, bands) pixels, and cast them to `dtype`."""
    if stretch:
        # Whole rows at a time, since numpy is slow along a short last axis.
        rows, (gain, offset) = pixels.reshape(len(pixels), -1), stretch
        # OpenCV does it all in one pass, but goes wrong for results beyond the range of int32.
        if dtype == "uint8" and pixels.dtype in (np.uint16, np.int16) and gain <= 255 and not np.ptp(offset):
            import cv2

            stretched = cv2.addWeighted(rows, float(gain), rows, 0, float(offset[0]), dtype=cv2.CV_8U)
            return stretched.reshape(pixels.shape)
        gain, offset = (np.resize(values.astype(np.float32), rows.shape[1]) for values in stretch)
        with np.errstate(over="ignore"):  # Undeclared fill may be as large as a float can be.
            rows = np.multiply(rows, gain, dtype=np.float32)
        rows += offset
        pixels = rows.reshape(pixels.shape)
    return pixels if pixels.dtype == dtype else cast(pixels.astype(np.float32, copy=False), dtype)
