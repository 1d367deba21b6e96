import os
from pathlib import Path

import pytest
from hypothesis import settings
from synthetic import write_coco

import skyspeck

# The workers fill the cores already. With torch's threads on top, training takes about twice as long.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Compiled models stay out of the user's cache."""
    os.environ["SKYSPECK_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real imagery beside the checkout. Tests that need it are skipped without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data beside the checkout")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """COCO files for training and validation, of discs and blocks."""
    folder = tmp_path_factory.mktemp("shapes")
    return write_coco(folder, "train", range(6)), write_coco(folder, "val", range(6, 12))


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A speck model of those shapes, trained from scratch and exported."""
    folder = tmp_path_factory.mktemp("runs") / "shapes"
    changes = ["weights=none", "crop=64", "batch=12", "hue=0"]
    options = {"steps": 260, "labelling": "complete", "device": "cpu", "set": changes}
    return skyspeck.train(shapes[0], folder, val=shapes[1], **options)
