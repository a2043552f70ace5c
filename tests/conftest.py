import os
from pathlib import Path

import pytest
import torch
from cameras import SIZE, simulate

import lensnet
from lensnet.cli.commands import app

torch.set_num_threads(1)  # the tensors are small, so two test processes use the cores better


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `data/` and `reference/`."""
    folder = os.environ.get("LENSNET_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set LENSNET_SHARED to the folder that holds data/ and reference/")
    return Path(folder)


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and returns what it printed."""

    def invoke(*arguments):
        app([str(argument) for argument in arguments], standalone_mode=False)
        return "".join(capsys.readouterr())

    return invoke


@pytest.fixture(scope="session")
def real_camera(shared):
    return lensnet.calibrate(shared / "data/diffusercam/train", limit=40)


@pytest.fixture(scope="session")
def camera(tmp_path_factory):
    """A folder with `train/`, `test/` and `psf.png` of a small simulated camera."""
    return simulate(tmp_path_factory.mktemp("camera"), SIZE, pairs=48)


@pytest.fixture(scope="session")
def calibrated(camera):
    """The path of that camera's calibration."""
    path = camera / "calibrated.safetensors"
    lensnet.calibrate(camera / "train", path, save_psf=camera / "fitted.png")
    return path


@pytest.fixture(scope="session")
def trained(camera, calibrated):
    """The path of a small lensnet-lite for that camera."""
    path = camera / "lite.safetensors"
    lensnet.train(camera / "train", path, psf=calibrated, steps=150, config={"width": 8}, precision="float32")
    return path
