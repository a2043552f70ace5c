import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.signal import fftconvolve
from scipy.special import fresnel, j1

import lensnet
from lensnet.calibration.mask_pose import Pose, centred
from lensnet.devices import seeded
from lensnet.errors import LensnetError, LensnetWarning, OutputError
from lensnet.io.reading import read_image
from lensnet.optics.resampling import to_array
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.scenes import procedural_scene

GREEN = 550e-9
LENGTHS = {"pitch": 20e-6, "distance": 2e-4, "pixel": 10e-6, "size": (48, 64)}
CELLS = np.random.default_rng(0).random((14, 18)).round()


def radii(side, pitch):
    return np.hypot(*np.mgrid[:side, :side] - (side - 1) / 2) * pitch


def test_a_pinhole_casts_airys_pattern_at_each_wavelength():
    radius, distance, wavelengths = 10e-6, 10e-3, (450e-9, 650e-9)
    pinhole = (radii(160, 0.125e-6) < radius).reshape(10, 16, 10, 16).mean((1, 3))
    psf = lensnet.psf(pinhole, pitch=2e-6, distance=distance, pixel=20e-6, size=(51, 51), wavelengths=wavelengths)
    for band, wavelength in enumerate(wavelengths):
        angle = 2 * np.pi * radius * radii(51, 20e-6).clip(1e-12) / (wavelength * distance)
        assert psf[..., band] == pytest.approx((2 * j1(angle) / angle * wavelengths[0] / wavelength) ** 2, abs=0.015)


def test_a_slit_casts_fresnels_fringes():
    distance, width = 2e-3, 150e-6
    psf = lensnet.psf(np.ones((5, 1)), pitch=width, distance=distance, pixel=3e-6, size=(8, 120), wavelengths=GREEN)
    places = (np.arange(120) - 59.5) * 3e-6
    sines, cosines = np.subtract(
        *(fresnel((places + side * width / 2) / math.sqrt(GREEN * distance / 2)) for side in (1, -1))
    )
    expected = sines**2 + cosines**2
    assert psf[4, :, 0] / psf[4].max() == pytest.approx(expected / expected.max(), abs=0.02)


@pytest.mark.parametrize("kind", ["zone plate", "lens", "lens and a near point"])
def test_light_comes_to_the_focus_that_the_formulae_give(kind):
    focus, radius, edge = 2e-3, radii(200, 2e-6), 200e-6
    if kind == "zone plate":
        mask, options = (np.cos(np.pi * radius**2 / (GREEN * focus)) > 0) * (radius < edge), {}
    else:  # in micrometres, of a glass whose index is 1.6
        mask, options = -1e6 * radius**2 / (2 * 0.6 * focus), {"relief": 1e-6, "index": 1.6}
    if "near" in kind:
        options["scene_distance"], focus = 10e-3, 1 / (1 / focus - 1 / 10e-3)
    options |= {"pitch": 2e-6, "pixel": 1e-6, "size": (21, 21), "wavelengths": [GREEN]}
    near, sharp, far = (lensnet.psf(mask, distance=share * focus, **options)[..., 0] for share in (0.95, 1, 1.05))
    assert sharp[10, 10] == 1 and sharp.sum() < 0.5 * min(near.sum(), far.sum())
    angle = 2 * np.pi * edge * np.arange(1, 11) * 1e-6 / (GREEN * focus)
    spot = 2 * j1(angle) / angle if kind == "zone plate" else np.sin(angle) / angle  # a round and a square aperture's
    assert sharp[10, 11:] == pytest.approx(spot**2, abs=0.06)  # cells and pixels widen it a little


@pytest.mark.parametrize("stripes", ["rgb-rows", "bgr-columns"])
def test_each_stripe_of_an_lcd_passes_its_colour(stripes):
    pixels = np.zeros((2, 2, 3))
    pixels[0, 1] = 1, 0, 0.5
    psf = lensnet.psf(pixels, pitch=120e-6, distance=4e-5, pixel=10e-6, size=(24, 24), lcd=stripes, fill=0.5)
    red, blue = {"rgb-rows": ((1.5, 17.5), (9.5, 17.5)), "bgr-columns": ((5.5, 21.5), (5.5, 13.5))}[stripes]
    assert [ndimage.center_of_mass(psf[..., band]) for band in (0, 2)] == [
        pytest.approx(p, abs=0.1) for p in (red, blue)
    ]
    assert psf.sum((0, 1)) == pytest.approx([12, 0, 3], rel=0.1)


def test_flips_scale_turn_and_offset_are_found_on_a_capture():
    options = LENGTHS | {"wavelengths": GREEN}
    real = lensnet.psf(CELLS[:, ::-1], **options | {"pitch": 1.06 * 20e-6})[..., 0]
    real = ndimage.shift(ndimage.rotate(real, 4.0, reshape=False), (2, -3)).clip(0)
    with seeded(0):
        scene = np.pad(0.3 + 0.7 * to_array(procedural_scene((24, 32), 1))[..., 0], ((12, 12), (16, 16)))
    capture = fftconvolve(scene, real)[24:72, 32:96]
    with pytest.warns(LensnetWarning, match=r"left to right, scaled by 1.0[56]\d, turned by (3.[5-9]|4.[0-4])"):
        found = lensnet.psf(CELLS, capture=capture, **options)
    assert np.corrcoef(found.ravel(), real.ravel())[0, 1] > 0.9
    with pytest.raises(LensnetError, match="bears no trace of this mask"):
        lensnet.psf(np.random.default_rng(1).random(CELLS.shape).round(), capture=capture, **options)


def test_a_point_gives_its_offset_unless_that_is_large():
    with seeded(0):
        pattern = diffuser_psf((48, 64))
    near, far = (centred(Pose(), pattern, pattern.roll(shift, (1, 2))) for shift in ((3, -4), (3, -9)))
    assert near.offset == pytest.approx((3, -4), abs=0.2) and far is None
    assert centred(Pose(), pattern, torch.ones_like(pattern)) is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"distance": 2}, "--distance is 2. Give metres"),
        ({"pixel": 1.55}, "--pixel is 1.55. Give metres"),
        ({"wavelengths": "550"}, "--wavelengths is 550. Give metres"),
        ({"relief": 1.0}, "heights span 1 m"),
        ({"mask": 1e-6 * CELLS}, "for a height map, give --relief"),
        ({"mask": np.ones((9, 9, 2)) * (1, 0.5)}, "has 2 channels"),
        ({"pitch": 4e-3}, "56 x 72 mm .* over the limit"),
        ({"lcd": "rows"}, "one of: rgb-rows"),
        ({"capture": np.ones((20, 30))}, "The capture is 20x30"),
    ],
)
def test_what_is_ambiguous_or_too_large_is_named(change, cause):
    with pytest.raises(LensnetError, match=cause):
        lensnet.psf(**LENGTHS | {"mask": CELLS} | change)


def test_a_psf_is_data_that_no_later_run_replaces(tmp_path):
    psf = lensnet.psf(CELLS, tmp_path / "psf.tiff", **LENGTHS)
    assert np.array_equal(read_image(tmp_path / "psf.tiff"), psf)
    np.save(tmp_path / "measured.npy", psf)
    with pytest.raises(OutputError, match="--overwrite"):
        lensnet.reconstruct(tmp_path / "measured.npy", tmp_path / "psf.tiff", psf=psf)
    with pytest.raises(OutputError, match="is an input"):
        lensnet.psf(f"{tmp_path}/measured.npy:0", tmp_path / "measured.npy", overwrite=True, **LENGTHS)


def test_digicams_picture_shows_its_photograph(shared):
    data = shared / "data/cameras/digicam"
    options = {"pitch": 219e-6, "distance": 2e-3, "pixel": 12.4e-6, "size": (380, 507), "fill": 0.82}
    psf = lensnet.psf(np.load(data / "masks/00000.npy")[::-1, ::-1], lcd="rgb-rows", **options)
    assert lensnet.evaluate(data, psf=psf, turn=180, limit=1).protocol.region == pytest.approx(
        (80, 100, 200, 266), abs=18
    )
