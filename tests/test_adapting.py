"""What `auto` takes from one capture: the PSF's faults, a small subject, a gamma; and how that is shown."""

import warnings

import numpy as np
import pytest
import torch

import lensnet
from lensnet.devices import seeded
from lensnet.errors import LensnetWarning, SettingsError
from lensnet.onnx_file import _Whole
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import circular_blur
from lensnet.optics.operators import polynomial_windows
from lensnet.optics.point_source import psf_convolution
from lensnet.optics.resampling import centre, to_array, to_tensor
from lensnet.simulation.captures import Sensor
from lensnet.simulation.masks import contour_psf, diffuser_psf, random_aperture_psf
from lensnet.simulation.scenes import procedural_scene

SIZE = (120, 160)
SUBJECT = np.s_[30:66, 85:125]
QUICK = {"iterations": 15}


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def psnr(picture, scene):
    return -10 * np.log10(np.mean((picture * np.vdot(picture, scene) / np.vdot(picture, picture) - scene) ** 2))


def recorded(operator, scene):
    light = operator(scene[None])
    return to_array(Sensor().record(0.8 * light / light.max())[0])


def photographed(psf, scene):
    return recorded(psf_convolution(psf), scene), to_array(psf / psf.max()), to_array(scene)


def small_subject(backdrop=0.0, channels=3):
    psf, scene = contour_psf(SIZE), backdrop * procedural_scene(SIZE, channels)
    scene[:, *SUBJECT] = 0.2 + 0.8 * procedural_scene((36, 40), channels)
    return photographed(psf, scene)


def sliding_aperture():
    psf = diffuser_psf(SIZE)
    plain, ramps = Camera.from_psf(psf, 1), polynomial_windows(SIZE, 3)[1:, None]
    edges = [Camera.from_psf(psf * (2 * ramp).clamp(-1, 1) ** 3 + 1e-12 * psf, 1).psfs for ramp in ramps]
    true = plain.but(psfs=torch.cat([plain.psfs, *edges]), windows=polynomial_windows(SIZE, 3))
    scene = centre(procedural_scene((100, 130), 1), SIZE)
    return recorded(true.operator(), scene), to_array(psf), to_array(scene)


def gain_over_the_quick_picture(capture, psf, scene, part=np.s_[:]):
    own, quick = (lensnet.reconstruct(capture, psf=psf, **options)[part] for options in ({}, QUICK))
    return psnr(own, scene[part]) - psnr(quick, scene[part])


def test_a_wrong_psf_is_refitted_to_the_capture():
    assert gain_over_the_quick_picture(*sliding_aperture()) > 0.5


@pytest.mark.parametrize("mask", [diffuser_psf, contour_psf, random_aperture_psf])
def test_an_ideal_camera_is_trusted_further(mask):
    assert gain_over_the_quick_picture(*photographed(mask(SIZE), procedural_scene(SIZE))) > 1


@pytest.mark.parametrize("channels", [1, 3])
def test_a_small_subject_is_solved_again_and_exposed_for(channels):
    capture, psf, scene = small_subject(channels=channels)
    assert gain_over_the_quick_picture(capture, psf, scene, SUBJECT) > 3
    assert np.abs(lensnet.reconstruct(capture, psf=psf) - scene / scene.max())[SUBJECT].mean() < 0.06


def test_a_dim_backdrop_is_not_taken_for_clutter():
    capture, psf, scene = small_subject(backdrop=0.06)
    picture = lensnet.reconstruct(capture, psf=psf)
    assert lensnet.reconstruct(capture, psf=psf, crop=True).size < scene.size / 4
    assert picture[80:110, 20:70].mean() / picture[SUBJECT].mean() == pytest.approx(
        scene[80:110, 20:70].mean() / scene[SUBJECT].mean(), rel=0.4
    )


def test_a_subject_keeps_its_linear_light_and_follows_strength():
    capture, psf, scene = small_subject(channels=1)
    light, dim, smooth = (
        lensnet.reconstruct(level * capture, psf=psf, linear=True, strength=strength)
        for level, strength in ((1, 1), (0.01, 1), (1, 1000))
    )
    assert np.abs(100 * dim - light).max() < 0.01 * light.max()
    assert light.sum() == pytest.approx(capture.sum(), rel=0.1)
    assert psnr(smooth, scene) < psnr(light, scene) - 1


def test_crop_goes_to_the_subject_or_to_a_given_box(run, tmp_path):
    capture, psf, scene = small_subject(channels=1)
    model = lensnet.open_model(psf=psf, crop=True, **QUICK)
    whole, cropped = lensnet.reconstruct(capture, psf=psf, **QUICK), model(capture)
    assert cropped.size < whole.size / 4 and cropped.sum() > whole[SUBJECT].sum()
    assert lensnet.reconstruct(capture, psf=psf, crop=True, method="wiener").shape == cropped.shape
    assert model([capture, capture[::-1]]).shape[1:] == next(model.stream([capture])).shape > cropped.shape

    np.save(source := tmp_path / "capture.npy", capture)
    np.save(tmp_path / "psf.npy", psf)
    options = "--psf", tmp_path / "psf.npy", "--iterations", 15, "--save-model", tmp_path / "m"
    run("reconstruct", source, *options, "--crop-box", 30, 85, 36, 40, "-o", tmp_path / "box.npy")
    assert np.array_equal(np.load(tmp_path / "box.npy").reshape(36, 40, 1), whole[SUBJECT])
    assert np.array_equal(lensnet.load(tmp_path / "m")(capture), whole[SUBJECT])
    assert lensnet.evaluate(([capture], [scene]), model=tmp_path / "m", fit_gain=True).frame.psnr > 20
    with pytest.raises(SettingsError, match="does not fit a picture of 120x160"):
        lensnet.reconstruct(capture, psf=psf, method="wiener", crop_box=(100, 0, 30, 30))


def test_a_white_balance_and_a_box_are_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    capture, psf, _ = photographed(diffuser_psf((24, 32)), procedural_scene((24, 32)))
    model = lensnet.open_model(psf=psf, method="wiener", white_balance=True, crop_box=(2, 3, 10, 12))
    lensnet.export(model, tmp_path / "m.onnx", channels=3)
    (pictures,) = runtime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"captures": capture.transpose(2, 0, 1)[None]}
    )
    assert np.abs(pictures[0].transpose(1, 2, 0) - model(capture)).max() < 0.01


def test_white_balance_removes_a_cast_when_asked():
    capture, psf, _ = photographed(diffuser_psf(SIZE), procedural_scene(SIZE, 1).expand(3, -1, -1))
    tinted = capture * np.float32([0.5, 1, 0.7])
    kept, balanced = (lensnet.reconstruct(tinted, psf=psf, white_balance=x, **QUICK).mean((0, 1)) for x in (None, True))
    assert kept / kept[1] == pytest.approx([0.5, 1, 0.7], abs=0.05)
    assert balanced / balanced[1] == pytest.approx([1, 1, 1], abs=0.05)


def test_a_gamma_is_undone_where_there_is_one():
    capture, psf, scene = photographed(diffuser_psf(SIZE), centre(procedural_scene((80, 110)), SIZE))
    encoded = [
        np.uint8(255 * np.minimum(12.92 * x, 1.055 * x.clip(0.003) ** (1 / 2.4) - 0.055) + 0.5) for x in (capture, psf)
    ]
    with pytest.warns(LensnetWarning, match="gamma"):
        assert gain_over_the_quick_picture(*encoded, scene) > 2
    exported = _Whole(lensnet.open_model(psf=encoded[1]), to_tensor(encoded[0] / np.float32(255))[None], typical=True)
    assert exported.module.encoded
    with warnings.catch_warnings(action="error"):
        lensnet.reconstruct(encoded[0], psf=encoded[1], linear=True)
        lensnet.reconstruct(np.uint8(255 * capture + 0.5), psf=np.uint8(255 * psf + 0.5))


def test_a_stream_adapts_once_and_files_each_for_themselves(monkeypatch):
    capture, psf, _ = sliding_aperture()
    model, other = lensnet.open_model(psf=psf), np.roll(capture, 9, 1)
    with torch.inference_mode():
        alone = model(capture)
    assert np.array_equal(model([other, capture])[1], alone)
    pictures = model.stream([0 * capture, capture, other])
    assert not next(pictures).any() and np.array_equal(next(pictures), alone)
    monkeypatch.setattr(type(model.module), "adapted_to", None)
    assert next(pictures).any()


@pytest.mark.parametrize("capture", [np.zeros(SIZE), np.ones(SIZE), np.eye(*SIZE), -np.eye(*SIZE)])
def test_captures_that_no_scene_gives_have_finite_light(capture):
    options = {"psf": to_array(diffuser_psf(SIZE)), "bayer": "none", "crop": True}
    assert np.isfinite(lensnet.reconstruct(np.float32(capture), linear=True, **options)).all()


def test_fista_takes_longer_on_a_dense_mask():
    size = (64, 64)
    psf = random_aperture_psf(size)
    psf = 0.3 * psf + 0.7 * circular_blur(psf, 4)
    capture, psf, scene = photographed(psf, centre(procedural_scene((24, 24), 1), size))
    own, usual = (lensnet.reconstruct(capture, psf=psf, method="fista", iterations=n) for n in (None, 200))
    assert psnr(own, scene) > psnr(usual, scene) + 1
