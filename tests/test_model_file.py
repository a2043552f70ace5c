import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from cameras import read_all

import lensnet
from lensnet import model_file
from lensnet.errors import ImageError, ModelFileError, OutputError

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


@pytest.mark.parametrize("method", ["calibrated", "lensnet-lite", "lensnet"])
def test_files_of_format_1_give_the_pictures_that_they_gave(method):
    arrays = np.load(STORED / "format-1.npz")
    model = lensnet.load(STORED / f"format-1-{method}.safetensors", device="cpu", precision="float32")
    assert np.abs(model(arrays["capture"]) - arrays[method]).mean() < 1e-3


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
    ("spoil", "cause"),
    [(lambda x: x[1:], "is 40x55, but .* 41x55"), (lambda x: x[..., 0], "is grey"), (lambda x: x * 255, "not counts")],
)
def test_a_capture_that_does_not_fit_is_refused(camera, trained, spoil, cause):
    with pytest.raises(ImageError, match=cause):
        lensnet.load(trained)(spoil(read_all(camera / "test", 1)[0][0]))
