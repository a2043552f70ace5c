import copy

import numpy as np
import pytest
import scipy.ndimage
import scipy.optimize
import scipy.signal
import torch
from cameras import read_all
from torch.nn.functional import huber_loss

import lensnet
from lensnet.errors import ImageError, LensnetWarning, SettingsError
from lensnet.io.reading import read_image
from lensnet.optics.fourier import to_cosine
from lensnet.optics.operators import ChannelMix, Convolution, Gain, polynomial_windows
from lensnet.optics.point_source import psf_convolution
from lensnet.optics.resampling import bin_pixels, centre, to_array, to_tensor
from lensnet.simulation.captures import Sensor
from lensnet.simulation.masks import MASKS
from lensnet.simulation.scenes import procedural_scene
from lensnet.solvers.admm import Admm
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import SOLVERS
from lensnet.solvers.gradient import Apgd, Fista, GradientDescent, Nesterov
from lensnet.solvers.iteration import iterate
from lensnet.solvers.prior import Prior
from lensnet.solvers.total_variation import differences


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


def test_dark_frame_background_and_display(frames):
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
    with pytest.raises(ImageError, match="41x55, but the PSF is 55x41"):
        lensnet.reconstruct(capture, psf=np.rot90(psf))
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
    spots = lensnet.reconstruct(cameras / "circles/circles.png", psf=cameras / "circles/psf.png")
    assert (np.bincount(scipy.ndimage.label(spots.max(2) > 0.75)[0].ravel())[1:] > 60).sum() in (8, 9)
    with pytest.warns(LensnetWarning, match="washed out"):
        lensnet.open_model(psf=cameras / "washed-out/psf.tif")
    folder = shared / "data/diffusercam"
    options = {"psf": folder / "psf.png", "fit_gain": True, "limit": 6}
    with pytest.warns(LensnetWarning, match="binned"):
        quick, refitted = (lensnet.evaluate(folder / "test", iterations=n, **options).region.psnr for n in (15, None))
    assert refitted > quick + 0.4 > 15


def test_the_default_solver_reaches_the_minimum_of_its_objective():
    operator, measured = psf_convolution(sparse_psf((16, 16))), torch.rand(1, 1, 16, 16) - 0.2
    prior, noise = Prior.natural((16, 16), (16, 16), 1), 0.001 + 0.01 * torch.rand(1, 16, 16)

    def objective(light):
        down, across = differences(light)
        weights = prior.weights
        misfit = (to_cosine(operator(light) - measured) ** 2 / noise).sum() + weights.negative * light.clamp(
            max=0
        ).square().sum()
        smooth = weights.spectrum * (to_cosine(light) ** 2 / prior.power).sum()
        edges, spread = (
            (down**2 + across**2 + weights.edge**2).sqrt().sum(),
            huber_loss(light.relu(), 0 * light, reduction="sum", delta=weights.edge) / weights.edge,
        )
        return (misfit + smooth) / 2 + weights.tv * edges + weights.sparsity * spread

    def value_and_gradient(values):
        light = torch.tensor(values, dtype=torch.float32).view(1, 1, 16, 16).requires_grad_()
        (value := objective(light)).backward()
        return value.item(), light.grad.flatten().double().numpy()

    best = scipy.optimize.minimize(value_and_gradient, np.zeros(256), jac=True, method="L-BFGS-B", options={"ftol": 0})
    gains = 1 / (prior.precision() + 100)
    solver = ConjugateGradients(
        operator, measured, noise=noise, prior=prior, weights=prior.weights, precondition=gains.mul
    )
    for _ in range(300):
        solver.step()
    assert solver.estimate.flatten().numpy() == pytest.approx(best.x, abs=0.01)


def test_admm_and_fista_agree_on_a_camera_whose_psf_varies():
    psfs, light = 0.03 * torch.randn(3, 2, 16, 16), torch.rand(1, 2, 8, 8)
    psfs[0, :, 0, 0] = 1
    convolution = Convolution.of(psfs, (8, 8), (8, 8), polynomial_windows((8, 8), 3))
    mix = ChannelMix(torch.tensor([[1, 0.1], [0.2, 0.8]]), (8, 8))
    operator = Gain(0.5 + torch.rand(1, 8, 8)) @ convolution @ Gain(0.5 + torch.rand(2, 8, 8)) @ mix
    for kind, steps in ((Fista, 300), (Admm, 3000)):
        *_, (_, estimate) = iterate(kind(operator, operator(light)), steps, 0)
        assert torch.allclose(estimate, light, atol=0.02)


@pytest.mark.parametrize(("method", "prior"), [(name, prior) for name, one in SOLVERS.items() for prior in one.priors])
@pytest.mark.parametrize("source", ["psf.png", "calibrated.safetensors"])
def test_every_solver_runs_on_every_camera_and_is_saved(camera, calibrated, source, method, prior, tmp_path):
    model = lensnet.open_model(psf=camera / source, method=method, prior=prior)
    scene, psf = torch.zeros(1, 3, 41, 55), to_tensor(read_image(camera / "psf.png"))
    scene[..., 12:18, 20:26] = scene[:, 0, 24:30, 30:36] = 0.9
    picture = model(to_array(psf_convolution(psf / psf.sum())(scene)[0]))
    assert np.corrcoef(picture.ravel(), to_array(scene).ravel())[0, 1] > 0.75
    model.save(tmp_path / "m")
    assert np.array_equal(lensnet.load(tmp_path / "m")(path := camera / "test/lensless/im0.png"), model(path))


@pytest.mark.parametrize("method", ["auto", "wiener", "fista", "admm"])
def test_solvers_follow_a_calibrated_cameras_black_level_and_response(calibrated, frames, method):
    plain, (capture, _) = lensnet.load(calibrated), frames
    other = copy.deepcopy(plain)
    other.module.camera.black, other.module.camera.sensor_power = torch.full((1, 1, 1), 0.2), torch.tensor(0.6)
    recorded = to_array(other.module.camera.record(plain.module.camera.preprocess(to_tensor(capture)[None])[0])[0])
    expected = lensnet.reconstruct(capture, psf=plain, method=method)
    assert np.abs(lensnet.reconstruct(recorded, psf=other, method=method) - expected).mean() < 1e-3
    dark = to_array(plain.module.camera.black).repeat(41, 0).repeat(55, 1) + np.linspace(0, 0.2, 55)[:, None]
    stray = capture + np.linspace(0, 0.2, 55)[:, None]
    assert np.abs(lensnet.reconstruct(stray, psf=plain, method=method, dark=dark) - expected).mean() < 1e-3


def test_strength_acts_beside_iterations(frames):
    weak, strong = (
        lensnet.reconstruct(frames[0], psf=frames[1], method="fista", iterations=40, strength=x) for x in (1, 8)
    )
    assert np.abs(np.diff(strong, axis=0)).mean() < 0.8 * np.abs(np.diff(weak, axis=0)).mean()


@pytest.mark.parametrize("mask", MASKS)
def test_linear_light_keeps_the_ratios_of_points(mask, tmp_path):
    psf, scene = MASKS[mask]((96, 128)), torch.zeros(1, 1, 96, 128)
    points = {(30, 40): 1, (32, 90): 3, (66, 36): 10, (62, 84): 30}
    for place, light in points.items():
        scene[0, 0][place] = light
    capture = to_array(psf_convolution(psf)(scene)[0] + 1e-5 * torch.randn(96, 128))
    light = lensnet.reconstruct(capture, psf=to_array(psf), linear=True)
    found = [light[row - 2 : row + 3, column - 2 : column + 3].sum() for row, column in points]
    assert np.divide(found, found[-1]) == pytest.approx(np.divide([*points.values()], 30), rel=0.1)
    assert found[-1] == pytest.approx(30, rel=0.15)

    np.save(tmp_path / "dim.npy", capture / 10)
    (path,) = lensnet.reconstruct(tmp_path / "dim.npy", tmp_path / "out", psf=to_array(psf), linear=True)
    assert path.name == "dim.tiff" and read_image(path) == pytest.approx(light / 10, abs=1e-3)


def test_linear_light_follows_the_shutter(shared):
    folder = shared / "data/cameras/shutter-series"
    model = lensnet.open_model(psf=folder / "psf_40cm.tiff", linear=True, binning=8)
    captures = [read_image(folder / f"pawns_{time}us.tiff") for time in (2000, 5000, 15000)]
    shares = [model(capture).mean() / capture.mean() for capture in captures]
    assert shares == pytest.approx([shares[1]] * 3, rel=0.1)


@pytest.mark.parametrize("bands", [2, 4, 6])
def test_any_number_of_bands_each_with_its_psf(bands):
    psfs, scene = torch.cat([sparse_psf((32, 40)) for _ in range(bands)]), torch.zeros(1, bands, 32, 40)
    scene[0, range(bands), 10, range(12, 12 + bands)] = 1
    light = lensnet.reconstruct(to_array(psf_convolution(psfs)(scene)[0]), psf=to_array(psfs), axes="YXC", linear=True)
    assert [divmod(int(band.argmax()), 40) for band in np.moveaxis(light, 2, 0)] == [(10, 12 + n) for n in range(bands)]


@pytest.mark.parametrize("mask", ["diffuser", "phlatcam", "random"])
def test_a_psf_that_is_cropped_binned_or_a_pixel_larger(mask):
    psf = MASKS[mask]((120, 160))
    capture = to_array(Sensor().record(psf_convolution(psf)(procedural_scene((120, 160))[None]))[0])
    expected = lensnet.reconstruct(capture, psf=to_array(psf))
    for size in ((90, 120), (86, 110), (121, 161)):
        assert np.abs(lensnet.reconstruct(capture, psf=to_array(centre(psf, size))) - expected).mean() < 0.005
    binned = to_array(bin_pixels(psf, 2))
    assert np.array_equal(
        lensnet.reconstruct(capture, psf=binned), lensnet.reconstruct(capture, psf=binned, psf_frame="whole")
    )
    with pytest.raises(ImageError, match=r"--psf-frame whole.*--psf-frame cropped"):
        lensnet.reconstruct(capture, psf=to_array(MASKS[mask]((60, 80))))


def test_a_dark_frame_gives_a_black_picture_and_no_other_does(frames):
    capture, psf = frames
    dark = (0.01 + 0.001 * torch.randn(41, 55, 3) + 0.001 * torch.randn(41, 1, 1)).numpy()
    with pytest.warns(LensnetWarning, match="no light above its noise"):
        black, picture = lensnet.open_model(psf=psf).stream([dark, capture])
    assert (
        not black.any()
        and black.shape == picture.shape
        and np.array_equal(picture, lensnet.reconstruct(capture, psf=psf))
    )
    glowing = dark + 0.0005 * np.linspace(0, 1, 55, dtype=np.float32)[:, None]
    assert not lensnet.reconstruct(glowing, psf=psf).any()
    speckle = (torch.rand(64, 64, 1) > 0.5).float().numpy()  # a point behind a mask that fills the sensor
    assert lensnet.reconstruct(speckle, psf=speckle, bayer="none")[32, 32] > 0.9


def test_a_saved_model_as_the_psf_keeps_its_background_and_reader(frames, tmp_path):
    capture, psf = (np.round(4000 * image[:40, :54].mean(2)).astype(np.uint16) for image in frames)
    options = {"bayer": "RGGB", "white_level": 4095, "background": capture[::-1] // 4}
    expected = lensnet.reconstruct(capture, psf=psf, method="wiener", **options)
    lensnet.open_model(psf=psf, **options).save(tmp_path / "m")
    assert lensnet.reconstruct(capture, psf=tmp_path / "m", method="wiener") == pytest.approx(expected, abs=1e-4)
    assert expected.shape == (40, 54, 3)


def test_too_little_memory_is_one_message(frames, monkeypatch):
    monkeypatch.setattr(torch.fft, "rfft2", lambda *_: torch.empty(2**50))
    with pytest.raises(lensnet.LensnetError, match="too little memory"):
        lensnet.reconstruct(frames[0], psf=frames[1])
    with pytest.raises(ImageError, match="16 million"):
        lensnet.open_model(psf=np.eye(4100, dtype=np.float32), binning=1).module(torch.empty(1, 1, 4100, 4100))


def test_a_dark_frame_of_any_fitting_size_comes_off_beside_a_cropped_psf():
    psf = MASKS["diffuser"]((120, 160))
    capture = to_array(Sensor().record(psf_convolution(psf)(procedural_scene((120, 160))[None]))[0])
    options = {"psf": to_array(centre(psf, (90, 110))) + 0.1, "psf_frame": "cropped", "iterations": 5}
    expected = lensnet.reconstruct(capture, **options)
    for size in ((120, 160), (90, 110), (60, 80)):
        picture = lensnet.reconstruct(capture + 0.1, dark=np.full((*size, 3), 0.1), **options)
        assert np.abs(picture - expected).mean() < 0.005


def test_a_psf_with_no_light_above_its_floor_is_named(frames):
    with pytest.raises(ImageError, match="no light above its floor"):
        lensnet.reconstruct(frames[0], psf=frames[1], dark=frames[1])


@pytest.mark.parametrize("method", ["fista", "admm"])
def test_a_penalty_of_no_strength_adds_no_iterations(frames, method):
    model = lensnet.open_model(psf=frames[1], method=method, prior="tv", strength=0, iterations=5)
    assert len(list(model.iterate(frames[0], "It"))) <= 5


def test_a_picture_does_not_depend_on_its_batch(frames):
    capture, psf = (to_tensor(frame)[None] for frame in frames)
    solver = lensnet.open_model(psf=frames[1]).module.suited_to(capture)
    with torch.no_grad():
        assert torch.equal(solver(torch.cat([capture, psf.expand_as(capture)]))[:1], solver(capture))


def test_a_model_is_saved_only_if_its_settings_work(frames, tmp_path):
    with pytest.raises(SettingsError, match="does not fit"):
        lensnet.reconstruct(frames[0], psf=frames[1], crop_box=(0, 0, 999, 9), save_model=tmp_path / "m.safetensors")
    assert not list(tmp_path.iterdir())
