import flatcam
import numpy as np
import pytest
import torch
from cameras import write_all
from scipy.io import savemat

import lensnet
from lensnet.devices import seeded
from lensnet.errors import ImageError, LensnetWarning, PairsError, SettingsError
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.simulation.scenes import procedural_scene

SCENE, SENSOR = (16, 20), (44, 53)
SMALL = {"width": 4, "batch_size": 2, "learning_rate": 3e-3, "adversarial_weight": 0, "feature_weight": 0}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """The calibration's path and arrays, scenes, and their raw captures."""
    path = tmp_path_factory.mktemp("flatcam") / "calibration.mat"
    arrays = flatcam.calibration(path, SCENE, SENSOR, angle=1.5)
    with seeded(0):
        scenes = [to_array(procedural_scene(SCENE)) for _ in range(16)]
    return path, arrays, scenes, [flatcam.capture(arrays, scene, noise=0.003, seed=n) for n, scene in enumerate(scenes)]


def decibels(picture, scene):
    return -10 * np.log10(np.square(picture - scene).mean())


def test_the_tikhonov_inverse_is_the_published_one(rig):
    path, arrays, _, captures = rig
    model = lensnet.open_model(psf=path)
    measurement = model.module.camera.binned(to_tensor(model.reader(captures[0]))[None])
    ours = to_array(model.module.tikhonov().solve(measurement, 3e-4)[0])
    assert ours == pytest.approx(flatcam.published_picture(arrays, captures[0], 3e-4), abs=1e-3)


def test_solvers_give_the_scene_in_the_calibrations_unit(rig):
    path, _, scenes, captures = rig
    scores = {
        method: decibels(lensnet.reconstruct(captures[1], psf=path, method=method, linear=True), scenes[1])
        for method in ("auto", "wiener", "fista")
    }
    assert min(scores.values()) > 20 and scores["auto"] > scores["wiener"] + 0.5, scores
    with pytest.raises(SettingsError, match="no convolution"):
        lensnet.reconstruct(captures[1], psf=path, method="admm")


def test_a_saved_camera_keeps_its_mosaic_and_its_dark_frame(rig, tmp_path):
    path, _, scenes, captures = rig
    dark = 0.05 * np.random.default_rng(0).random(captures[2].shape, np.float32)
    picture = lensnet.reconstruct(captures[2] + dark, psf=path, dark=dark, linear=True, save_model=tmp_path / "m.st")
    assert decibels(picture, scenes[2]) > 20
    assert np.array_equal(lensnet.load(tmp_path / "m.st")(captures[2] + dark), picture)


def test_a_white_measurement_is_not_dark_but_noise_is(tmp_path):
    random, arrays = np.random.default_rng(0), {"cSize": np.array([[40, 40]]), "angle": 0}
    for name in (side + plane for side in ("P1", "Q1") for plane in flatcam.SITES):
        arrays[name] = 0.02 * random.standard_normal((40, 16))
    np.savez(tmp_path / "random.npz", **arrays)
    model, scene = lensnet.open_model(psf=tmp_path / "random.npz"), random.random((16, 16, 3))
    assert np.corrcoef(model(flatcam.capture(arrays, scene, noise=1e-4)).ravel(), scene.ravel())[0, 1] > 0.98
    with pytest.warns(LensnetWarning, match="no light"):
        assert not model(flatcam.capture(arrays, 0 * scene, noise=1e-4)).any()


def test_what_does_not_fit_is_named(rig, tmp_path):
    path, arrays, _, captures = rig
    with pytest.raises(ImageError, match="covers the middle 88x106"):
        lensnet.reconstruct(captures[0][::2, ::2], psf=path)
    with pytest.raises(SettingsError, match="Run it with lensnet"):
        lensnet.export(path, tmp_path / "a.onnx", capture=captures[0])
    transposed = {name: value.T for name, value in arrays.items() if name[1] == "1"}
    for fault, changed in {
        "lacks Q1b": {name: value for name, value in arrays.items() if name != "Q1b"},
        "transposed": arrays | transposed,
        "blank": arrays | {"P1b": 0 * arrays["P1b"]},
    }.items():
        savemat(tmp_path / "bad.mat", changed)
        with pytest.raises(ImageError, match=fault):
            lensnet.open_model(psf=tmp_path / "bad.mat")


def test_simulated_captures_are_solved(rig, tmp_path):
    lensnet.simulate(None, tmp_path, psf=rig[0], count=2, noise=0.0002, read_noise=0)
    assert lensnet.evaluate(tmp_path, psf=rig[0], linear=True, fit_gain=True).frame.psnr > 20


@pytest.mark.parametrize(("method", "width"), [("tiknet", 4), ("flatnet", 16)])
def test_the_papers_networks_start_from_the_inverse_and_learn(rig, tmp_path, method, width):
    path, _, scenes, captures = rig
    pairs = write_all(tmp_path / "pairs", captures, scenes)
    model = lensnet.train(
        pairs, method=method, psf=path, steps=50, config=SMALL | {"width": width}, precision="float32"
    )
    scores = [point["psnr"] for point in model.provenance["training"]["curve"]]
    assert max(scores) > scores[0] + 1
    with torch.no_grad():
        first = model.module.method.inverse(model.module.prepare(to_tensor(model.reader(captures[1]))[None]))
    assert decibels(to_array(first[0]), scenes[1]) > 15
    model.save(tmp_path / "m.st")
    assert np.array_equal(lensnet.load(tmp_path / "m.st")(captures[1]), model(captures[1]))


def test_training_refuses_other_networks_and_other_scenes(rig):
    path, _, scenes, captures = rig
    with pytest.raises(SettingsError, match="tiknet or flatnet"):
        lensnet.train(psf=path, steps=1)
    with pytest.raises(PairsError, match="does not turn these captures into their scenes"):
        lensnet.train(list(zip(captures, scenes[::-1], strict=True)), psf=path, method="tiknet", steps=1, config=SMALL)
