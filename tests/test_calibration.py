import math

import cv2
import numpy as np
import pytest
import torch
from cameras import SIZE, read_all, simulate, write_all
from torch.utils.data import TensorDataset

import lensnet
from lensnet.calibration.fit import _first_stage
from lensnet.calibration.psf_fit import fit_psf
from lensnet.calibration.refinement import pixel_gains
from lensnet.calibration.survey import survey_pairs
from lensnet.data.layouts import open_pairs
from lensnet.devices import seeded
from lensnet.errors import PairsError
from lensnet.io.reading import read_image
from lensnet.optics.camera import Camera
from lensnet.optics.operators import Convolution, polynomial_windows
from lensnet.optics.tone import to_srgb
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.scenes import procedural_scene


def test_least_squares_finds_a_known_psf():
    torch.manual_seed(0)
    psf, light = torch.rand(1, 1, 24, 24), torch.randn(30, 1, 12, 12)
    convolution = Convolution.of(psf, (12, 12), (20, 20))
    assert torch.allclose(fit_psf(light, *[convolution(light)] * 2, (24, 24), iterations=40), psf[0], atol=0.08)


def test_dust_is_found_and_noise_is_not():
    torch.manual_seed(0)
    predicted, dust = 0.2 + 0.3 * torch.rand(40, 1, 1, 1).expand(-1, 1, 40, 40), 1 + 0.02 * torch.randn(1, 40, 40)
    noise = 0.01 * torch.randn(predicted.shape)
    assert (pixel_gains(predicted, predicted * dust + noise) - dust).std() < 0.007
    assert (pixel_gains(predicted, predicted + noise) - 1).std() < 0.002


def test_the_saved_psf_is_the_true_one(camera, calibrated):
    true, fitted = (read_image(camera / name).mean(2).ravel() for name in ("psf.png", "fitted.png"))
    assert np.corrcoef(true, fitted)[0, 1] > 0.97


def test_a_calibration_reconstructs_and_serves_as_a_psf(camera, calibrated):
    def psnr(**source):
        return lensnet.evaluate(camera / "test", **source).frame.psnr

    wiener = psnr(psf=camera / "psf.png", method="wiener")
    assert psnr(model=calibrated) > max(wiener + 6, 25)
    assert psnr(psf=calibrated) == psnr(model=calibrated)
    assert psnr(psf=calibrated, method="wiener") == pytest.approx(wiener, abs=1.5)
    assert read_image(camera / "calibrated.report.png").std() > 0.1


def test_a_batch_equals_its_images(camera, calibrated):
    module = lensnet.load(calibrated, device="cpu").module
    captures = torch.from_numpy(np.stack(read_all(camera / "test", 3)[0])).movedim(-1, 1)
    with torch.no_grad():
        assert torch.allclose(module(captures), torch.cat([module(one[None]) for one in captures]), atol=5e-3)


def test_everything_at_once_is_mended(camera, tmp_path):
    """Scenes turned, enlarged, shifted on a black frame and gamma-encoded; captures BGR, dim and with a black level."""

    def spoil(split):
        captures, scenes = read_all(camera / split)
        scenes = [cv2.resize(np.rot90(scene) ** (1 / 2.2), None, fx=1.5, fy=1.5) for scene in scenes]
        scenes = [np.pad(scene, ((14, 0), (2, 9), (0, 0))) for scene in scenes]
        return write_all(tmp_path / split, [capture[..., ::-1] / 16 + 0.01 for capture in captures], scenes)

    model = lensnet.calibrate(spoil("train"))
    assert lensnet.evaluate(spoil("test"), model=model).region.psnr > 23


def test_a_grey_noisy_camera_from_ten_pairs(tmp_path):
    folder = simulate(tmp_path, (48, 48), pairs=10, channels=1, noise=0.01, seed=1)
    model = lensnet.calibrate(folder / "train")
    wiener = lensnet.evaluate(folder / "test", psf=folder / "psf.png", method="wiener")
    assert model(folder / "test/lensless/im0.png").shape == (48, 48, 1)
    assert lensnet.evaluate(folder / "test", model=model).frame.psnr > wiener.frame.psnr + 2


def test_a_psf_that_varies_across_the_field_is_recovered():
    with seeded(0):
        plain = Camera.from_psf(diffuser_psf((48, 48)), 1)
        drift = plain.psfs.roll(2, 3) - plain.psfs
        true = plain.but(psfs=torch.cat([plain.psfs, 0.4 * drift, 0 * drift]), windows=polynomial_windows((48, 48), 3))
        scenes = torch.stack([procedural_scene((48, 48), 1) for _ in range(100)])
        model = lensnet.calibrate(TensorDataset(Simulator(true, Sensor(0.0005))(scenes), scenes))
    # One PSF leaves an error of 0.08 at these frequencies, and a likeness of 0.35.
    assert model.provenance["prediction_errors"][4]["relative_error"] < 0.045
    fitted = model.module.camera
    changes = [
        (camera.point_image(0.5, 0.7).roll(-19, 2) - camera.point_image(0.5, 0.3)).flatten()
        for camera in (true, fitted)
    ]
    assert np.corrcoef(*changes)[0, 1] > 0.42


def test_a_psf_and_one_pair_beat_the_psf_alone(camera):
    """The scenes are turned and gamma-encoded and the sensor is tinted, which no PSF says."""

    def pairs(split, limit=None):
        captures, scenes = read_all(camera / split, limit)
        return [one * np.float32([1, 0.8, 0.6]) for one in captures], [one[::-1] ** 0.7 for one in scenes]

    model = lensnet.calibrate(pairs("train", 1), psf=camera / "psf.png")
    alone = lensnet.evaluate(pairs("test"), psf=camera / "psf.png", flip="vertical", fit_gain=True)
    assert lensnet.evaluate(pairs("test"), model=model, fit_gain=True).frame.psnr > alone.frame.psnr + 1
    assert any("flatter" in note for note in model.provenance["notes"])


def test_one_dark_real_pair_does_not_spoil_its_psf(shared, tmp_path):
    folder = shared / "data/diffusercam"
    captures, scenes = read_all(folder / "train", 12)
    lensnet.calibrate((captures[2:3], scenes[2:3]), tmp_path / "m.safetensors", psf=folder / "psf.png")
    options = {"pairs": (captures[3:], scenes[3:]), "fit_gain": True, "region": (60, 62, 210, 380)}
    alone = lensnet.evaluate(psf=folder / "psf.png", **options).region.psnr
    assert lensnet.evaluate(model=tmp_path / "m.safetensors", **options).region.psnr > alone - 0.3


def test_a_coarse_real_camera_keeps_its_one_exposure(shared):
    survey = survey_pairs(open_pairs(shared / "data/diffusercam/train"), most_pixels=2700)
    with seeded(0):
        assert not _first_stage(survey.sample, math.inf, srgb=False).exposure_varies


def test_a_psf_helps_six_pairs_and_another_cameras_is_not_used(camera, tmp_path):
    def psnr(model):
        return lensnet.evaluate(camera / "test", model=model).frame.psnr

    helped = lensnet.calibrate(camera / "train", limit=6, psf=camera / "psf.png")
    other = simulate(tmp_path, SIZE, pairs=1, seed=3) / "psf.png"
    alone = lensnet.calibrate(camera / "train", limit=6, psf=other)
    assert any("no trace" in note for note in alone.provenance["notes"])
    assert psnr(helped) > psnr(alone) + 0.5
    with pytest.raises(PairsError, match="does not turn these scenes"):
        lensnet.calibrate(camera / "train", limit=2, psf=other)


def test_among_few_pairs_a_stranger_is_left_out_and_training_works(camera):
    captures, scenes = read_all(camera / "train", 4)
    pairs = captures[:3], [*scenes[:2], scenes[3]]
    model = lensnet.train(pairs, psf=camera / "psf.png", steps=3, config={"width": 4}, precision="float32")
    assert any("does not match its scene" in note for note in model.provenance["notes"])
    assert model.provenance["training_pairs"] == 2


def test_training_does_not_end_below_its_solver(camera, calibrated):
    model = lensnet.train(camera / "train", psf=calibrated, steps=2, config={"width": 4}, precision="float32")
    trained, start = (lensnet.evaluate(camera / "test", model=one).frame.psnr for one in (model, calibrated))
    assert trained > start - 0.1


def test_a_webcams_gamma_is_found_and_costs_little(camera, calibrated):
    def encoded(split):
        captures, scenes = read_all(camera / split)
        return [to_srgb(torch.from_numpy(one)).numpy() for one in captures], [one ** (1 / 2.2) for one in scenes]

    model = lensnet.calibrate(encoded("train"))
    assert [note[:30] for note in model.provenance["notes"]] == ["The captures are gamma-encoded"]
    plain = lensnet.evaluate(camera / "test", model=calibrated).frame.psnr
    assert lensnet.evaluate(encoded("test"), model=model).frame.psnr > plain - 2
