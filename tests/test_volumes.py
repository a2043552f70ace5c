"""PSFs by depth: reading them, solving volumes, and what is written."""

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.signal
import tifffile
import torch
from cameras import DISTANCES, depth_psfs

import lensnet
from lensnet.errors import ImageError, LensnetError, LensnetWarning, OutputError
from lensnet.io.reading import Reader, read_image
from lensnet.io.stacks import list_planes, read_stack
from lensnet.io.writing import write_image
from lensnet.optics.depth import low_rank, plane_products
from lensnet.optics.operators import Convolution
from lensnet.solvers.total_variation import denoise

SIZE, PLANES = (48, 64), 5
POINTS = {(0, 15, 20): 1.0, (2, 30, 40): 2.0, (4, 20, 45): 3.0, (3, 33, 18): 1.5}


@pytest.fixture(scope="module")
def psfs():
    return depth_psfs(SIZE, PLANES)


def capture_of(volume, psfs):
    """By SciPy, and so by none of the code under test."""
    (height, width), kernels = SIZE, psfs[..., 0] / psfs.sum((1, 2))[..., None]
    whole = sum(scipy.signal.fftconvolve(plane, kernel) for plane, kernel in zip(volume, kernels, strict=True))
    return whole[height // 2 :, width // 2 :][:height, :width].astype(np.float32)


@pytest.fixture(scope="module")
def points(psfs):
    volume = np.zeros((PLANES, *SIZE))
    volume[*zip(*POINTS, strict=True)] = list(POINTS.values())
    return capture_of(volume, psfs)


@pytest.fixture
def files(tmp_path, monkeypatch, psfs, points):
    monkeypatch.chdir(tmp_path)
    for number, psf in zip((1, 2, 9, 10, 11), psfs, strict=True):
        write_image(tmp_path / f"psfs/z{number}.npy", psf)
    np.save("capture.npy", points)
    return tmp_path


def brightest(volume, count):
    places = np.unravel_index(np.argsort(-volume, axis=None)[:count], volume.shape)
    return {tuple(map(int, place[:3])) for place in zip(*places, strict=True)}


def test_points_come_back_in_place_with_their_light(psfs, points):
    volume = lensnet.reconstruct(points, psf=psfs, volume=True)
    assert volume.shape == (PLANES, *SIZE, 1) and volume.min() == 0
    assert [volume[place][0] for place in POINTS] == pytest.approx(list(POINTS.values()), abs=0.1)
    assert np.allclose(lensnet.reconstruct(1000 * points, psf=psfs, volume=True), 1000 * volume, atol=30)
    assert np.allclose(lensnet.reconstruct(points, psf=psfs, linear=True), volume.sum(0), atol=1e-5)


def test_a_volume_and_its_depth_map_keep_the_pictures_box(files, monkeypatch):
    boxed = {"psf": "psfs", "crop_box": (10, 12, 28, 40), "white_balance": True, "volume": True}
    volume = lensnet.reconstruct("capture.npy", depth_map="depth.npy", **boxed)
    assert volume.shape == (PLANES, 28, 40, 1) and brightest(volume, 1) == {(4, 10, 33)}
    assert np.load("depth.npy")[10, 33, 0] == pytest.approx(4, abs=0.2)
    monkeypatch.setattr("lensnet.models.volumes.VALUE_LIMIT", 0)
    with pytest.warns(LensnetWarning, match="pixels that were solved"):
        binned = lensnet.reconstruct("capture.npy", binning=2, **boxed)
    assert binned.shape == (PLANES, 14, 20, 1) and brightest(binned.sum(0, keepdims=True), 1) == {(0, 5, 16)}


def test_a_stack_is_described_and_not_exported(files, psfs):
    np.save("stack.npy", psfs)
    for path in ("psfs", "stack.npy"):
        assert lensnet.info(path).items() >= {"kind": "stack", "planes": PLANES, "shape": (*SIZE, 1)}.items()
        with pytest.raises(ImageError, match="PSF of one depth"):
            lensnet.export(path, "a.onnx")


def test_the_folder_around_a_stack_is_refused(files):
    with pytest.raises(ImageError, match=r"holds only capture\.npy"):
        lensnet.open_model(psf=files)


def test_the_module_gives_the_models_picture(psfs, points):
    model = lensnet.open_model(psf=psfs)
    with torch.no_grad():
        assert np.allclose(model.module(torch.from_numpy(points)[None, None])[0, 0], model(points)[..., 0], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("gd", "nesterov", "fista", "apgd")]
    + [{"method": "admm", "prior": "sparse"}, {"prior": "tv"}, {"prior": "non-negative"}],
)
def test_every_solver_runs_on_a_stack(psfs, points, options):
    volume = lensnet.reconstruct(points, psf=psfs, volume=True, iterations=80, **options)[..., 0]
    for plane, row, column in POINTS:
        assert volume[:, row, column].argmax() == plane and volume[plane].max() == volume[plane, row, column]


def test_two_surfaces_are_both_sharp_and_told_apart(psfs, tmp_path):
    volume = np.zeros((PLANES, *SIZE))
    volume[0, 14:34, 16:28] = volume[4, 14:34, 36:48] = np.arange(12) // 3 % 2 + 0.2
    capture, scene = capture_of(volume, psfs)[..., None] * [1, 0.5, 0.2], volume.sum(0)[..., None] * [1, 0.5, 0.2]
    errors = [
        np.abs(lensnet.reconstruct(capture, psf=psf, linear=True, **options) - scene).mean()
        for psf, options in ((psfs, {"depth_map": tmp_path / "depth.npy"}), (psfs[2], {}))
    ]
    assert errors[0] < errors[1] / 3
    depths = np.load(tmp_path / "depth.npy")[14:34, :, 0]
    assert depths[:, 16:28].max() < 0.5 and depths[:, 36:48].min() > 3.5


def test_total_variation_acts_along_depth():
    volume = torch.tensor([0.0, 1, 0]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    assert torch.equal(denoise(volume, 0.1, planes=3), volume)
    assert denoise(volume, 0.1, 3, depth_share=0.5)[0, :, 0, 0].tolist() == pytest.approx([0.05, 0.9, 0.05])


def test_planes_that_are_alike_share_their_transforms():
    torch.manual_seed(0)
    full = Convolution.of((torch.rand(12, 3) @ torch.randn(3, 256)).view(12, 1, 16, 16), (8, 8), (8, 8))
    few, volume = low_rank(full, plane_products(full)), torch.rand(2, 12 * 3, 8, 8)
    assert few.factors[1].planes == 3 and torch.allclose(few(volume), full(volume), atol=1e-3)


def test_a_psf_that_lies_aside_is_moved_back(psfs, points):
    stack = [psfs[2], np.roll(psfs[2], (2, -3), (0, 1)), psfs[2]]
    with pytest.warns(LensnetWarning, match="3 solved pixels off"):
        picture = lensnet.reconstruct(capture_of(np.pad([[[1.0]]], ((0, 0), (20, 27), (30, 33))), psfs[2:3]), psf=stack)
    assert picture[18, 33] > 0.9 and picture[20, 30] < 0.05


def write_pages(path, stack):
    for plane in stack:
        tifffile.imwrite(path, plane, append=True)


def write_hdf5(path, stack):
    with h5py.File(path, "w") as file:
        file["psfs"] = stack


@pytest.mark.parametrize(
    ("name", "write", "order", "axes"),
    [
        ("a.npy", np.save, "ZYX", ""),
        ("a.npy", np.save, "YXZ", ""),
        ("a.npy", np.save, "ZCYX", ""),
        ("a.npy", np.save, "XCZY", "XCZY"),
        ("a.npz", np.savez, "ZYXC", ""),
        ("a.h5", write_hdf5, "CZYX", ""),
        ("a.mat", lambda path, stack: scipy.io.savemat(path, {"psf": stack, "z": np.arange(5)}), "YXCZ", ""),
        ("a.tif", tifffile.imwrite, "ZYX", ""),
        ("a.tif", write_pages, "ZYXC", ""),
        (
            "a.tif",
            lambda path, stack: tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZCYX"}),
            "ZCYX",
            "",
        ),
    ],
)
def test_stacks_in_any_format_and_order(tmp_path, name, write, order, axes):
    stack = np.random.default_rng(0).integers(0, 256, (5, 20, 24, 3 if "C" in order else 1), np.uint8)
    write(tmp_path / name, np.einsum(f"ZYXC->{order}", stack))
    assert np.allclose(read_stack(tmp_path / name, Reader("none", axes=axes), ""), stack / 255)


def test_colour_is_never_taken_for_depth(psfs, points, tmp_path):
    for psf in (psfs[:3, ..., 0], psfs[:3, ..., 0].transpose(1, 2, 0)):
        with pytest.raises(LensnetError, match="--axes ZYX"):
            lensnet.reconstruct(points, psf=psf, volume=True)
    assert read_stack(psf.tolist(), Reader(), "").shape == (1, *SIZE, 3)
    tifffile.imwrite(pages := tmp_path / "pages.tif", psfs[:3, ..., 0], photometric="minisblack")
    with pytest.raises(ImageError, match="depths or colours"):
        read_stack(pages, Reader(), "")
    assert [len(read_stack(pages, Reader(axes=axes), "")) for axes in ("ZYX", "CYX")] == [3, 1]
    colour = np.dstack([points] * 3)  # the axes are the PSF's, and not this capture's
    assert lensnet.reconstruct(colour, psf=psf, axes="YXZ", volume=True, iterations=1).shape == (3, *SIZE, 3)
    np.save(tmp_path / "stack.npy", psfs)
    assert np.array_equal(read_stack(f"{tmp_path}/stack.npy:3", Reader(), ""), psfs[3:4])


@pytest.mark.parametrize(
    "names", ["z2 z10 z11", "psf-2 psf-10 psf-11", "z-10 z-2 z0 z2", "1.25mm 1.5mm 2mm", "psf_3cm psf_40cm | pawns_1"]
)
def test_a_folder_is_ordered_by_its_numbers(tmp_path, names):
    for name in names.replace("|", "").split():
        (tmp_path / f"{name}.png").touch()
    assert [path.stem for path in list_planes(tmp_path)] == names.partition("|")[0].split()


def test_what_is_written(files, run):
    run("reconstruct", "capture.npy", "--psf", "psfs", "--volume", "-o", "v.npy", "--save-model", "m.safetensors")
    assert brightest(volume := np.load("v.npy"), 4) == set(POINTS)
    model = "--model", "m.safetensors"
    run("reconstruct", "capture.npy", *model, "--volume", "--turn", 90, "-o", "v.tif", "--depth-map", "d.png")
    with tifffile.TiffFile("v.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["slices"]) == ("ZYX", PLANES)
        assert np.array_equal(file.asarray(), np.rot90(volume[..., 0], axes=(1, 2)))
    depths = np.rot90(read_image("d.png"), -1)[..., 0] * (PLANES - 1)
    assert [depths[place[1:]] for place in POINTS] == pytest.approx([place[0] for place in POINTS], abs=0.1)
    assert np.allclose(
        lensnet.load("m.safetensors").module(torch.from_numpy(np.load("capture.npy"))[None, None])[0, 0],
        lensnet.reconstruct("capture.npy", psf="psfs")[..., 0],
        atol=1e-3,
    )

    np.save("colour.npy", np.dstack([np.load("capture.npy")] * 3) * [1, 2, 3])
    run("reconstruct", "capture.npy", "colour.npy", *model, "--volume", "-o", "all", "--depth-map", "maps")
    with tifffile.TiffFile("all/colour.tiff") as file:
        assert file.series[0].axes == "ZCYX" and file.asarray()[4, :, 20, 45] == pytest.approx([3, 6, 9], rel=0.1)
    assert read_image("maps/colour.tiff")[20, 45] == pytest.approx(4, abs=0.1)


def test_planes_and_projections(psfs, points):
    def shown(**options):
        return lensnet.reconstruct(points, psf=psfs, **options)[..., 0]

    assert shown(plane=2)[30, 40] > 0.9 and shown(plane=2)[20, 45] < 0.02 and shown(plane=1).max() < 0.1
    assert shown(projection="top", linear=True)[[-1, 0], [45, 20]] == pytest.approx([3, 1], rel=0.1)
    assert shown(projection="side", linear=True)[[20, 15], [-1, 0]] == pytest.approx([3, 1], rel=0.1)


def test_rescaling_gives_a_stack_and_refocuses(tmp_path):
    """Pinholes 10 pixels from the axis, 2 before the sensor: their shadow is at 10 (1 + 2 / z)."""
    holes = np.random.default_rng(0).uniform(-10, 10, (40, 2))
    rows, columns = np.indices(SIZE)[..., None] - np.array([24, 32])[:, None, None, None]

    def shadow(distance):
        down, across = (np.vstack([holes, -holes]) * (1 + 2 / distance)).T
        return np.exp(-((rows - down) ** 2 + (columns - across) ** 2) / (1 + 2 / distance) ** 2).sum(2)

    known, capture = {"psf": shadow(10), "mask_distance": 2, "psf_distance": 10}, np.roll(shadow(4), 3, 1)
    volume = lensnet.reconstruct(
        capture, **known, near=2.5, far=10, planes=5, volume=True, depth_map=tmp_path / "d.npy"
    )
    assert brightest(volume, 1) == {(2, 24, 35)}
    assert np.load(tmp_path / "d.npy")[24, 35] == pytest.approx(4, rel=0.02)
    focused, blurred = (lensnet.reconstruct(capture, **known, focus=z, linear=True)[24, 35] for z in (4, 10))
    assert focused > 5 * blurred
    assert 6 <= len(lensnet.open_model(**known, near=2.5, far=10).module.stack) <= 12  # its rim moves 8 pixels


def test_simulated_volumes_come_back(files, run):
    run("simulate", "--psf", "psfs", "--beads", 6, "--count", 1, "--grey", "-o", "beads")
    truth = np.load("beads/volumes/0.npy")
    volume = lensnet.reconstruct("beads/lensless/0.png", psf="beads/psfs.tiff", volume=True)
    assert np.count_nonzero(truth) == 6 and np.abs(volume - truth).sum() < 0.1 * truth.sum()
    run("simulate", "beads/volumes", "--psf", "psfs", "--grey", "-o", "again")
    assert np.allclose(np.load("again/volumes/0.npy"), truth, rtol=1e-3)
    run("simulate", "--psf", "psfs/z9.npy", *(f"--{k}={v}" for k, v in DISTANCES.items()), "--count", 1, "-o", "drawn")
    lit = np.load("drawn/volumes/0.npy").any(3)
    assert lit.any((1, 2)).all() and lit.sum(0).max() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "v.png", "volume": True}, "PNG cannot hold a volume"),
        ({"output": "v.mp4", "depth_map": "d.npy"}, "video"),
        ({"output": "psfs/z1.npy", "overwrite": True}, "is an input"),
        ({"output": "p.npy", "depth_map": "p.npy"}, "Two outputs"),
        ({"psf": "psfs/z1.npy", "depth_map": "d.npy"}, "several depths"),
        ({"psf": ["psfs/z1.npy", np.ones((20, 20))]}, "mixes the shapes"),
        ({"psf": ["psfs/z1.npy", np.ones((*SIZE, 1))]}, "at plane 1, is blank"),
        ({"psf": np.ones((40, *SIZE))}, "ZYX for PSFs by depth"),
        ({"psf": np.ones((5, *SIZE)), "axes": "TYX"}, "frames in time"),
        ({"psf": np.broadcast_to(np.float32(1), (1025, 48, 64)), "axes": "ZYX"}, "limits are 1024 planes"),
        ({"plane": 5}, "from 0 to 4"),
        ({"method": "wiener"}, "one PSF"),
        ({"near": 1, "far": 2}, "--mask-distance"),
        ({"mask_distance": 2, "psf_distance": 100, "focus": 0.1}, "Check the units"),
        ({"mask_distance": 2, "psf_distance": 10, "focus": 20}, "Only one photographed PSF"),
    ],
)
def test_refusals(files, options, message):
    with pytest.raises(LensnetError, match=message):
        lensnet.reconstruct("capture.npy", **{"psf": "psfs"} | options)


def test_limits_and_commands_that_take_one_depth(files, monkeypatch):
    np.save("mine.npy", 1)
    with pytest.raises(OutputError, match="--overwrite"):
        lensnet.reconstruct("capture.npy", psf="psfs", depth_map="mine.npy")
    with pytest.raises(ImageError, match="one depth"):
        lensnet.train(None, psf="psfs", steps=1)
    with pytest.raises(ImageError, match="one depth"):
        lensnet.calibrate(["capture.npy"] * 6, psf="psfs")
    monkeypatch.setattr("lensnet.solvers.stack_deconvolver.MOST_VOXELS", 10_000)
    with pytest.raises(ImageError, match="larger --binning"):
        lensnet.reconstruct("capture.npy", psf="psfs")
    assert lensnet.reconstruct("capture.npy", psf="psfs", binning=2, volume=True).shape == (PLANES, *SIZE, 1)


def test_a_dark_capture_gives_an_empty_volume(psfs, tmp_path):
    for volume in (False, True):
        assert not lensnet.reconstruct(np.zeros(SIZE), psf=psfs, volume=volume, depth_map=tmp_path / "d.npy").any()


def test_the_real_tilted_target_is_a_ramp(shared, tmp_path):
    folder = shared / "data/cameras/depth-stack"
    picture = lensnet.reconstruct(
        folder / "capture.png", psf=folder / "psfs", iterations=15, depth_map=tmp_path / "d.npy"
    )
    rows, columns = np.nonzero(picture[..., 0] > 0.5)
    depths = np.load(tmp_path / "d.npy")[rows, columns, 0]
    assert np.corrcoef(columns, depths)[0, 1] < -0.97 and np.ptp(depths) > 25


def test_real_pawns_are_near_and_their_toy_is_far(shared):
    folder = shared / "data/cameras/shutter-series"
    near, far = lensnet.reconstruct(folder / "pawns_15000us.tiff", psf=folder, binning=8, volume=True)
    pawn, face = np.s_[780:860, 800:850, 0], np.s_[480:540, 920:1020, 2]
    assert near[pawn].mean() > 4 * far[pawn].mean() and far[face].mean() > 2 * near[face].mean()
