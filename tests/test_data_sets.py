"""Small copies of the published layouts. Each must give upright RGB pairs under its official split."""

import cv2
import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from lensnet.data import npz
from lensnet.data.layouts import open_data_set, open_pairs
from lensnet.errors import LensnetWarning, PairsError

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 20, 18, 24, 3), dtype=np.uint8)  # captures, scenes


def encoded(image):
    return cv2.imencode(".png", image[..., ::-1])[1].tobytes()


def assert_holds(data_set, split, numbers):
    pairs = data_set.pairs(split)
    assert len(pairs) == len(numbers)
    for number, images in zip(numbers, pairs.read(), strict=True):
        assert np.allclose(images, IMAGES[:, number] / 255, atol=1e-6)


@pytest.fixture
def diffusercam(tmp_path):
    for side, name in enumerate(("diffuser_images", "ground_truth_lensed")):
        (tmp_path / "set" / name).mkdir(parents=True)
        for place, number in enumerate((2, 1000, 1001, 20000)):
            np.save(tmp_path / "set" / name / f"im{number}.npy", IMAGES[side, place, ::-1, :, ::-1] / np.float32(255))
    cv2.imwrite(str(tmp_path / "psf.tiff"), np.arange(72, dtype=np.uint16)[:, None].repeat(96, 1))
    return tmp_path / "set"


def test_diffusercam(diffusercam):
    data_set = open_data_set(diffusercam)
    assert_holds(data_set, "test", [0, 1])
    assert_holds(data_set, "train", [2, 3])
    psf = data_set.pairs("train").psf.read()
    assert psf[0].min() > 0 == psf[-1].max()  # upright, and less its offset


@pytest.mark.parametrize(
    "content",
    [
        b"im2.jpg.tiff\nim1001.jpg.tiff",
        b'\xef\xbb\xbf"im2.jpg.tiff",\r\n"im1001.jpg.tiff",\r\n\r\n',
        b"IM2.jpg.tiff;\rim1001.jpg.tiff;",
    ],
)
def test_split_files_as_editors_and_spreadsheets_save_them(diffusercam, content):
    (diffusercam / "dataset_test.csv").write_bytes(content)
    assert_holds(open_data_set(diffusercam), "test", [0, 2])
    assert_holds(open_data_set(diffusercam), "train", [1, 3])


def test_splits_that_overlap_or_are_incomplete_are_named(diffusercam):
    (diffusercam / "dataset_test.csv").write_text("im2.jpg.tiff\nim3.jpg.tiff")
    (diffusercam / "dataset_train.csv").write_text("im2.jpg.tiff")
    with pytest.warns(LensnetWarning, match="1 of the 2"), pytest.raises(PairsError, match="im2 are in both"):
        open_data_set(diffusercam)


def test_the_published_pair_is_the_upright_one(shared):
    ((capture, scene),) = open_data_set(shared / "data/diffusercam-as-published").pairs("test").read()
    assert scene[:50].mean() < 0.1 * scene[60:, 62:442].mean()
    stored = cv2.imread(str(shared / "data/diffusercam-as-published/diffuser_images/im10.jpg.tiff"), -1)
    assert np.abs(capture - stored[::-1, :, ::-1] / 4095).mean() < 0.01


def test_mwdns_as_folders(tmp_path):
    for name, image in (("blur", np.ones((320, 320, 3), np.uint8)), ("gt", np.full((137, 137, 3), 255, np.uint8))):
        (tmp_path / name).mkdir()
        for number in (0, 2499, 2500, 4999, 5000):
            (tmp_path / name / f"{number}.png").write_bytes(encoded(image))
    pairs = open_pairs(tmp_path)
    assert [pair.name for pair in (*pairs.items, *pairs.validation)] == ["5000", "2500", "4999"]
    scene = pairs.items[0].read_scene()
    assert scene.shape == (320, 320, 3) and scene[94:231, 94:231].sum() == scene.sum() == 3 * 137**2


PACKED = dict(zip(("blur", "gt"), np.ascontiguousarray(np.moveaxis(IMAGES[..., ::-1], 4, 2)), strict=True))


def test_mwdns_as_hdf5(tmp_path):
    with h5py.File(tmp_path / "mwdns.h5", "w") as file:
        file.update(PACKED)
    for source in (tmp_path, tmp_path / "mwdns.h5"):
        assert_holds(open_data_set(source), "test", [0, 1])
        assert_holds(open_data_set(source), "train", range(4, 20))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_mwdns_as_npz_in_any_order(tmp_path, save, monkeypatch):
    monkeypatch.setattr(npz, "_MOST_BOOKMARKS", 8)
    for split, part in (("train", slice(3, None)), ("test", slice(3))):
        save(tmp_path / f"MWDNs_{split}.npz", **{key: array[part] for key, array in PACKED.items()})
    assert_holds(open_data_set(tmp_path), "test", range(3))
    shuffled = open_pairs(tmp_path / "MWDNs_train.npz").shuffled(np.random.default_rng(0))
    numbers = [3 + int(pair.name.removeprefix("train-")) for pair in shuffled]
    assert numbers != sorted(numbers) == list(range(3, 20))
    assert np.allclose([pair.read() for pair in shuffled], IMAGES.swapaxes(0, 1)[numbers] / 255, atol=1e-6)


def write_parquet(folder, captures, scenes):
    (folder / "data").mkdir(parents=True)
    for name, part in (("train-00000", slice(3, 10)), ("train-00001", slice(10, None)), ("test-00000", slice(3))):
        columns = [[{"bytes": encoded(image), "path": ""} for image in side[part]] for side in (captures, scenes)]
        table = pyarrow.table(columns, names=["lensless", "lensed"])
        pyarrow.parquet.write_table(table, folder / f"data/{name}.parquet", row_group_size=4)
    return folder


def test_parquet_from_a_folder_and_by_name(tmp_path, monkeypatch):
    folder = write_parquet(tmp_path / "DiffuserCam-Lensless", *IMAGES[:, :, ::-1])
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **options: str(folder))
    for source in (folder, "bezzam/DiffuserCam-Lensless-Mirflickr-Dataset"):
        assert_holds(open_data_set(source), "test", range(3))
        assert_holds(open_data_set(source), "train", range(3, 20))


@pytest.mark.parametrize(
    ("name", "box", "step"), [("TapeCam", (45, 95, 250, 333), 1), ("DigiCam", (80, 100, 200, 266), -1)]
)
def test_displayed_photographs_are_put_in_their_box(tmp_path, name, box, step):
    capture = np.zeros((380, 507, 3), np.uint8)
    capture[0, 0] = 255
    folder = write_parquet(tmp_path / name, [capture] * 11, np.full((11, 50, 60, 3), 255, np.uint8))
    read, scene = open_pairs(folder).items[0].read()
    top, left, height, width = box
    assert np.array_equal(read[::step, ::step], capture / 255)
    assert scene[top : top + height, left : left + width].sum() == scene.sum() == 3 * height * width


@pytest.mark.parametrize(
    ("captures", "scenes", "cause"),
    [
        ("a.png b.png", "a.png", "lensless/b.png"),
        ("a.png a.tif", "a.png", "share a name"),
        ("0.png 1.png 2.png", "1.png 2.png 3.png", r"off by \+1"),
        ("a.png", "", "holds no images"),
    ],
)
def test_incomplete_pairs_are_named(tmp_path, captures, scenes, cause):
    for part, names in (("lensless", captures), ("lensed", scenes)):
        (tmp_path / part).mkdir()
        for name in names.split():
            (tmp_path / part / name).touch()
    with pytest.raises(PairsError, match=cause):
        open_pairs(tmp_path)
