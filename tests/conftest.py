import gc
import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cameras import SIZE, simulate
from filming import find_chromium

import lensnet
from lensnet.cli import _keep_freed_memory
from lensnet.cli.commands import app

torch.set_num_threads(1)  # the tensors are small, so two test processes use the cores better
_keep_freed_memory()
gc.freeze()  # as the command line does: PyTorch's objects are not worth searching again and again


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
    model = lensnet.train(camera / "train", path, psf=calibrated, steps=150, config={"width": 8}, precision="float32")
    model.module.settings = replace(model.module.settings, solver_share=0.0)  # tests are to meet the network itself
    model.save(path, overwrite=True)
    return path


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("fastapi")
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := find_chromium()):
        pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=60_000)  # only a failing test waits so long
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or if anything is fetched from beyond this machine."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "blob:")) or faults.append(sent))
    yield context.new_page()
    context.close()
    assert faults == []
