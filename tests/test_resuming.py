"""A run gives the same result however it is split: in time, between processes, or into batches."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from cameras import read_all, write_all

import lensnet
from lensnet.errors import OutputError, SettingsError

LITE = {"width": 8, "depth": 1, "checkpoint_seconds": 0}
GAN = {"method": "lenslessgan", "width": 2, "discriminator_width": 2, "checkpoint_seconds": 0, "start": "raw"}
ON_CAMERA = {"method": "lensnet", "width": 8, "depth": 1, "checkpoint_seconds": 0}


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture
def train(camera, calibrated):
    def start(output, config, at_step_7=lambda: None, **options):
        def progress(done):
            if done.status.startswith("step 7,"):
                at_step_7()

        usual = {"psf": calibrated, "steps": 14, "limit": 8, "device": "cpu", "precision": "float32"}
        return lensnet.train(camera / "train", output, config=config, progress=progress, **usual | options)

    return start


def assert_same(first, second, tolerance=0.0):
    curves = ([point.get("loss", 0) for point in model.provenance["training"]["curve"]] for model in (first, second))
    assert next(curves) == pytest.approx(next(curves), rel=tolerance, abs=0)
    torch.testing.assert_close(first.module.state_dict(), second.module.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("config", [LITE, GAN, ON_CAMERA])
def test_resuming_after_a_kill(train, tmp_path, config):
    output = tmp_path / "m.safetensors"
    with pytest.raises(Killed):
        train(output, config, kill)
    assert lensnet.load(f"{output}.checkpoint").method == config.get("method", "lensnet-lite")
    with pytest.raises(OutputError, match="--resume"):
        train(output, config)
    with pytest.raises(SettingsError, match="its seed is 0, not 1"):
        train(output, config, resume=True, seed=1)
    resumed = train(output, config, resume=True)
    assert_same(resumed, train(None, config))
    assert_same(resumed, train(output, config, kill, resume=True))  # finished, so nothing is left to do
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.report.png", "m.safetensors"]


def test_ctrl_c_leaves_a_model_and_the_run_can_go_on(train, tmp_path):
    train(tmp_path / "m", LITE, lambda: signal.raise_signal(signal.SIGINT))
    assert lensnet.load(tmp_path / "m").provenance["training"]["steps"] == 7
    assert_same(train(tmp_path / "m", LITE, resume=True), train(None, LITE))


ADAM = {"width": 4, "depth": 1, "optimizer": "adamw", "learning_rate": 1e-3}


def test_accumulation_is_a_larger_batch(train):
    assert_same(train(None, ADAM | {"accumulation": 2}), train(None, ADAM | {"batch_size": 2}), 1e-3)


def test_two_processes_are_one_with_the_doubled_batch(camera, calibrated, train, tmp_path):
    (tmp_path / "c.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in ADAM.items()))
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    options = ["--psf", calibrated, "--epochs", "5", "--limit", "8", "--device", "cpu", "--precision", "float32"]
    command = ["-m", "lensnet", "train", camera / "train", "-o", tmp_path / "m", "--config", tmp_path / "c.toml"]
    result = subprocess.run([*launch, *command, *options], capture_output=True, text=True, timeout=120)
    assert result.stdout.count("6 pairs, 15 steps") == 1, result.stderr
    assert_same(lensnet.load(tmp_path / "m", device="cpu"), train(None, ADAM | {"batch_size": 2}, steps=15), 1e-3)


def test_another_cameras_pairs_do_not_resume_a_run(camera, tmp_path):
    captures, scenes = read_all(camera / "train", 8)
    options = {"steps": 1, "config": GAN, "resume": True}
    lensnet.train(write_all(tmp_path / "a", captures, scenes), tmp_path / "m", **options)
    with pytest.raises(SettingsError, match="its pairs is"):
        lensnet.train(write_all(tmp_path / "b", np.flip(captures, 1), scenes), tmp_path / "m", **options)


@pytest.mark.parametrize(
    ("method", "config"),
    [("lensnet-lite", {"width": 8, "depth": 1}), ("lenslessgan", {"width": 1, "discriminator_width": 1})],
)
def test_a_checkpoint_of_format_1_ends_as_it_would_have(method, config, tmp_path):
    stored = Path(__file__).parent / "stored"
    arrays = np.load(stored / "format-1-checkpoints.npz")
    shutil.copy(stored / f"format-1-{method}.checkpoint", tmp_path / "m.checkpoint")
    options = {"method": method, "steps": 14, "config": config, "precision": "float32", "resume": True}
    if method == "lensnet-lite":
        with pytest.raises(SettingsError, match="on these"):
            lensnet.train((arrays["captures"][:, ::-1], arrays["scenes"][:, :, ::-1]), tmp_path / "m", **options)
    model = lensnet.train((arrays["captures"], arrays["scenes"]), tmp_path / "m", **options)
    assert model.provenance["training"]["curve"][-1]["loss"] == pytest.approx(arrays[f"{method}-loss"], rel=0.01)
    if method == "lensnet-lite":  # the network's own picture, with none of its solver's mixed in
        model.module.settings = replace(model.module.settings, solver_share=0.0)
    assert np.abs(model(arrays["captures"][0]) - arrays[method]).mean() < 2e-3
