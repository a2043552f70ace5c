import cv2
import numpy as np
import pytest
import tifffile

from lensnet.data.pairs import Pairs
from lensnet.errors import ImageError, OutputError, PairsError
from lensnet.io.files import write_atomically
from lensnet.io.images import list_images, read_image, write_image

RANDOM = np.random.default_rng(0).integers(0, 65536, (5, 7, 3), dtype=np.uint16)


def test_16_bit_colour_from_another_writer_stays_whole_and_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "é [1].TIF", RANDOM, photometric="rgb")
    assert np.array_equal(np.rint(read_image(tmp_path / "é [1].TIF") * 65535), RANDOM)


@pytest.mark.parametrize(("name", "step"), [("a.png", 1 / 255), ("a.tiff", 1 / 65535), ("a.npy", 0)])
@pytest.mark.parametrize("channels", [1, 3])
def test_round_trip(tmp_path, name, step, channels):
    image = (RANDOM[..., :channels] / 65535).astype(np.float32)
    write_image(tmp_path / name, image)
    assert read_image(tmp_path / name) == pytest.approx(image, abs=step / 2 + 1e-7)


def test_alpha_is_dropped(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((2, 2, 4), (255, 0, 51, 255), np.uint8))
    assert read_image(tmp_path / "a.png")[0, 0] == pytest.approx([0.2, 0, 1])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.full((4, 4), np.nan), "NaN"),
        (np.zeros((4, 4, 7)), "shape"),
        (np.zeros((4, 4), np.int64), "full scale"),
        (np.array([{}]), "not an image"),
    ],
)
def test_unusable_arrays_are_refused_by_name(tmp_path, array, cause):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(ImageError, match=rf"bad\.npy.*{cause}"):
        read_image(tmp_path / "bad.npy")


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.npy"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_files_cut_short_are_refused(tmp_path, name, kept):
    write_image(tmp_path / name, (RANDOM / 65535).astype(np.float32))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(ImageError, match="damaged"):
        read_image(tmp_path / name)


def test_folders_list_in_number_order_without_clutter(tmp_path):
    for name in ("im10.png", "im2.PNG", "._im2.png", "Thumbs.db", "1.png"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == ["1.png", "im2.PNG", "im10.png"]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OutputError, match="No space"):
        write_atomically(tmp_path / "model", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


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
        Pairs.open(tmp_path)
