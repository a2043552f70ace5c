"""A run gives the same result however it is split: in time, between processes, or into batches."""

import signal
import subprocess
import sys

import pytest
import torch

import lensnet
from lensnet.errors import OutputError, SettingsError

LITE = {"width": 8, "depth": 1, "checkpoint_seconds": 0}
GAN = {"method": "lenslessgan", "width": 2, "discriminator_width": 2, "checkpoint_seconds": 0}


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


@pytest.mark.parametrize("config", [LITE, GAN])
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
