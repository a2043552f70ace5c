"""Small copies of the published layouts. Each must give upright RGB pairs under its official split."""

import time
import zlib

import cv2
import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch

from lensnet.api.info import info
from lensnet.data import npz
from lensnet.data.layouts import open_data_set, open_pairs
from lensnet.data.pairs import digest
from lensnet.errors import ImageError, LensnetWarning, PairsError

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
    cv2.imwrite(str(tmp_path / "psf.png"), IMAGES[0, 0])  # a preview, to be passed over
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
    scene = pairs.items[0].scene.read()
    assert scene.shape == (320, 320, 3) and scene[94:231, 94:231].sum() == scene.sum() == 3 * 137**2
    assert pairs.region == ((96, 96, 128, 128), (320, 320))


PACKED = dict(zip(("blur", "gt"), np.ascontiguousarray(np.moveaxis(IMAGES[..., ::-1], 4, 2)), strict=True))


def test_mwdns_as_hdf5(tmp_path):
    with h5py.File(tmp_path / "mwdns.h5", "w") as file:
        file.update(PACKED)
    for source in (tmp_path, tmp_path / "mwdns.h5"):
        assert_holds(open_data_set(source), "test", [0, 1])
        assert_holds(open_data_set(source), "train", range(4, 20))
    assert open_pairs(tmp_path).region is None  # frames of another size are another camera's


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


def write_parquet(folder, captures, scenes, **others):
    (folder / "data").mkdir(parents=True)
    columns = {
        name: [{"bytes": encoded(cell), "path": ""} if isinstance(cell, np.ndarray) else cell for cell in cells]
        for name, cells in ({"lensless": captures, "lensed": scenes} | others).items()
    }
    parts = {"train-00000-of-00002": (3, 7), "train-00001-of-00002": (10,), "test-00000-of-00001": (0, 3)}
    for name, part in parts.items():
        table = pyarrow.table(columns).slice(*part)
        pyarrow.parquet.write_table(table, folder / f"data/{name}.parquet", row_group_size=4)
    return folder


def test_parquet_from_a_folder_and_by_name(tmp_path, monkeypatch):
    folder = write_parquet(tmp_path / "DiffuserCam-Lensless", *IMAGES[:, :, ::-1])
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **options: str(folder))
    for source in (folder, "bezzam/DiffuserCam-Lensless-Mirflickr-Dataset"):
        assert_holds(open_data_set(source), "test", range(3))
        assert_holds(open_data_set(source), "train", range(3, 20))
        assert info(source)["splits"] == {"train": 17, "validation": 0, "test": 3}
    assert [pair.name for pair in open_pairs(folder).items] == [f"train-{row}" for row in range(17)]
    assert open_pairs("hf:someone/Another-DiffuserCam").region is None
    (folder / "data/train-00001-of-00002.parquet").unlink()
    with pytest.warns(LensnetWarning, match="1 of the 2 train files"):
        open_pairs(folder)


@pytest.mark.parametrize(
    ("name", "box", "step"),
    [
        ("my-TapeCam", (45, 95, 250, 333), 1),
        ("DigiCam", (80, 100, 200, 266), -1),
        ("TapeCam-Mirflickr-Ambient", (85, 185, 178, 178), 1),
        ("datasets--Lensless--MultiLens-Mirflickr-Ambient-100/snapshots/1a", (118, 220, 123, 123), 1),
        ("DigiCam-CelebA-26K", (0, 0, 50, 60), -1),
        ("DigiCam-CelebA-copy", (0, 0, 50, 60), 1),
    ],
)
def test_displayed_photographs_are_put_in_their_box(tmp_path, name, box, step):
    capture = np.zeros((380, 507, 3), np.uint8)
    capture[0, 0] = 255
    folder = write_parquet(tmp_path / name, [capture] * 11, np.full((11, 50, 60, 3), 255, np.uint8))
    read, scene = open_pairs(folder).items[0].read()
    top, left, height, width = box
    assert np.array_equal(read[::step, ::step], capture / 255)
    assert scene[top : top + height, left : left + width].sum() == scene.sum() == 3 * height * width


def test_ambient_light_is_subtracted_and_rules_out_plain_tapecams_box(tmp_path):
    pairs = open_pairs(write_parquet(tmp_path / "TapeCam", *IMAGES, ambient=IMAGES[1]))
    assert np.allclose(pairs.items[0].read(), [(IMAGES[0, 3] / 255 - IMAGES[1, 3] / 255).clip(0), IMAGES[1, 3] / 255])


def test_the_truest_psf_is_taken(tmp_path):
    folder = write_parquet(tmp_path, *IMAGES)
    for name in ("psf_simulated.png", "psf_simulated_waveprop.png", "psf_measured.png", "psf.png", "psf.tiff"):
        for file in (name, name.replace(".", "_viewable8bit.")):
            (folder / file).touch()
        assert open_pairs(folder).psf.label == str(folder / name)


def test_a_mixture_of_masks_is_described_but_opened_a_mask_at_a_time(tmp_path, monkeypatch):
    folder = write_parquet(tmp_path, *IMAGES, mask_label=[0] * 3 + [1, 2] * 8 + [1])
    (folder / "psf.png").touch()
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **options: {"bezzam/Set": folder}[name])
    for source in (folder, "bezzam/Set"):
        assert info(source)["masks"] == [0, 1, 2] and info(f"{source}:2")["pairs"] == 8
        with pytest.raises(PairsError, match=r"mixes the masks 0, 1, 2.*:0\.$"):
            open_pairs(source)
        with pytest.raises(PairsError, match=r"no mask 7\. Choose from 0, 1, 2"):
            open_pairs(f"{source}:7")
        assert_holds(open_data_set(f"{source}:2"), "test", [4])
        assert_holds(open_data_set(f"{source}:2"), "train", range(6, 20, 2))
        assert open_pairs(f"{source}:2").psf is None


def test_a_damaged_pair_spares_the_others(tmp_path):
    captures, scenes = ([{"bytes": b"cut", "path": ""}] * 4 + list(side[4:]) for side in IMAGES.astype(np.uint16) * 257)
    pairs = open_pairs(write_parquet(tmp_path / "TapeCam", captures, scenes))
    assert pairs.items[1].scene.read().shape == (18, 24, 3)
    with pytest.raises(ImageError, match="lensed/0 is damaged"):
        pairs.items[0].scene.read()
    assert pairs.signature().startswith("17 ")


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        list,
        lambda images: (list(images[0]), list(images[1])),
        lambda images: tuple(torch.tensor(images / 255, requires_grad=True).movedim(4, 2)),
        lambda images: list(zip(*images, strict=True)),
        lambda images: torch.utils.data.TensorDataset(*torch.tensor(images)),
    ],
)
def test_pairs_in_memory(form):
    assert_holds(open_data_set(form(IMAGES)), "train", range(20))


def test_two_pairs_and_grey_stacks_in_memory():
    assert_holds(open_data_set(tuple(IMAGES[:, :2])), "train", range(2))
    assert_holds(open_data_set(list(zip(*IMAGES[:, :2], strict=True))), "train", range(2))
    assert open_pairs(tuple(torch.rand(2, 9, 18, 24).bfloat16())).items[8].scene.read().shape == (18, 24, 1)


def test_a_dataset_may_be_random_unsafe_on_threads_and_damaged():
    class Noise:
        buffer, calls = np.zeros((8, 8, 3)), 0

        def __len__(self):
            return 20

        def __getitem__(self, index):
            self.calls += 1
            self.buffer[0], self.buffer[1] = 1 / index, 1 / self.calls
            time.sleep(0.002)
            return self.buffer, self.buffer

    pairs = open_pairs(noise := Noise())
    assert noise.calls == 1
    for index, (capture, scene) in enumerate(pairs.having(pairs.items[1:]).read(), 1):
        assert np.array_equal(capture, scene) and capture[0, 0, 0] == np.float32(1 / index)
    with pytest.raises(ImageError, match=r"captures\[0\] .*ZeroDivisionError"):
        pairs.items[0].read()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (tuple(IMAGES[:, 0]), "may be one image"),
        ((IMAGES[0], IMAGES[1, 1:]), "20 captures and 19 scenes"),
        (tuple(zip(*IMAGES[:, :2], strict=True)), "may be two pairs"),
        (IMAGES[0], "not two images"),
        ([("a.png", "b.png")], "not two images"),
        ([tuple(IMAGES[0, :3])] * 2, "not two images"),
        ((list(zip(*IMAGES[..., 0], strict=True)),) * 2, "not two images"),
        (zip(*IMAGES, strict=True), "zip cannot be read"),
        ({"lensless": IMAGES[0]}, "dict cannot be read"),
        ([], "empty"),
    ],
)
def test_wrong_forms_in_memory_are_named(source, cause):
    with pytest.raises(PairsError, match=cause):
        open_pairs(source)


def test_sets_are_told_apart_by_content(tmp_path):
    stored, changed = open_pairs(write_parquet(tmp_path, *IMAGES)), IMAGES[:, 3:].copy()
    assert stored.signature() == open_pairs(tuple(changed.astype(np.uint16) * 257)).signature()
    changed[1, 1, 0, 0, 0] ^= 1
    other = open_pairs(tuple(changed))
    assert stored.signature() != other.signature() and stored.signature(4) == other.signature(4)
    assert other.spread(2).names_signature == f"2 (names {zlib.crc32(str(['0', '8']).encode()):08x})"
    assert 0 <= digest(np.zeros((4, 6, 1), np.float32)) != digest(np.zeros((6, 4, 1), np.float32)) < 2**63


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
