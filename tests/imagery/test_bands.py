import numpy as np
import pytest
from raster_files import noise, write_raster
from rasterio.enums import ColorInterp
from towns import town

from skyspeck.core.errors import ImageError
from skyspeck.core.events import call_scope
from skyspeck.geo.scene_info import Region
from skyspeck.imagery.band_statistics import Bands
from skyspeck.imagery.bands import adapt_to_model, measure_bands, to_display
from skyspeck.imagery.open import open_scene
from skyspeck.imagery.scene import ArrayScene


def measured(*arrays):
    return measure_bands([lambda array=array: open_scene(array) for array in arrays])


def adapted(source, bands=None):
    return adapt_to_model(open_scene(source), bands or Bands()).read().pixels


def test_8_bit_colour_keeps_the_encoders_scaling_and_its_pixels(caplog):
    assert measured(noise(), noise(bands=1), noise(bands=4)) == Bands()
    assert np.array_equal(adapted(noise()), noise()) and not caplog.text


def test_other_imagery_is_measured_without_its_outliers_and_nodatas():
    means, stds = np.array([300, 900, 2000, 5000, -40]), np.array([20, 100, 300, 500, 5])
    pixels = np.random.default_rng(0).normal(means, stds, (200, 200, 5)).astype("float32")
    pixels[:40], pixels[40:60], pixels[60:80], pixels[100, :, 2] = np.nan, -9999, 0, 1e9
    bands = measured(pixels, pixels[::-1])
    assert (bands.dtype, bands.count) == ("float32", 5)
    assert np.allclose((bands.mean - means) / stds, 0, atol=0.06) and np.allclose(bands.std, stds, rtol=0.08)
    assert np.allclose((bands.high - means) / stds, 3.1, atol=0.3)
    assert np.allclose((bands.low - means) / stds, -3.1, atol=0.3)


def test_cloud_takes_no_part_in_the_statistics():
    clear = town(512).astype("uint16") * 4 + 300
    cloudy = clear.copy()
    cloudy[:, 400:] = 10_000
    bands, wanted = measured(cloudy, np.full_like(clear, 9000)), clear[:, :400].reshape(-1, 3)
    assert np.allclose(bands.mean, wanted.mean(axis=0), rtol=0.02) and max(bands.high) < 1400
    assert np.allclose(bands.std, wanted.std(axis=0), rtol=0.05)
    # The model's own sensor over dark water, or under cloud, is read as it is.
    for pixels in (noise(dtype="uint16", top=60), cloudy * 3):
        assert np.array_equal(adapted(pixels, bands), pixels)
    assert adapted(clear * 32, bands).max() < 1500


def test_four_8_bit_bands_and_a_flat_one():
    pixels = noise(bands=4)
    pixels[..., 3] = 7
    bands = measured(pixels)
    assert bands.high == (255,) * 4 and bands.mean[3] == 7 and bands.std[3] > 0


def test_scenes_that_disagree_or_are_nodata_are_refused():
    with pytest.raises(ImageError, match=r"8 bands but .* 3.*--bands"):
        measured(noise(), noise(bands=8))
    with pytest.raises(ImageError, match="only nodata"):
        measured(np.full((50, 50), np.nan))


def test_a_large_scene_is_sampled_in_bounded_reads():
    class Counted(ArrayScene):
        pixels_read = 0

        def _read(self, region):
            Counted.pixels_read += region.width * region.height
            return super()._read(region)

    bands = measure_bands(
        [lambda: Counted(np.broadcast_to(noise(1, 50_000, 1, "uint16"), (50_000, 50_000, 1)))]
    )
    assert Counted.pixels_read < 1e6 and bands.mean[0] == pytest.approx(125, abs=10)


def test_bands_are_adapted_where_one_reading_makes_sense(tmp_path):
    def tag_as_bgrn(dataset):
        dataset.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined]

    pixels = noise(bands=4)
    assert np.array_equal(adapted(pixels[..., 0]), pixels[..., [0, 0, 0]])
    assert np.array_equal(adapted(pixels), pixels[..., :3])
    path = write_raster(tmp_path / "a.tif", pixels, prepare=tag_as_bgrn, photometric="minisblack")
    assert np.array_equal(adapted(path), pixels[..., [2, 1, 0]])
    grey = adapted(noise(), measured(noise(bands=1)))
    assert np.allclose(grey[..., 0], noise() @ [0.299, 0.587, 0.114], atol=0.51)


def test_near_infrared_that_looks_like_alpha_is_read_by_a_model_that_takes_it(tmp_path):
    snow = noise(bands=4)
    snow[:, :60, 3], snow[:, 60:, 3] = 255, 0
    bands = measured(noise(bands=4), snow, noise(bands=4))
    assert bands.count == 4 and measured(snow, snow, noise(bands=4)) == Bands()
    path = write_raster(tmp_path / "a.tif", snow)
    for source in (snow, path, open_scene(path)):
        assert np.array_equal(adapted(source, bands), snow)


RGB_NIR = Bands("uint8", (90, 91, 92, 120.2), (9,) * 4, (0,) * 4, (255,) * 4).with_optional_nir()


@pytest.mark.parametrize("alpha", [False, True])
def test_an_optional_near_infrared_band_is_filled_with_its_mean(tmp_path, alpha):
    rgb = noise()
    pixels = np.dstack([rgb, np.full(rgb.shape[:2], 255, "uint8")]) if alpha else rgb
    for source in (pixels, write_raster(tmp_path / "a.tif", pixels)):
        read = adapted(source, RGB_NIR)
        assert np.array_equal(read[..., :3], rgb) and (read[..., 3] == 120).all()
    assert (adapted(rgb[..., :1], RGB_NIR)[..., 2] == rgb[..., 0]).all()


@pytest.mark.parametrize(
    ("described", "picks"),
    [
        ((None,) * 4, [0, 1, 2, 3]),
        (("Blue", "Green", "Red", "NIR"), [2, 1, 0, 3]),
        (("Blue", "Green", "Red", "Red edge", "Near-infrared"), [2, 1, 0, 4]),
        (("Red", "Green", "Blue", "Height"), [0, 1, 2]),
    ],
)
def test_an_optional_near_infrared_band_is_read_where_there_is_one(tmp_path, described, picks):
    pixels = noise(bands=len(described))
    path = write_raster(tmp_path / "a.tif", pixels, prepare=lambda d: setattr(d, "descriptions", described))
    read = adapted(path, RGB_NIR)
    assert np.array_equal(read[..., : len(picks)], pixels[..., picks])
    assert (read[..., len(picks) :] == 120).all()


def test_other_bands_are_refused_with_both_sides_and_the_remedy():
    with pytest.raises(ImageError, match=r"has 8 bands but the model takes 3.*--bands 1,2,3"):
        adapted(noise(bands=8))
    with pytest.raises(ImageError, match=r"has 3 bands but the model takes 4.*--bands"):
        adapted(noise(), measured(noise(bands=4)))


@pytest.mark.parametrize(
    ("dtype", "gain"), [("uint16", 257), ("uint16", 8), ("float32", 1 / 255), ("float32", 1)]
)
def test_deep_pixels_get_one_stretch_for_the_scene(dtype, gain):
    pixels = noise(top=256)
    pixels[:30, :30] //= 8
    scene = adapt_to_model(open_scene(pixels.astype(dtype) * gain), Bands())
    whole = scene.read().pixels
    assert whole.dtype == np.uint8 and np.allclose(whole, pixels, atol=1)
    assert np.array_equal(scene.read(Region(0, 0, 30, 30)).pixels, whole[:30, :30])


def test_a_deep_model_takes_its_own_values_as_they_are_and_others_stretched():
    pixels = noise(dtype="uint16", top=10_000)
    bands = measured(pixels)
    assert adapted(pixels, bands).dtype == np.float32
    assert np.array_equal(adapted(pixels, bands), pixels)
    assert np.array_equal(adapted(pixels // 5, bands), pixels // 5)
    for other in ((pixels / 10_000).astype("float32"), (pixels / 10_000 * 255).round().astype("uint8")):
        assert np.allclose(adapted(other, bands), pixels, atol=60)


def test_nodata_pixels_hold_the_models_mean_and_are_black_on_display():
    pixels = noise(bands=5, dtype="float32", top=3000)
    pixels[:10] = np.nan
    bands = measured(pixels)
    assert np.allclose(adapted(pixels, bands)[:10], bands.mean)
    shown = to_display(open_scene(pixels)).read().pixels
    assert shown.shape == (90, 120, 3) and not shown[:10].any() and shown.max() == 255


def test_a_note_is_given_once_for_a_folder(caplog):
    with call_scope():
        for number in range(5):
            adapt_to_model(open_scene(noise(bands=1), name=f"{number}.png"), Bands())
    assert len(caplog.records) == 1 and "0.png" in caplog.text
