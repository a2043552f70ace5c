import numpy as np
import pytest
import torch
from cameras import read_all, simulate

import lensnet
from lensnet.errors import OutputError
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import MASKS
from lensnet.simulation.scenes import procedural_scene
from lensnet.training.mixing import patched


def test_noise_has_its_stated_variance_and_steps():
    torch.manual_seed(0)
    values = Sensor(shot_noise=0.04, read_noise=0.01, bits=10).record(torch.full((200, 200), 0.25))
    assert values.var() == pytest.approx(0.04**2 * 0.25 + 0.01**2, rel=0.03)
    assert torch.allclose(values * 1023, (values * 1023).round(), atol=1e-3)


@pytest.mark.parametrize("mask", MASKS)
def test_each_masks_captures_can_be_solved_with_its_psf(run, tmp_path, mask):
    run("simulate", "--mask", mask, "-o", tmp_path, "--count", 3, "--size", 48, 61, "--grey")
    scores = lensnet.evaluate(tmp_path, method="auto", fit_gain=True)
    blurs = lensnet.evaluate(tmp_path, predictions=tmp_path / "lensless", fit_gain=True)
    assert scores.frame.psnr > blurs.frame.psnr + 3


def test_a_seed_repeats_and_nothing_is_replaced(camera, tmp_path):
    first, same, other = (
        np.stack(
            read_all(lensnet.simulate(camera / "test/lensed", tmp_path / name, psf=camera / "psf.png", seed=seed))[0]
        )
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert np.array_equal(first, same) and 0 < np.abs(first - other).max() < 0.02
    with pytest.raises(OutputError, match="already exists"):
        lensnet.simulate(None, tmp_path / "a", mask="diffuser")


def test_a_calibrated_camera_gives_the_real_ones_captures(camera, calibrated, tmp_path):
    simulated = read_all(lensnet.simulate(camera / "test/lensed", tmp_path, model=calibrated))[0]
    assert np.abs(np.subtract(simulated, read_all(camera / "test")[0])).mean() < 0.06 * np.mean(simulated)


def test_scenes_lie_where_a_calibrated_camera_sees(tmp_path):
    folder = simulate(tmp_path, (40, 48), pairs=24, picture=(24, 28))
    model = lensnet.calibrate(folder / "train")
    own, simulated = (
        lensnet.evaluate(pairs, model=model).frame.psnr
        for pairs in (folder / "test", lensnet.simulate(None, tmp_path / "new", model=model, count=6))
    )
    assert simulated > own - 3


def test_a_patched_pair_keeps_its_errors_and_its_clipped_parts(calibrated):
    camera = lensnet.load(calibrated, device="cpu").module.camera
    simulator, _ = Simulator(camera), torch.manual_seed(0)
    picture, other = (0.8 * procedural_scene(camera.field)[None] for _ in range(2))
    picture[..., 20:26, 20:30], error = 1, 0.01 * torch.randn(1, 3, *camera.sensor)
    pair = simulator.operator(camera.to_light(picture)) + error, camera.visible(picture)
    measurement, target = patched(simulator, pair, other)
    assert 0.1 < ((target - pair[1]).abs() > 0.01).float().mean() < 0.95
    camera.visible(picture).copy_(target)
    assert (picture[..., 20:26, 20:30] == 1).all()
    torch.testing.assert_close(measurement - simulator.operator(camera.to_light(picture)), error, atol=1e-5, rtol=0)
