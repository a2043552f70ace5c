"""A camera from its PSF and captures alone."""

import numpy as np
import pytest
import torch
from cameras import read_all

import lensnet
from lensnet.devices import seeded
from lensnet.errors import ImageError
from lensnet.optics.camera import Camera
from lensnet.optics.operators import polynomial_windows
from lensnet.optics.resampling import to_array
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import random_aperture_psf
from lensnet.simulation.scenes import procedural_scene

SIZE = (64, 80)


def score(captures, scenes, **source):
    return lensnet.evaluate((captures, scenes), fit_gain=True, **source).frame.psnr


@pytest.fixture(scope="module")
def sliding():
    """A PSF, and pairs from a camera whose aperture slides over that pattern."""
    with seeded(0):
        psf = random_aperture_psf(SIZE)
        plain, ramps = Camera.from_psf(psf, 1), polynomial_windows(SIZE, 3)[1:, None]
        edges = [Camera.from_psf(psf * (2 * ramp).clamp(-1, 1) ** 3 + 1e-12 * psf, 1).psfs for ramp in ramps]
        true = plain.but(psfs=torch.cat([plain.psfs, *edges]), windows=polynomial_windows(SIZE, 3))
        scenes = torch.stack([procedural_scene(SIZE, 1) for _ in range(40)])
        return to_array(psf), to_array(Simulator(true, Sensor())(scenes)), to_array(scenes)


def test_captures_alone_improve_on_the_psf(sliding, run, tmp_path):
    psf, captures, scenes = sliding
    (tmp_path / "captures").mkdir()
    np.save(tmp_path / "psf.npy", psf)
    for number, capture in enumerate(captures[:32]):
        np.save(tmp_path / f"captures/{number}.npy", capture)
    (tmp_path / "captures/5.npy").write_bytes(b"")
    said = run("calibrate", tmp_path / "captures", "--psf", tmp_path / "psf.npy", "-o", tmp_path / "m")
    assert "31 captures" in said and "5.npy is empty" in said
    assert score(captures[32:], scenes[32:], model=tmp_path / "m") > score(captures[32:], scenes[32:], psf=psf) + 1.5
    assert lensnet.reconstruct(captures[0], psf=tmp_path / "m", method="admm").shape == (*SIZE, 1)


def test_a_psf_that_explains_its_captures_is_kept(camera):
    captures, _ = read_all(camera / "train", 30)
    model = lensnet.calibrate(captures, psf=camera / "psf.png")
    assert "kept as it is" in model.provenance["notes"][0]
    assert model(captures[0]) == pytest.approx(lensnet.reconstruct(captures[0], psf=camera / "psf.png"), abs=1e-3)


def test_another_cameras_psf_and_too_few_captures_are_refused(sliding):
    psf, captures, _ = sliding
    with seeded(1), pytest.raises(ImageError, match="no trace of this PSF"):
        lensnet.calibrate(captures, psf=to_array(random_aperture_psf(SIZE)))
    with pytest.raises(ImageError, match="3 captures are usable"):
        lensnet.calibrate(captures[:3], psf=psf)


def test_real_captures(shared):
    folder, options = shared / "data/diffusercam", {"region": (60, 62, 210, 380), "fit_gain": True, "limit": 8}
    model = lensnet.calibrate(folder / "train/lensless", psf=folder / "psf.png", limit=24)
    plain, fitted = (
        lensnet.evaluate(folder / "test", **one, **options) for one in ({"psf": folder / "psf.png"}, {"model": model})
    )
    assert fitted.region.psnr > plain.region.psnr + 0.25
