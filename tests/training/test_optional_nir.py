"""`drop_nir` trains one model for imagery with and without near-infrared."""

import numpy as np
import pytest
from raster_files import noise, write_raster

import skyspeck
from skyspeck.core.errors import SettingsError
from skyspeck.imagery.band_statistics import Bands
from skyspeck.networks.recipe import Recipe
from skyspeck.training.sampling.augmentation import random_colours
from skyspeck.training.sampling.crop import recolour

QUICK = ["weights=none", "crop=64", "batch=2", "export=none"]


def train(folder, bands, *settings, **options):
    (folder / "images").mkdir(parents=True)
    write_raster(folder / "images/a.tif", noise(96, 96, bands))
    (folder / "a.csv").write_text("image,xmin,ymin,xmax,ymax\na.tif,10,10,30,30\na.tif,50,50,70,70\n")
    options |= {"val": folder / "a.csv", "steps": 1, "labelling": "complete", "device": "cpu"}
    return skyspeck.train(folder / "a.csv", folder / "run", set=[*QUICK, *settings], **options)


def test_a_dropped_band_leaves_no_trace_in_a_crop():
    bands = Bands("uint8", (100, 100, 100, 120), (40,) * 4, (0,) * 4, (255,) * 4)
    one, other = noise(8, 8, 4), noise(8, 8, 4)
    other[..., 3] = 255 - other[..., 3]
    changes = random_colours(np.random.default_rng(0), 200, Recipe(drop_nir=0.3), bands)
    dropped = [change for change in changes if (recolour(one, change)[..., 3] == 120).all()]
    assert len(dropped) == pytest.approx(60, abs=15)
    assert all(np.array_equal(recolour(one, change), recolour(other, change)) for change in dropped)


def test_the_model_takes_a_mixed_folder_and_starts_a_run_on_rgb(tmp_path):
    run = train(tmp_path / "four", 4, "drop_nir=0.3")
    write_raster(tmp_path / "four/images/rgb.tif", noise(96, 96))
    detected = skyspeck.detect(tmp_path / "four/images", model=run.folder, device="cpu")
    assert (detected.images, detected.skipped) == (2, {})
    assert train(tmp_path / "three", 3, init=run.folder).card.bands.optional_nir


def test_other_imagery_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="drop_nir needs four bands"):
        train(tmp_path, 3, "drop_nir=0.3")
