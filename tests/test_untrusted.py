"""Hostile files are refused with their cause, in little memory, and make us read nothing else."""

import json
import struct
import sys

import numpy as np
import onnx
import pytest
from label_files import geotiff, put
from onnx import helper, numpy_helper
from processes import run_python

import skyspeck
from skyspeck.core.errors import ModelError
from skyspeck.models.card import ONNX_KEY, ModelCard
from skyspeck.models.store import locate_model
from skyspeck.networks.architectures import inherited_settings, make_recipe, task_type
from skyspeck.networks.weights import write_tensors

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from skyspeck.cli.main import run
print(json.dumps([run(command) for command in json.loads(sys.argv[1])]))
"""


def one_huge_tile(path):
    """A TIFF of one compressed tile, 320,000 pixels square."""
    side = 320_000
    tags = {256: side, 257: side, 258: 8, 259: 8, 262: 1, 277: 1, 322: side, 323: side, 324: 8, 325: 8}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(b"II*\0" + struct.pack("<I8xH", 16, len(tags)) + entries + bytes(4))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_bombs_are_refused_under_a_cap_of_two_gigabytes(tmp_path):
    geotiff(tmp_path / "a.tif")
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    bomb = f'<!DOCTYPE annotation [<!ENTITY e0 "x">{entities}]><annotation>&e12;</annotation>'
    nest = "[" * 100_000 + "]" * 100_000
    source = f"<SimpleSource><SourceFilename>{tmp_path / 'a.tif'}</SourceFilename></SimpleSource>"
    vrt = f'<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand>{source}</VRTRasterBand></VRTDataset>'
    (tmp_path / "odd").mkdir()
    degrade = ["degrade", "--scale", "2", "-o", str(tmp_path / "out.tif")]
    cases = [
        ([*degrade, one_huge_tile(tmp_path / "odd/block.tif")], "block"),
        ([*degrade, put(tmp_path / "odd/vrt.tif", vrt)], "is a VRT"),
        (["inspect", put(tmp_path / "a.xml", bomb)], "entities"),
        (["inspect", put(tmp_path / "deep.json", nest)], "nested"),
        (["inspect", put(tmp_path / "deep.geojson", f'{{"features": {nest}}}')], "nested"),
        (["info", put(tmp_path / "model/card.json", f'{{"recipe": {nest}}}').parent], "recursion"),
    ]
    commands = json.dumps([list(map(str, command)) for command, _ in cases])
    done = run_python("-c", CAPPED, commands, env={"OPENBLAS_NUM_THREADS": "1"})
    assert json.loads(done.stdout) == [1] * len(cases), done.stderr
    for line, (command, cause) in zip(done.stderr.splitlines(), cases, strict=True):
        assert command[-1].name in line
        assert cause in line.replace(str(command[-1]), "")


@pytest.fixture
def model(tmp_path):
    recipe = make_recipe("speck")
    card = ModelCard(arch="speck", classes=("location",), recipe=recipe.model_dump(mode="json"))
    put(tmp_path / "model/card.json", card.to_json())
    write_tensors(
        tmp_path / "model/weights.safetensors", task_type("speck")(card, recipe).network.state_dict()
    )
    return tmp_path / "model"


def change_card(model, recipe=None, **fields):
    card = json.loads((model / "card.json").read_text())
    put(model / "card.json", json.dumps({**card, "recipe": card["recipe"] | (recipe or {}), **fields}))


def small_onnx(path, **options):
    value = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [4])
    weight = numpy_helper.from_array(np.ones(4, np.float32), "w")
    graph = helper.make_graph([helper.make_node("Relu", ["w"], ["y"])], "g", [], [value], [weight])
    helper.set_model_props(proto := helper.make_model(graph), {ONNX_KEY: '{"classes": ["∈ location"]}'})
    onnx.save(proto, path, **options)
    return path


def test_onnx_that_names_another_file_is_refused(model):
    assert locate_model(small_onnx(model / "model.onnx")) == model / "model.onnx"
    path = small_onnx(model / "model.onnx", save_as_external_data=True, size_threshold=0, location="other")
    content = path.read_bytes()
    for length in (b"\x08", b"\x88\x00", b"\x88\x80\x80\x80\x00"):
        path.write_bytes(content.replace(b"\x08location", length + b"location"))
        for given in (model, path):
            with pytest.raises(ModelError, match="external data"):
                skyspeck.load(given, device="cpu")


def test_another_format_named_onnx_is_refused(tmp_path):
    with pytest.raises(ModelError, match="not a readable ONNX"):
        locate_model(put(tmp_path / "model.onnx", '<net name="reads model.bin" version="11"></net>'))


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
@pytest.mark.parametrize("name", ["card.json", "weights.safetensors"])
def test_a_link_may_lead_to_the_folder_but_not_out_of_it(model, tmp_path, name):
    (tmp_path / "latest").symlink_to(model)
    assert locate_model(tmp_path / "latest")
    (model / name).symlink_to((model / name).rename(tmp_path / "private"))
    with pytest.raises(ModelError, match="leads out"):
        skyspeck.load(model, device="cpu")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"working_scale": 1e6}, "working_scale"),
        ({"gsd": 1e-300}, "gsd"),
        ({"sizes": {"largest": 1e12}}, "object size"),
        ({"bands": {"dtype": "object"}}, "no image has"),
        ({"description": "x" * 2**24}, "limit is 16 MB"),
        ({"arch": "os.system"}, "not known"),
        ({"recipe": {"encoder": "hf-hub:someone/model"}}, "no encoder"),
        ({"recipe": {"encoder": "local-dir:/"}}, "no encoder"),
        ({"recipe": {"head": 10**7}}, "does not fit"),
        ({"recipe": {"neck": 10**30}}, "does not fit"),
    ],
)
def test_a_card_can_ask_for_nothing_absurd(model, changes, cause):
    change_card(model, **changes)
    with pytest.raises(ModelError, match=cause):
        skyspeck.load(model, device="cpu")


def test_a_card_that_asks_for_endless_layers_is_refused(model):
    card = ModelCard(arch="efsod", classes=("a",), recipe={"groups": 10**9, "width": 2, "growth": 1})
    put(model / "card.json", card.to_json())
    with pytest.raises(ModelError, match="does not fit"):
        skyspeck.load(model, device="cpu")


def test_paths_in_a_recipe_are_neither_read_nor_handed_on(model):
    change_card(model, {"weights": str(model / "no such file")})
    card = skyspeck.load(model, device="cpu").card
    assert "weights" not in inherited_settings(card)
    recipe = {"width": 8, "refine": True}
    assert inherited_settings(card.replace(recipe={"perceptual_weights": "a", **recipe})) == recipe
