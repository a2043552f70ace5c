"""PSFs across the field, and bands that each have their own."""

import warnings

import numpy as np
import pytest
import torch
from cameras import write_all

import lensnet
from lensnet.devices import seeded
from lensnet.errors import ImageError, LensnetWarning, SettingsError
from lensnet.io.reading import read_image
from lensnet.io.writing import write_image
from lensnet.optics.camera import Camera
from lensnet.optics.point_source import clean_psf, psf_convolution
from lensnet.optics.registration import is_field
from lensnet.optics.resampling import radial_offsets, to_array, to_tensor
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.scenes import procedural_scene

SIZE = (48, 64)
GRID = [(row, column) for row in (8, 24, 40) for column in (10, 32, 54)]


@pytest.fixture(scope="module")
def rig():
    """Pictures of points on the grid, a scene and its capture. Other patterns fade in towards two of the edges."""
    with seeded(0):
        kernels = [Camera.from_psf(diffuser_psf(SIZE), 1) for _ in range(3)]
        scene = procedural_scene(SIZE, 1)
    offsets = radial_offsets(SIZE)
    windows = torch.cat([torch.ones(1, *SIZE), 0.4 * (1 + (2 * offsets).sin())])
    falloff = 1 / (1 + offsets.square().sum(0, keepdim=True))
    operator = (
        kernels[0].but(psfs=torch.cat([one.psfs for one in kernels]), windows=windows, falloff=falloff).operator()
    )
    points = torch.zeros(9, 1, *SIZE)
    points[range(9), 0, *zip(*GRID, strict=True)] = 30
    return list(to_array(operator(points)) + 0.01), to_array(scene), to_array(operator(scene[None])[0])


def decibels(picture, scene):
    return -10 * np.log10(np.square(picture * (picture * scene).sum() / np.square(picture).sum() - scene).mean())


def folder_of(pictures, folder):
    for number, picture in enumerate(pictures):
        write_image(folder / f"{number}.png", picture, deep=True)
    return folder


def test_a_grid_of_points_beats_the_central_one_and_is_saved(rig, tmp_path):
    pictures, scene, capture = rig
    folder, path = folder_of(pictures, tmp_path / "psfs"), tmp_path / "m.safetensors"
    picture = lensnet.reconstruct(capture, psf=folder, linear=True, save_model=path)
    assert decibels(picture, scene) > decibels(lensnet.reconstruct(capture, psf=pictures[4], linear=True), scene) + 6
    assert np.array_equal(lensnet.load(path)(capture), picture)


def test_positions_are_found_and_a_stray_is_left_out(rig, tmp_path):
    stray = np.random.default_rng(0).normal(0.01, 0.001, (*SIZE, 1)).astype(np.float32)
    with pytest.warns(LensnetWarning, match="left out 9.png"):
        found = lensnet.info(folder_of([*rig[0], stray], tmp_path))["positions"]
    assert np.abs(np.array([(one["row"], one["column"]) for one in found]) - GRID).max() < 0.2


def test_given_positions_place_the_picture(rig, tmp_path):
    pictures, scene, capture = rig
    lines = [f"{number}.png, {row + 2}, {column - 3}" for number, (row, column) in enumerate(GRID)]
    (folder_of(pictures, tmp_path) / "positions.csv").write_text("\n".join(["file,row,column", *lines]))
    assert decibels(lensnet.reconstruct(capture, psf=tmp_path, linear=True)[2:, :-3], scene[:-2, 3:]) > 20
    for places, cause in (
        (GRID[::-1], "do not move as the positions do"),
        ([(row / 48, column / 64) for row, column in GRID], "do not spread over the frame"),
    ):
        with pytest.raises(ImageError, match=cause):
            lensnet.open_model(psf=dict(zip(places, pictures, strict=True)))


def test_a_dark_frame_comes_off_the_pictures_and_other_files_are_ignored(rig, tmp_path):
    pictures, scene, capture = rig
    dark = 0.3 * (np.random.default_rng(0).random((*SIZE, 1)) > 0.99).astype(np.float32)  # hot pixels
    for number, picture in enumerate(pictures):
        np.save(tmp_path / f"psf{number}.npy", picture + dark)
    np.save(tmp_path / "capture.npy", np.zeros((4, 20, 20, 7)))
    assert decibels(lensnet.reconstruct(capture + dark, psf=tmp_path, dark=dark, linear=True), scene) > 20


def test_a_colour_that_changes_across_the_field_is_undone(rig):
    pictures, scene, _ = rig

    def tint(columns):
        return np.exp(np.multiply.outer(columns / 64 - 0.5, [0.6, 0, -0.6])).astype(np.float32)

    tinted = [(picture - 0.01) * tint(column) for picture, (_, column) in zip(pictures, GRID, strict=True)]
    grey = lensnet.open_model(psf=pictures).module.camera
    capture = grey.operator()(grey.to_field(to_tensor(scene * tint(np.arange(64)))[None]))
    picture = lensnet.reconstruct(to_array(capture[0]), psf=tinted, linear=True)
    for side in (picture[:, 8:20], picture[:, 44:56]):
        assert side[..., 0].mean() == pytest.approx(side[..., 2].mean(), rel=0.05)


def test_a_field_is_simulated_at_its_own_size(rig, tmp_path):
    pairs = lensnet.simulate(None, tmp_path / "pairs", psf=rig[0], count=1)
    picture = lensnet.reconstruct(pairs / "lensless/0.png", psf=rig[0], linear=True)
    assert decibels(picture, read_image(pairs / "lensed/0.png")) > 20
    with pytest.raises(SettingsError, match="its own size"):
        lensnet.simulate(None, tmp_path / "small", psf=rig[0], size=(24, 32))


def test_only_shifted_copies_of_one_pattern_are_a_field(rig):
    pictures = [to_tensor(picture) for picture in rig[0]]
    assert is_field(pictures) and is_field(pictures[3:5])
    assert not is_field([pictures[4].roll(drift, 2) for drift in range(4)])
    with seeded(0):
        assert not is_field([diffuser_psf(SIZE).roll(9 * step, 2) for step in (-1, 0, 1)])


@pytest.mark.parametrize("folder", ["depth-stack/psfs", "shutter-series"])
def test_real_psfs_by_depth_are_no_field(shared, folder):
    with warnings.catch_warnings(action="ignore", category=LensnetWarning):  # captures lie beside the second's
        assert lensnet.info(shared / "data/cameras" / folder)["kind"] == "stack"


def test_similar_and_faint_bands_keep_their_own_psfs():
    with seeded(0):
        own = torch.cat([diffuser_psf(SIZE) for _ in range(4)])
        noise = 1e-6 * torch.rand(1, *SIZE)
    similar = (own[0] + 0.15 * own) / 1.15
    cleaned = clean_psf(torch.cat([similar * torch.tensor([1, 1, 0.02, 1])[:, None, None], noise]), 5)
    assert torch.allclose(cleaned[:4], similar, atol=1e-6) and any(cleaned[4].equal(band) for band in cleaned[:4])
    faint_patterns = torch.hann_window(48)[:, None] + 15 * own[:3]  # RGB under one bright glow
    assert len(clean_psf(faint_patterns)) == 3 and len(clean_psf(similar[:3])) == 1


def test_unlike_bands_cast_no_doubt_on_their_psfs():
    with seeded(0):
        psf = torch.cat([diffuser_psf((96, 128)) for _ in range(3)])
        scene = torch.cat([procedural_scene((96, 128), 1) for _ in range(3)])
        capture = to_array(psf_convolution(psf)(scene[None])[0] + 0.001 * torch.randn_like(scene))
    adapted, plain = (
        decibels(lensnet.reconstruct(capture, psf=to_array(psf), linear=True, **options), to_array(scene))
        for options in ({}, {"iterations": 15})
    )
    assert adapted > plain + 1


def test_unlike_bands_are_simulated_calibrated_and_written(tmp_path):
    with seeded(0):
        psf = to_array(torch.cat([diffuser_psf((24, 32)) for _ in range(5)]))
    pairs = lensnet.simulate(None, tmp_path / "pairs", psf=psf, axes="YXC", count=16)
    (model := lensnet.calibrate(pairs)).save(tmp_path / "m.safetensors")
    assert min(np.corrcoef(model.psf()[..., n].ravel(), psf[..., n].ravel())[0, 1] for n in range(5)) > 0.9
    (written,) = lensnet.reconstruct(pairs / "lensless/0.tiff", tmp_path / "out", model=tmp_path / "m.safetensors")
    assert decibels(read_image(written), read_image(pairs / "lensed/0.tiff")) > 24
    for source in ({"model": model}, {"psf": pairs / "psf.tiff"}):
        with pytest.raises(ImageError, match="has 3 bands"):
            lensnet.reconstruct(psf[..., :3], **source)
    with pytest.raises(ImageError, match="5 bands in its capture and 3 in its scene"):
        lensnet.calibrate(write_all(tmp_path / "rgb", [psf] * 6, [psf[..., :3]] * 6), axes="YXC")


def test_strays_that_are_like_each_other_do_not_hide_a_field(rig):
    dark = torch.rand(1, *SIZE, generator=torch.Generator().manual_seed(0))
    assert is_field([dark, dark, *map(to_tensor, rig[0])])
