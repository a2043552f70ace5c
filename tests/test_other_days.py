"""A model meets captures that were not taken or saved as its own were."""

import warnings

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from cameras import SIZE, read_all, write_all

import lensnet
from lensnet.devices import seeded
from lensnet.errors import ImageError, LensnetWarning
from lensnet.optics.resampling import to_array

RANDOM = np.random.default_rng(0)
BLACK = 0.02


def agreement(first, second):
    return -10 * np.log10(np.mean((first - second) ** 2) + 1e-12)


def in_12_bits(capture):
    return (np.round(capture * 4095) / 4095).astype(np.float32)


@pytest.fixture(scope="module")
def dusty(camera):
    """The small camera behind a sensor with a black level and a fixed pattern: its model, captures and scenes."""
    gains = 1 + 0.08 * cv2.GaussianBlur(RANDOM.normal(size=(*SIZE, 3)), (0, 0), 0.5)
    (captures, scenes), (tests, truths) = (read_all(camera / split) for split in ("train", "test"))
    captures, tests = ([in_12_bits(BLACK + 0.6 * gains * one) for one in part] for part in (captures, tests))
    return lensnet.calibrate((captures, scenes)), tests, truths


@pytest.fixture(scope="module", params=["simulated", "real"])
def known(request):
    if request.param == "simulated":
        return request.getfixturevalue("dusty")
    captures, scenes = read_all(request.getfixturevalue("shared") / "data/diffusercam/test", 7)
    return request.getfixturevalue("real_camera"), captures[::3], scenes[::3]


def with_hot_pixels(capture):
    capture = capture.copy()
    capture.reshape(-1, 3)[RANDOM.integers(capture.size // 3, size=capture.size // 4000 + 1)] += 0.05
    return capture


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: (x + in_12_bits(x + 0.002 * RANDOM.normal(size=x.shape))) / 2,
        lambda x: in_12_bits(x + 0.002 * RANDOM.normal(size=x.shape)),
        with_hot_pixels,
        lambda x: in_12_bits(x.min() + 0.5 * (x - x.min())),
        lambda x: cv2.imdecode(cv2.imencode(".jpg", (x * 255).round().astype(np.uint8))[1], -1),
    ],
    ids=["plain", "mean of two", "noisier", "hot pixels", "half the light", "JPEG"],
)
def test_a_capture_is_taken_as_it_is(known, change):
    model, captures, _ = known
    for capture in map(change, captures):
        assert np.array_equal(model(capture), lensnet.open_model(model=model, exposure=1)(capture))


def test_usual_captures_pass_without_a_word(shared, real_camera):
    assert real_camera.provenance["notes"] == []
    with warnings.catch_warnings(action="error"):
        assert lensnet.evaluate(shared / "data/diffusercam/test", model=real_camera).frame.psnr > 21.5


def test_a_dark_scene_saved_in_16_bits_stays_dark(dusty):
    model, captures, _ = dusty
    dim = np.round((BLACK + 0.05 * (captures[0] - BLACK)) * 65535).astype(np.uint16)
    assert dim.max() < 4096 and model(dim).mean() < 0.1 * model(captures[0]).mean()


def test_a_dark_first_frame_leaves_no_mark_on_a_video(known):
    model, captures, _ = known
    dark = in_12_bits(captures[0].min() + 0.001 * RANDOM.normal(size=captures[0].shape))
    black, *pictures = model.stream([dark, *captures])
    assert black.mean() < 0.1 and np.array_equal(pictures, model(captures))


@pytest.mark.parametrize("factor", [1 / 16, 4095, 65535])
def test_a_unit_that_the_values_prove_is_undone(known, factor):
    model, captures, _ = known
    for capture in captures:
        with pytest.warns(LensnetWarning, match="another unit"):
            assert agreement(model(capture * factor), model(capture)) > 50


def test_exposure_tags_are_followed(dusty, camera, tmp_path):
    def save(path, capture, seconds):
        tags = PIL.Image.Exif()
        tags[0x829A] = seconds
        PIL.Image.fromarray(np.round(capture.mean(2) * 65535).astype(np.uint16)).save(path, exif=tags)

    captures, scenes = read_all(camera / "train", 12)
    write_all(tmp_path, [], scenes)
    for number, capture in enumerate(captures):
        save(tmp_path / f"lensless/im{number}.png", capture, 0.02)
    save(tmp_path / "short.png", captures[0] / 4, 0.005)
    model = lensnet.calibrate(tmp_path)
    with pytest.warns(LensnetWarning, match="0.25 times the exposure"):
        assert agreement(model(tmp_path / "short.png"), model(tmp_path / "lensless/im0.png")) > 35


@pytest.mark.parametrize("kind", ["calibrated", "trained"])
def test_more_or_less_light_changes_only_the_brightness(camera, request, kind):
    model, (captures, scenes) = lensnet.load(request.getfixturevalue(kind)), read_all(camera / "test")

    def scores(factor):
        lit = [factor * capture + RANDOM.normal(0, 1e-5, capture.shape) for capture in captures]
        return lensnet.evaluate((lit, scenes), model=model, fit_gain=True)

    usual, dim, bright = scores(1), scores(0.5), scores(3)
    assert min(dim.frame.psnr, bright.frame.psnr) > usual.frame.psnr - 3
    assert usual.protocol.remarks == dim.protocol.remarks == () and "exposed down" in bright.protocol.remarks[0]
    assert model(captures[0] / 2).mean() == pytest.approx(model(captures[0]).mean() / 2, rel=0.1)


def test_a_white_scene_is_left_alone(calibrated):
    from lensnet.simulation.captures import Simulator

    model, scene = lensnet.load(calibrated), torch.ones(1, 3, *SIZE)
    scene[..., 15:25, 20:35] = 0
    with seeded(0):
        capture = to_array(Simulator(model.module.camera)(scene)[0])
    assert np.array_equal(model(capture), lensnet.open_model(model=model, exposure=1)(capture))


def test_eight_bits_and_the_full_resolution(known):
    model, (_, capture, *_), _ = known
    assert agreement(model((capture * 255).round().astype(np.uint8)), model(capture)) > 25
    assert agreement(model(capture.repeat(4, 0).repeat(4, 1)), model(capture)) > 60


@pytest.mark.parametrize(("axes", "fault"), [((0,), "upside down"), ((2,), "in BGR"), ((0, 1), "down and mirrored")])
def test_flips_and_bgr_are_put_right(known, axes, fault):
    model, captures, _ = known
    for capture in captures:
        with pytest.warns(LensnetWarning, match=fault):
            assert agreement(model(np.flip(capture, axes)), model(capture)) > 60


def test_the_published_array_and_tiff_reconstruct_alike(shared, real_camera):
    folder = shared / "data/diffusercam-as-published"
    array, tiff = (real_camera(folder / "diffuser_images" / name) for name in ("im10.npy", "im10.jpg.tiff"))
    assert agreement(array, tiff) > 30
    assert agreement(array, np.load(folder / "ground_truth_lensed/im10.npy")[::-1, :, ::-1]) > 18


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x[1:], "is 40x55, but .* 41x55"),
        (lambda x: x[..., 0], "is grey"),
        (lambda x: x[..., [0, 1, 2, 0]], "has 4 bands"),
    ],
)
def test_a_capture_that_does_not_fit_is_refused(camera, trained, spoil, cause):
    with pytest.raises(ImageError, match=cause):
        lensnet.load(trained)(spoil(read_all(camera / "test", 1)[0][0]))


def test_pairs_whose_exposure_varies_give_a_model_for_any_level(camera, calibrated):
    (captures, scenes), (tests, truths) = (read_all(camera / split) for split in ("train", "test"))
    captures, tests = ([(one - one.min()) / np.ptp(one) for one in part] for part in (captures, tests))
    fixed = lensnet.evaluate(camera / "test", model=calibrated, fit_gain=True).frame.psnr
    model = lensnet.calibrate((captures, scenes))
    assert "exposure varies" in model.provenance["notes"][0]
    assert lensnet.evaluate((tests, truths), model=model, fit_gain=True).frame.psnr > fixed - 1.5
    network = lensnet.train((captures, scenes), psf=model, steps=12, config={"width": 8}, precision="float32")
    for one in (model, network):
        assert agreement(one(tests[0] / 7), one(tests[0])) > 50
