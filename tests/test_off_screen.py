"""A calibrated camera meets light and noise that its pairs never had."""

import warnings

import cv2
import numpy as np
import pytest
import torch
from cameras import read_all, simulate

import lensnet
from lensnet.errors import LensnetWarning
from lensnet.io.reading import read_image
from lensnet.optics.point_source import clean_psf, psf_convolution
from lensnet.optics.resampling import to_array, to_tensor

SIZE, SCREEN = (64, 80), (36, 56)


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    """A camera that sees a screen in the dark: its model, PSF, and further captures with their scenes."""
    folder = simulate(tmp_path_factory.mktemp("screen"), SIZE, pairs=40, picture=SCREEN)
    lensnet.calibrate(folder / "train", folder / "m.safetensors")
    return lensnet.load(folder / "m.safetensors"), read_image(folder / "psf.png"), *read_all(folder / "test", 3)


def lamp(capture, psf):
    """Just above the screen, with 8% of the light."""
    scene = torch.zeros(1, 3, *SIZE)
    scene[..., 3:10, 25:45] = 1
    light = to_array(psf_convolution(clean_psf(to_tensor(psf)))(scene)[0])
    return capture + light * (0.08 * capture.sum() / light.sum())


def hot_pixels(capture, psf):
    return np.where(np.random.default_rng(0).random(capture.shape) < 0.001, 1, capture).astype(np.float32)


def noise(capture, psf):
    return capture + np.random.default_rng(0).normal(0, 0.01, capture.shape).astype(np.float32)


def room(capture, psf):
    return capture + 0.3 * capture.mean() * np.linspace(0.8, 1.2, SIZE[1], dtype=np.float32)[:, None]


def psnr(pictures, scenes):
    return np.mean([-10 * np.log10(np.mean((a - b)[14:50, 12:68] ** 2)) for a, b in zip(pictures, scenes, strict=True)])


def unmended(model, captures):
    with torch.no_grad():
        return to_array(model.module(to_tensor(np.stack(captures))))


def test_usual_captures_are_left_alone(screen):
    model, _, captures, _ = screen
    with warnings.catch_warnings(action="error", category=LensnetWarning):
        assert np.allclose(model(captures), unmended(model, captures), atol=5e-3)


@pytest.mark.parametrize(
    ("change", "said", "most_loss"),
    [
        (lamp, "beyond the field", 3.5),
        (room, "from the room", 2),
        (hot_pixels, "hot pixels", 2),
        (noise, "noise", 10),
    ],
)
def test_a_change_is_named_and_costs_little(screen, change, said, most_loss):
    model, psf, captures, scenes = screen
    changed = [change(capture, psf) for capture in captures]
    with pytest.warns(LensnetWarning, match=said):
        mended = psnr(model(changed), scenes)
    assert mended > max(psnr(model(captures), scenes) - most_loss, psnr(unmended(model, changed), scenes) + 1)


@pytest.mark.parametrize(("scale", "said"), [(1.06, "nearer"), (0.93, "further")])
def test_a_scene_at_another_distance_is_refocused(screen, scale, said):
    model, _, captures, scenes = screen
    zoom = cv2.getRotationMatrix2D(((SIZE[1] - 1) / 2, (SIZE[0] - 1) / 2), 0, scale)
    changed = [cv2.warpAffine(one, zoom, SIZE[::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE) for one in captures]
    with pytest.warns(LensnetWarning, match=said):
        refocused = psnr(model(changed), scenes)
    assert refocused > max(psnr(model(captures), scenes) - 3, psnr(unmended(model, changed), scenes) + 3)


def test_a_video_keeps_its_stray_light_only_while_it_is_there(screen):
    model, psf, captures, scenes = screen
    stray = lamp(captures[0], psf) - captures[0]
    first, second, third = model.stream([captures[0] + stray, captures[1] + stray, captures[2]])
    assert psnr([first, second], scenes[:2]) > psnr(model(captures[:2]), scenes[:2]) - 5
    assert np.allclose(third, model(captures[2]), atol=5e-3)


def test_another_cameras_capture_is_said_to_be_badly_explained(screen, tmp_path):
    other = simulate(tmp_path, SIZE, pairs=1, seed=5)
    with pytest.warns(LensnetWarning, match="badly explained"):
        screen[0](other / "test/lensless/im0.png")


def test_real_captures_survive_jpeg(real_camera, shared):
    captures, scenes = read_all(shared / "data/diffusercam/test", 6)
    encoded = (
        cv2.imencode(".jpg", (one * 255).round().astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
        for one in captures
    )
    saved = [cv2.imdecode(one, cv2.IMREAD_COLOR).astype(np.float32) / 255 for one in encoded]
    with pytest.warns(LensnetWarning, match="compression"):
        mended, plain = (
            np.mean((one - scenes) ** 2, (1, 2, 3)) for one in (real_camera(saved), unmended(real_camera, saved))
        )
    assert np.mean(10 * np.log10(plain / mended)) > 0.7
