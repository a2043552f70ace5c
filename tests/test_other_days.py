"""A model meets captures that were not saved as its own were."""

import warnings

import cv2
import numpy as np
import pytest
import torch
from cameras import read_all

import lensnet
from lensnet.devices import seeded
from lensnet.errors import ImageError, LensnetWarning
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.simulation.captures import Sensor
from lensnet.simulation.pairs import ideal_camera


def agreement(first, second):
    return -10 * np.log10(np.mean((first - second) ** 2) + 1e-12)


@pytest.fixture(scope="module")
def real(shared, real_camera):
    captures = read_all(shared / "data/diffusercam/test", 7)[0][::3]
    return list(zip(captures, real_camera(captures), strict=True))


def test_usual_captures_pass_without_a_word(shared, real_camera):
    assert real_camera.provenance["notes"] == []
    with warnings.catch_warnings(action="error"):
        assert lensnet.evaluate(shared / "data/diffusercam/test", model=real_camera).frame.psnr > 21.5


@pytest.mark.parametrize("factor", [1 / 16, 1 / 4, 0.5, 2, 4095, 65535])
def test_another_exposure_or_bit_depth(real_camera, real, factor):
    for capture, picture in real:
        with pytest.warns(LensnetWarning, match="another exposure"):
            assert agreement(real_camera(capture * factor), picture) > 30


def test_a_jpeg_is_not_taken_for_a_dimmer_capture(real_camera, real):
    for capture, _ in real:
        jpeg = cv2.imdecode(cv2.imencode(".jpg", (capture * 255).round().astype(np.uint8))[1], -1)
        assert np.array_equal(real_camera(jpeg), lensnet.open_model(model=real_camera, exposure=1)(jpeg))


def test_eight_bits_and_the_full_resolution(real_camera, real):
    capture, picture = real[1]
    assert agreement(real_camera((capture * 255).round().astype(np.uint8)), picture) > 25
    assert agreement(real_camera(capture.repeat(4, 0).repeat(4, 1)), picture) > 60


@pytest.mark.parametrize(("axes", "fault"), [((0,), "upside down"), ((2,), "in BGR"), ((0, 1), "down and mirrored")])
def test_flips_and_bgr_are_put_right(real_camera, real, axes, fault):
    for capture, picture in real:
        with pytest.warns(LensnetWarning, match=fault):
            assert agreement(real_camera(np.flip(capture, axes)), picture) > 60


def test_the_published_array_and_tiff_reconstruct_alike(shared, real_camera):
    folder = shared / "data/diffusercam-as-published"
    array, tiff = (real_camera(folder / "diffuser_images" / name) for name in ("im10.npy", "im10.jpg.tiff"))
    assert agreement(array, tiff) > 30
    assert agreement(array, np.load(folder / "ground_truth_lensed/im10.npy")[::-1, :, ::-1]) > 18


@pytest.mark.parametrize("factor", [1 / 16, 255])
def test_a_simulated_camera_at_another_bit_depth(camera, trained, factor):
    model, captures = lensnet.load(trained), np.stack(read_all(camera / "test")[0])
    assert agreement(model(captures * factor), model(captures)) > 25


def test_a_whiter_scene_than_any_in_training_is_left_alone(camera, calibrated):
    psf, scene = to_tensor(lensnet.Reader()(camera / "psf.png")), torch.ones(1, 3, 41, 55)
    scene[..., 15:25, 20:35] = 0
    with seeded(0):
        capture = to_array(ideal_camera(psf / psf.sum(), Sensor())(scene)[0])
    assert np.array_equal(lensnet.load(calibrated)(capture), lensnet.open_model(model=calibrated, exposure=1)(capture))


@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda x: x[1:], "is 40x55, but .* 41x55"), (lambda x: x[..., 0], "is grey")]
)
def test_a_capture_that_does_not_fit_is_refused(camera, trained, spoil, cause):
    with pytest.raises(ImageError, match=cause):
        lensnet.load(trained)(spoil(read_all(camera / "test", 1)[0][0]))
