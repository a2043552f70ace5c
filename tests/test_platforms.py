"""Other machines, through stand-ins."""

import copy
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lensnet
from lensnet.simulation.captures import Simulator
from lensnet.training import process_group

STORED = Path(__file__).parent / "stored"


def python(program, *arguments, **environment):
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=200)


def test_calibration_under_a_set_number_of_threads(camera):
    program = "import sys, torch, lensnet; torch.set_num_threads(2); lensnet.calibrate(sys.argv[1], limit=6)"
    assert python(["-c", program], camera / "train", OMP_WAIT_POLICY="PASSIVE").returncode == 0


def test_a_loaded_model_outlives_its_file(tmp_path):
    program = """
import sys, lensnet, numpy
model = lensnet.load(sys.argv[1])
open(sys.argv[1], "wb").close()
model.save(sys.argv[1], overwrite=True)
print(model(numpy.load(sys.argv[2])["capture"]).shape)
"""
    path = shutil.copy(STORED / "format-1-lensnet-lite.safetensors", tmp_path)
    assert python(["-c", program], path, STORED / "format-1.npz").stdout.strip() == b"(16, 18, 1)"


def test_names_that_the_console_cannot_spell(camera, tmp_path):
    for part in ("lensless", "lensed"):
        (tmp_path / part).mkdir()
        shutil.copy(camera / "test" / part / "im0.png", tmp_path / part / "图.png")
    result = python(["-m", "lensnet", "evaluate"], tmp_path, "--psf", camera / "psf.png", PYTHONIOENCODING="cp1252")
    assert result.returncode == 0 and rb"\u56fe" in result.stdout


def test_training_on_a_device_without_foreach_kernels(camera, calibrated, monkeypatch):
    """As Apple's MPS is."""
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        assert hasattr(_foreach_utils, name)
        monkeypatch.setattr(f"torch.nn.utils.clip_grad.{name}", lambda *_: False)
    model = lensnet.train(camera / "train", psf=calibrated, limit=8, steps=2, config={"width": 4, "depth": 1})
    assert model.provenance["training"]["steps"] == 2


class OneDevice(TorchDispatchMode):
    """Fails, as a GPU does, on an operation that mixes devices; and, as MPS does, on float64."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        tensors = [one for one in tree_leaves((arguments, keywords)) if isinstance(one, torch.Tensor) and one.ndim]
        moves = any(word in str(function) for word in ("copy", "index"))
        assert moves or len({tensor.device for tensor in tensors}) <= 1, function
        assert not any(tensor.is_meta and tensor.dtype == torch.float64 for tensor in tensors), function
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("path", sorted(STORED.glob("format-2-*.safetensors")), ids=lambda path: path.stem)
def test_no_step_mixes_devices(path, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, enabled: nullcontext())  # the meta device has none
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    module, captures = lensnet.load(path, device="cpu").module, torch.empty(2, 1, 16, 18, device="meta")
    if path.stem.endswith("auto"):
        module = lensnet.open_model(psf=path, method="wiener").module.suited_to(torch.rand(1, 1, 16, 18))
    module.to("meta")
    with OneDevice():
        with torch.no_grad():
            assert module(captures).is_meta
        if hasattr(module, "restore"):
            (module.train().restore(module.prepare(captures)) - module.target(captures)).sum().backward()
        if module.camera.noise_growth.numel():
            assert Simulator(module.camera).measure(captures.new_empty(2, 1, *module.camera.field)).is_meta


@pytest.mark.parametrize("source", ["calibrated.safetensors", "psf.png"])
def test_a_model_on_another_device_gives_its_camera_and_stays_there(camera, calibrated, source, tmp_path, monkeypatch):
    """Double precision stands in for the device: it mixes with nothing, and `.cpu()` is made to leave it."""
    model = lensnet.open_model(psf=camera / source)
    model.module = copy.deepcopy(model.module).double()
    monkeypatch.setattr(torch.nn.Module, "cpu", torch.nn.Module.float)
    monkeypatch.setattr(torch.Tensor, "cpu", torch.Tensor.float)
    lensnet.simulate(None, tmp_path, psf=model, count=1)
    trained = lensnet.train(psf=model, steps=1, config={"width": 4, "depth": 1}, precision="float32")
    assert np.isfinite(trained(tmp_path / "lensless/0.png")).all()
    assert {tensor.dtype for tensor in model.module.buffers()} == {torch.float64}


def test_other_processes_wait_for_the_leader_as_long_as_it_takes(monkeypatch):
    calls = []
    monkeypatch.setattr(
        process_group.distributed, "init_process_group", lambda *name, timeout: calls.append((*name, timeout))
    )
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    for name, value in {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    assert process_group.ProcessGroup(torch.device("cuda")).device == torch.device("cuda:1")
    assert calls[0][0] == "nccl" and calls[0][1].days >= 1
