"""One picture, however it was saved."""

import subprocess
import sys
import zipfile

import cv2
import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.io
import tifffile

from lensnet.errors import ImageError, OutputError, SettingsError
from lensnet.io.files import write_atomically
from lensnet.io.reading import Reader, list_images, read_image
from lensnet.io.writing import write_image


def random_pixels(seed, channels, dtype):
    random = np.random.default_rng(seed)
    values = random.random((*random.integers(5, 40, 2), channels))
    return values.astype(dtype) if dtype == np.float32 else (values * np.iinfo(dtype).max).astype(dtype)


def opencv(path, pixels):
    path.write_bytes(cv2.imencode(path.suffix, pixels[..., ::-1])[1])


def tiff(**options):
    def write(path, pixels):
        colour = pixels.shape[2] == 3
        pixels = np.moveaxis(pixels, 2, 0) if colour and "planarconfig" in options else pixels.squeeze()
        tifffile.imwrite(path, pixels, photometric="rgb" if colour else "minisblack", **options)

    return write


def hdf5(path, pixels):
    with h5py.File(path, "w") as file:
        file["scan/frame"], file["scan/exposure"] = pixels, 0.1


def matlab_7_3(path, pixels):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["frame"] = pixels.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def npy(arrange):
    def write(path, pixels):
        with path.open("wb") as file:
            np.save(file, arrange(pixels))

    return write


ALL = (np.uint8, np.uint16, np.float32)
WRITERS = {
    "plain.png": (opencv, ALL[:2]),
    "plain.bmp": (opencv, ALL[:1]),
    "plain.pnm": (opencv, ALL[:2]),
    "é 写真 [1].v2.TIF": (tiff(), ALL),
    "lzw.tiff": (tiff(compression="lzw"), ALL),
    "planar.tiff": (tiff(planarconfig="separate"), ALL),
    "big-endian.tiff": (tiff(byteorder=">"), ALL),
    "turned.tiff": (tiff(extratags=[(274, "H", 1, 6)]), ALL),
    "plain.npy": (npy(np.asarray), ALL),
    "first.npy": (npy(lambda pixels: np.moveaxis(pixels, 2, 0)[None]), ALL),
    "fortran.NPY": (npy(lambda pixels: np.asfortranarray(pixels.astype(pixels.dtype.newbyteorder(">")))), ALL),
    "notes.npz": (lambda path, pixels: np.savez_compressed(path, frame=pixels, gain=2, name="x"), ALL),
    "five.mat": (lambda path, pixels: scipy.io.savemat(path, {"frame": pixels, "gain": 2, "name": "x"}), ALL),
    "seven.mat": (matlab_7_3, ALL),
    "scan.h5": (hdf5, ALL),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_gives_the_same_image_and_refuses_half_of_it(tmp_path, name):
    write, types = WRITERS[name]
    for seed in range(12):
        pixels = random_pixels(seed, (1, 3)[seed % 2], types[seed // 2 % len(types)])
        write(tmp_path / name, pixels)
        scale = 1 if pixels.dtype == np.float32 else np.iinfo(pixels.dtype).max
        assert np.array_equal(Reader()(tmp_path / name), pixels / np.float32(scale))
    content = (tmp_path / name).read_bytes()
    for kept, cause in ((len(content) // 2, "cut short"), (0, "is empty")):
        (tmp_path / name).write_bytes(content[:kept])
        with pytest.raises(ImageError, match=cause) as refusal:
            read_image(tmp_path / name)
        assert name in str(refusal.value)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "1"])
def test_alpha_and_palettes(tmp_path, mode, suffix):
    image = PIL.Image.fromarray(random_pixels(0, 3, np.uint8)).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    expected = np.atleast_3d(image.convert("L" if mode in ("LA", "1") else "RGB")) / 255
    found = read_image(tmp_path / f"a.{suffix}")
    assert found.shape == expected.shape and np.allclose(found, expected, atol=1e-4)


def test_a_jpegs_orientation_tag_turns_nothing(tmp_path):
    tags = PIL.Image.Exif()
    tags[274] = 6
    PIL.Image.new("RGB", (30, 20), "red").save(tmp_path / "a.JPG", exif=tags)
    assert read_image(tmp_path / "a.JPG") == pytest.approx(np.broadcast_to([1, 0, 0], (20, 30, 3)), abs=0.02)


@pytest.mark.parametrize(("name", "step"), [("a.png", 1 / 255), ("a.tiff", 1 / 65535), ("a.npy", 0)])
@pytest.mark.parametrize("channels", [1, 3])
def test_round_trip(tmp_path, name, step, channels):
    write_image(tmp_path / name, image := random_pixels(0, channels, np.float32))
    assert read_image(tmp_path / name) == pytest.approx(image, abs=step / 2 + 1e-7)


def test_several_arrays_are_listed_and_can_be_chosen(tmp_path):
    stack = np.random.default_rng(0).random((6, 8, 9), np.float32)
    np.savez(tmp_path / "a.npz", psf=stack[0], frames=stack)
    tifffile.imwrite(tmp_path / "a.tiff", stack)
    with pytest.raises(ImageError, match=r"psf \(8x9\), frames \(6x8x9\).*--key"):
        read_image(tmp_path / "a.npz")
    with pytest.raises(ImageError, match=r"0 \(8x9\), 1 "):
        read_image(tmp_path / "a.tiff")
    assert np.array_equal(read_image(tmp_path / "a.npz:psf")[..., 0], stack[0])
    assert np.array_equal(Reader(key="frames/2")(tmp_path / "a.npz")[..., 0], stack[2])
    assert np.array_equal(Reader(key="4")(tmp_path / "a.tiff")[..., 0], stack[4])


def mosaic_of(colour, pattern):
    cell = np.array([colour["RGB".index(letter)] for letter in pattern]).reshape(2, 2)
    return np.tile(256 + cell * (4095 - 256), (16, 20)).round().astype(np.uint16)


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
def test_bayer_mosaics_plain_and_in_dng(tmp_path, pattern):
    mosaic, expected = mosaic_of((0.2, 0.7, 0.4), pattern), np.broadcast_to((0.2, 0.7, 0.4), (32, 40, 3))
    with pytest.raises(ImageError, match=f"--bayer .*{pattern}"):
        Reader()(mosaic)
    assert Reader(pattern, 256, 4095)(mosaic) == pytest.approx(expected, abs=1e-3)

    pytest.importorskip("rawpy")
    colours = ["RGB".index(letter) for letter in pattern]
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (33421, "H", 2, (2, 2)), (33422, "B", 4, colours), (274, "H", 1, 3)]
    tags += [(50714, "H", 1, 256), (50717, "H", 1, 4095)]
    tifffile.imwrite(tmp_path / "a.dng", mosaic, photometric="cfa", extratags=tags)
    assert Reader()(tmp_path / "a.dng") == pytest.approx(expected, abs=1e-3)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.dng").write_bytes(b"x")
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(SettingsError, match=r"lensnet\[raw\]"):
        read_image(tmp_path / "a.dng")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.full((8, 8), np.nan), "NaN"),
        (np.zeros((8, 8, 7)), "shape"),
        (np.zeros((8, 8), complex), "real numbers"),
        (np.full((8, 8), {}), "damaged"),  # a pickle
    ],
)
def test_unusable_arrays_are_refused_by_name(tmp_path, array, cause):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(ImageError, match=rf"bad\.npy.*{cause}"):
        read_image(tmp_path / "bad.npy")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_huge_images_are_refused_before_their_memory_is_taken(tmp_path):
    PIL.Image.new("1", (12_000, 12_000)).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tiff", shape=(30_000, 30_000), dtype=np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("frame", (10**5, 10**5), np.float32, chunks=True)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("frame.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"shape": (10**5, 10**5), "fortran_order": False, "descr": "<f4"})
    program = """
import resource, sys, h5py, tifffile, PIL.Image
from lensnet.io.reading import read_image
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 10**8, used + 10**8))
for path in sys.argv[1:]:
    try:
        read_image(path)
    except Exception as error:
        print(error)
"""
    result = subprocess.run([sys.executable, "-c", program, *tmp_path.iterdir()], capture_output=True, text=True)
    assert result.stdout.count("over the limit of 80 megapixels") == 4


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
