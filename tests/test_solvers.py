import numpy as np
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.signal
import torch
from cameras import read_all

import lensnet
from lensnet.errors import ImageError, LensnetWarning
from lensnet.io.reading import read_image
from lensnet.optics.point_source import psf_convolution
from lensnet.optics.resampling import centre, to_array, to_tensor
from lensnet.solvers.admm import Admm
from lensnet.solvers.deconvolver import SOLVERS
from lensnet.solvers.gradient import Apgd, Fista, GradientDescent, Nesterov
from lensnet.solvers.iteration import iterate


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sparse_psf(size):
    psf = centre((torch.rand(1, 15, 15) > 0.9).float(), size)
    return psf / psf.sum()


@pytest.mark.parametrize("size", [(9, 11), (8, 8), (7, 12)])
@pytest.mark.parametrize("margin", [0, 0.25])
def test_the_operator_is_direct_convolution_and_has_its_adjoint(size, margin):
    operator = psf_convolution(psf := torch.rand(1, *size), margin=margin)
    light, measurement = torch.randn(1, 1, *operator.field), torch.randn(1, 1, *size)
    top, left = (length // 2 + round(margin * length) for length in size)
    expected = scipy.signal.convolve2d(light[0, 0], psf[0])[top : top + size[0], left : left + size[1]]
    assert operator(light)[0, 0].numpy() == pytest.approx(expected, abs=1e-4)
    assert abs((operator(light) * measurement).sum() - (light * operator.adjoint(measurement)).sum()) < 1e-3


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("size", [(32, 40), (31, 45)])
def test_a_point_comes_back_where_it_was(method, size):
    psf, scene = sparse_psf(size), torch.zeros(1, 1, *size)
    scene[..., 13, 22] = 1
    picture = lensnet.reconstruct(to_array(psf_convolution(psf)(scene)[0]), psf=to_array(psf), method=method)
    assert picture.shape == (*size, 1) and divmod(int(picture.argmax()), size[1]) == (13, 22)


@pytest.mark.parametrize("method", SOLVERS)
def test_a_batch_equals_its_images_at_any_exposure(camera, method):
    model = lensnet.open_model(psf=camera / "psf.png", method=method, iterations=20, device="cpu")
    captures = np.stack(read_all(camera / "test", 2)[0])
    batch = to_array(model.module(to_tensor(captures * np.float32([1e-3, 4095])[:, None, None, None])))
    assert np.abs(batch - model(captures)).mean() < 1e-3


def matrix_of(function, size):
    return function(torch.eye(size[0] * size[1]).view(-1, 1, *size)).flatten(1).T.double().numpy()


@pytest.mark.parametrize("kind", [GradientDescent, Nesterov, Fista, Apgd, Admm])
def test_solvers_of_one_objective_reach_its_minimum_and_stay(kind):
    psf = 0.03 * torch.rand(1, 8, 8)
    psf[0, 4, 4] = 1
    operator, measured = psf_convolution(psf), torch.randn(1, 1, 8, 8) + 0.5
    best, _ = scipy.optimize.nnls(matrix_of(operator, (8, 8)), measured.flatten().double())
    solver = kind(operator, measured)
    for steps in (40_000 if kind is Admm else 400, 1000):
        for _ in iterate(solver, steps, 1e-7):
            pass
        assert solver.estimate.flatten().numpy() == pytest.approx(best, abs=0.02)


def test_admm_has_the_known_answer_for_a_step():
    """Total variation lowers a plateau by the weight times its perimeter over its area."""
    psf, scene = torch.zeros(1, 16, 16), torch.zeros(1, 1, 16, 16)
    psf[0, 8, 8] = scene[..., 4:12, 4:12] = 1
    *_, (_, estimate) = iterate(Admm(psf_convolution(psf), scene, weight=0.2), 1500, 0)
    assert estimate[..., 4:12, 4:12].numpy() == pytest.approx(1 - 0.2 * 32 / 64, abs=0.01)


def test_iteration_stops_when_converged_and_a_warm_start_sooner():
    psf = 0.1 * sparse_psf((20, 20))
    psf[0, 10, 10] = 1
    operator, measured = psf_convolution(psf), torch.rand(1, 1, 20, 20)
    *_, (cold, estimate) = iterate(GradientDescent(operator, measured), 1000, 1e-6)
    *_, (warm, _) = iterate(GradientDescent(operator, measured, estimate), 1000, 1e-6)
    assert warm < cold < 1000


def test_auto_beats_the_wiener_filter(camera):
    auto, wiener = (
        lensnet.evaluate(camera / "test", psf=camera / "psf.png", method=method, fit_gain=True).frame.psnr
        for method in ("auto", "wiener")
    )
    assert auto > wiener + 1


@pytest.fixture
def frames(camera):
    return read_image(camera / "test/lensless/im0.png"), read_image(camera / "psf.png")


def test_a_psf_as_users_save_it(frames):
    capture, psf = frames
    expected = lensnet.reconstruct(capture, psf=psf)
    for saved in (0.1 + 0.5 * psf, psf.repeat(3, 2), psf.repeat(4, 0).repeat(4, 1), 4095 * psf):
        assert np.abs(lensnet.reconstruct(capture, psf=saved) - expected).mean() < 2e-3


def test_dark_frame_background_and_presentation(frames):
    capture, psf = frames
    expected, stray = lensnet.reconstruct(capture, psf=psf), np.random.default_rng(0).random(psf.shape, np.float32)
    assert np.abs(lensnet.reconstruct(capture + stray, psf=psf + stray, dark=stray) - expected).mean() < 2e-3
    assert np.abs(lensnet.reconstruct(capture + stray, psf=psf, background=stray) - expected).mean() < 2e-3
    assert np.array_equal(lensnet.reconstruct(capture, psf=psf, flip="vertical", turn=90), np.rot90(expected[::-1]))
    assert lensnet.reconstruct(capture, psf=psf, crop=True).size < expected.size
    rough, smooth = (
        np.abs(np.diff(lensnet.reconstruct(capture, psf=psf, strength=x), axis=0)).mean() for x in (0.1, 10)
    )
    assert smooth < 0.9 * rough


def test_bad_psfs_are_named(frames):
    capture, psf = frames
    with pytest.raises(ImageError, match="blank"):
        lensnet.reconstruct(capture, psf=0 * psf)
    with pytest.raises(ImageError, match="41x55, but the PSF is 41x41"):
        lensnet.reconstruct(capture, psf=psf[:, :41])
    rows, columns = np.mgrid[-20:21, -27:28]
    glow = np.exp(-(rows**2 + columns**2) / 200)
    for spoiled, fault in ((psf.clip(max=0.2), "saturated"), (glow, "washed out"), (np.roll(psf, 20, 1), "cut off")):
        with pytest.warns(LensnetWarning, match=fault):
            lensnet.open_model(psf=spoiled)


def test_settings_saved_as_a_model_give_the_same_picture(frames, tmp_path):
    capture, psf = frames
    options = {"method": "fista", "iterations": 10, "turn": 180, "background": 0.1 * capture[::-1]}
    picture = lensnet.reconstruct(capture, psf=psf, save_model=tmp_path / "m.safetensors", **options)
    assert np.array_equal(lensnet.load(tmp_path / "m.safetensors")(capture), picture)


def test_real_cameras(shared):
    cameras = shared / "data/cameras"
    with pytest.warns(LensnetWarning, match="binned"):
        spots = lensnet.reconstruct(cameras / "circles/circles.png", psf=cameras / "circles/psf.png")
    assert (np.bincount(scipy.ndimage.label(spots.max(2) > 0.75)[0].ravel())[1:] > 60).sum() in (8, 9)
    with pytest.warns(LensnetWarning, match="washed out"):
        lensnet.open_model(psf=cameras / "washed-out/psf.tif")
    folder = shared / "data/diffusercam"
    assert lensnet.evaluate(folder / "test", psf=folder / "psf.png", fit_gain=True).region.psnr > 15
