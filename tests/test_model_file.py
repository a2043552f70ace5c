import copy
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from cameras import read_all

import lensnet
from lensnet.errors import ModelFileError, OutputError
from lensnet.models import file as model_file

STORED = Path(__file__).parent / "stored"


def test_saving_and_loading_changes_nothing(camera, trained, tmp_path):
    captures = np.stack(read_all(camera / "test", 2)[0])
    model = lensnet.load(trained)
    model.save(tmp_path / "copy.safetensors")
    again = lensnet.load(tmp_path / "copy.safetensors")
    assert again.describe() == model.describe()
    assert np.array_equal(again(captures), model(captures))
    assert np.array_equal(model(captures)[1], model(camera / "test/lensless/im1.png"))
    assert model(captures).dtype == np.float32


@pytest.mark.parametrize("path", sorted(STORED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_stored_files_give_the_pictures_that_they_gave_and_can_be_saved_again(path, tmp_path):
    _, version, method = path.stem.split("-", 2)
    arrays, model = np.load(STORED / f"format-{version}.npz"), lensnet.load(path, device="cpu", precision="float32")
    assert np.mean((model(arrays["capture"]) - arrays[method]) ** 2) < 1e-5  # 50 dB
    model.save(tmp_path / "m")
    assert np.array_equal(
        lensnet.load(tmp_path / "m", precision="float32")(arrays["capture"]), model(arrays["capture"])
    )


def test_a_network_of_format_1_from_a_psf_takes_any_level_and_size():
    model, capture = lensnet.load(STORED / "format-1-from-psf.model"), np.load(STORED / "format-1.npz")["capture"]
    assert model(capture * 4095) == pytest.approx(model(capture), abs=1e-3) and model(capture).std() > 0.02
    assert model(capture.repeat(2, 0).repeat(2, 1)).shape == (32, 36, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-100] + bytes([content[-100] ^ 1]) + content[-99:],
        lambda content: content.replace(b'quarter_turns\\": 0', b'quarter_turns\\": 2'),
    ],
)
def test_damage_is_noticed(trained, tmp_path, damage):
    (tmp_path / "bad.safetensors").write_bytes(damage(trained.read_bytes()))
    with pytest.raises(ModelFileError, match=r"bad\.safetensors is damaged"):
        lensnet.load(tmp_path / "bad.safetensors")


def test_newer_and_foreign_files_are_named_as_such(trained, tmp_path, monkeypatch):
    model = lensnet.load(trained)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        model.save(tmp_path / "new")
    with pytest.raises(ModelFileError, match=r"format 99.*Upgrade"):
        lensnet.load(tmp_path / "new")
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(ModelFileError, match="is not a lensnet model"):
        lensnet.load(tmp_path / "foreign")


def test_nan_is_never_saved_and_nothing_is_replaced_unasked(trained, tmp_path):
    model, path = lensnet.load(trained), Path(shutil.copy(trained, tmp_path))
    with pytest.raises(OutputError, match="already exists"):
        model.save(path)
    model.module.step_gains.data[0] = torch.nan
    with pytest.raises(ModelFileError, match="NaN"):
        model.save(path, overwrite=True)
    assert path.read_bytes() == trained.read_bytes()


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [("framing", "region", [0, 0, 0, 5]), ("framing", "grid", [8000, 8000]), ("structure", "network", {"width": 192})],
)
def test_a_file_cannot_ask_for_more_than_it_holds(tmp_path, part, key, value):
    description, tensors = model_file.read_model_file(STORED / "format-1-lenslessgan.safetensors")
    description[part][key] = value
    model_file.write_model_file(tmp_path / "m", description, tensors)
    with pytest.raises(ModelFileError, match="damaged") as refusal:
        lensnet.load(tmp_path / "m")
    assert not isinstance(refusal.value.__cause__, RuntimeError)  # as it would be after building the module


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("method", ["lensnet-lite", "lensnet", "auto"])
def test_any_metadata_gives_a_picture_or_a_clear_error(method, tmp_path):
    """With a right checksum, as one who crafts a file would give it."""
    description, tensors = model_file.read_model_file(STORED / f"format-1-{method}.safetensors")
    description["provenance"] = {}
    capture, choose = np.load(STORED / "format-1.npz")["capture"], random.Random(0).choice
    values = [None, True, -1, 0, 3, 5000, 10**6, 10**30, 1e308, "", "x", [], [1], [10**5, 10**5], [[]], {}, {"a": 1}]
    refused = 0
    for _ in range(150):
        changed = inner = copy.deepcopy(description)
        *path, last = choose(list(places(description))[1:])
        for key in path:
            inner = inner[key]
        inner[last] = choose(values)
        model_file.write_model_file(tmp_path / "m", changed, tensors)
        try:
            picture = lensnet.load(tmp_path / "m")(capture)
        except lensnet.LensnetError:
            refused += 1
        else:
            assert np.isfinite(picture).all(), (path, last)
    assert refused > 100
