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
from matplotlib import cbook

from lensnet.errors import ImageError, SettingsError
from lensnet.io.exif import exposure_tag
from lensnet.io.mosaic import PATTERNS, possible_patterns
from lensnet.io.reading import Reader, list_images, read_image
from lensnet.io.video import Video, write_video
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
    with pytest.raises(ImageError, match=r"\(6, 8, 9\).*--key"):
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
    assert Reader()((tmp_path / "a.dng").rename(tmp_path / "a.tiff")) == pytest.approx(expected, abs=1e-3)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.dng", shape=(8, 8), dtype=np.uint16, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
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


def numbers(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def matlab_5(path, pixels):
    scipy.io.savemat(path, {"frame": pixels})


ARRAYS = {"a.npy": np.save, "a.npz": np.savez, "a.h5": hdf5, "a.mat": matlab_5, "b.mat": matlab_7_3}


@pytest.mark.parametrize("name", ["", *ARRAYS])
@pytest.mark.parametrize("bands", [2, 4, 7])
def test_no_band_is_lost_and_no_stack_is_taken_for_bands(tmp_path, name, bands):
    def read(pixels, **options):
        if name:
            ARRAYS[name](tmp_path / name, pixels)
        return Reader(**options)(tmp_path / name if name else pixels)

    image = numbers(40, 48, bands)
    planes, matlab = np.moveaxis(image, 2, 0), name.endswith("mat")
    assert np.array_equal(read(image, axes="YXC"), image)
    assert np.array_equal(read(planes, axes="cyx"), image)
    assert np.array_equal(read(image.T, axes="CXY"), image)
    assert np.array_equal(read(image if matlab else planes, key="1"), image[..., 1:2])
    assert np.array_equal(read(image, axes="YXT", key="1"), image[..., 1:2])
    assert np.array_equal(read(np.stack([0 * planes, planes]), axes="TCYX", key="1"), image)
    unclear = [(planes, {}), (planes, {"axes": "ZYX"}), (image, {"axes": "YX"})]
    if bands > 4 or matlab:
        unclear += [(image, {}), (planes if matlab else image, {"key": "1"})]
    else:
        assert np.array_equal(read(image), image)
    for pixels, options in unclear:
        with pytest.raises(ImageError, match=r"--axes.*--key"):
            read(pixels, **options)


@pytest.mark.parametrize("write", [matlab_5, matlab_7_3])
def test_matlab_keeps_colour_frames_last(tmp_path, write):
    write(tmp_path / "a.mat", stack := numbers(40, 48, 3, 5))
    assert np.array_equal(read_image(tmp_path / "a.mat:frame/2"), stack[..., 2])
    with pytest.raises(ImageError, match="has 5 frames"):
        read_image(tmp_path / "a.mat:frame/5")


def test_a_stack_of_one_keeps_its_colours(tmp_path):
    np.save(tmp_path / "a.npy", stack := numbers(1, 3, 8, 9))
    assert np.array_equal(read_image(tmp_path / "a.npy:0"), np.moveaxis(stack[0], 0, -1))


def test_a_stacks_options_leave_its_psf_alone(tmp_path):
    psf = random_pixels(0, 3, np.uint8)
    for name, write in (
        ("a.png", opencv),
        ("a.tiff", tiff()),
        ("a.npy", npy(lambda pixels: pixels.transpose(2, 0, 1))),
    ):
        write(tmp_path / name, psf)
        assert np.array_equal(Reader(key="2", axes="TCYX")(tmp_path / name), psf / np.float32(255))
    with pytest.raises(SettingsError, match="--axes"):
        Reader(axes="HWC")


@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"imagej": True, "truncate": True, "byteorder": ">"}, {"ome": True, "compression": "zlib"}],
)
@pytest.mark.parametrize("axes", ["TCYX", "TZCYX", "ZYX", "CYX"])
def test_hyperstacks_give_whole_frames(tmp_path, options, axes):
    stack = numbers(*({"T": 3, "Z": 3, "C": 2, "Y": 8, "X": 9}[letter] for letter in axes))
    tifffile.imwrite(path := tmp_path / "a.tif", stack, photometric="minisblack", metadata={"axes": axes}, **options)
    frames = np.moveaxis(stack.reshape(-1, 2 if "T" in axes else 1, 8, 9), 1, -1)
    for number, frame in enumerate(frames):
        assert np.array_equal(read_image(f"{path}:{number}"), frame)
    if axes == "CYX":
        assert np.array_equal(read_image(path), np.moveaxis(stack, 0, -1))
    else:
        with pytest.raises(ImageError, match="--key"):
            read_image(path)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(ImageError, match="cut short"):
        read_image(path)


def test_only_declared_alpha_leaves_a_tiff(tmp_path):
    image, path = numbers(8, 9, 5), tmp_path / "a.tif"
    tifffile.imwrite(path, image, photometric="rgb", extrasamples=["unassalpha", "unspecified"])
    assert np.array_equal(read_image(path), image[..., [0, 1, 2, 4]])
    tifffile.imwrite(path, stack := numbers(4, 8, 9), photometric="rgb", planarconfig="separate")  # long its default
    assert np.array_equal(read_image(path, "3")[..., 0], stack[3])


@pytest.mark.parametrize(("mode", "name"), [("YCbCr", "YCBCR"), ("LAB", "CIELAB"), ("CMYK", "CMYK")])
def test_other_colour_spaces_are_refused_by_name(tmp_path, mode, name):
    PIL.Image.new(mode, (9, 8)).save(tmp_path / "a.tif")
    with pytest.raises(ImageError, match=rf"a\.tif is in {name}"):
        read_image(tmp_path / "a.tif")


def test_jpeg_in_a_tiff_is_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", image := np.full((16, 16, 3), (200, 40, 90), np.uint8), compression="jpeg")
    assert read_image(tmp_path / "a.tif") == pytest.approx(image / 255, abs=0.02)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("suffix", [".tif", ".png", ".dng"])
def test_the_content_chooses_the_decoder(tmp_path, name, suffix):
    WRITERS[name][0](tmp_path / name, pixels := random_pixels(0, 3, np.uint8))
    assert np.array_equal(read_image((tmp_path / name).rename(tmp_path / f"b{suffix}")), pixels / np.float32(255))


def sampled(image, pattern):
    cell = np.array(["RGB".index(letter) for letter in pattern]).reshape(2, 2, 1)
    return np.take_along_axis(image, np.tile(cell, (image.shape[0] // 2, image.shape[1] // 2, 1)), 2)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_mosaic_whose_colours_cancel_is_found(pattern):
    tint = np.linspace(-0.05, 0.05, 96)[:, None] * (1, 0, -1)
    assert pattern in possible_patterns(sampled(0.5 + tint + 0.01 * numbers(64, 96, 3), pattern))


def test_real_mosaics_are_found_and_real_grey_is_not(shared):
    for path in sorted(shared.glob("data/diffusercam/*/lensless/*")):
        image = read_image(path)
        assert all(pattern in possible_patterns(sampled(image, pattern)) for pattern in PATTERNS), path
    for path in sorted(shared.glob("data/cameras/*/*.*")):
        assert not possible_patterns(read_image(path).mean(2, keepdims=True)), path


def test_photographs_and_masks_are_not_mosaics():
    y, x = np.mgrid[-64:64, -64:64]
    code = numbers(128) < 0.5
    masks = [
        numbers(128, 128) < 0.5,
        code[:, None] == code,
        (x % 4 == 0) | (y % 4 == 0),
        np.cos((x * x + y * y) / 20) > 0,
    ]
    for grey in (
        *masks,
        x % 2,
        x + 2 * y,
        np.asarray(PIL.Image.open(cbook.get_sample_data("grace_hopper.jpg")).convert("L")),
    ):
        assert Reader()(grey).shape[2] == 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
@pytest.mark.parametrize(
    ("tags", "expected"), [({33434: 0.02, 34855: 400}, 8), ({33434: 0.02}, 0.02), ({34855: 400}, 0)]
)
def test_exposure_tags(tmp_path, suffix, tags, expected):
    exif = PIL.Image.Exif()
    exif[0x8769] = tags
    PIL.Image.new("RGB", (9, 8)).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert exposure_tag(tmp_path / f"a.{suffix}") == pytest.approx(expected)


def test_exposure_tags_of_raw_files_and_of_files_with_none(tmp_path):
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (33434, "2I", 1, (1, 50)), (34855, "H", 1, 200)]
    tifffile.imwrite(tmp_path / "a.dng", np.zeros((8, 8), np.uint16), photometric="cfa", extratags=tags)
    np.save(tmp_path / "a.npy", numbers(8, 8))
    assert [exposure_tag(tmp_path / name) for name in ("a.dng", "a.npy", "a.mat:b", "gone.png")] == [4, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "spoilt", "lost"),
    [("a.avi", 0, [0]), ("a.avi", 5, [5]), ("a.avi", 29, [29]), ("a.mkv", 9, [9, 10, 11]), ("a.mkv", 28, [28, 29])],
)
def test_a_video_goes_on_past_a_damaged_frame(tmp_path, name, spoilt, lost):
    write_video(path := tmp_path / name, [0.2 * numbers(64, 80, 3) + number / 40 for number in range(30)], 10)
    whole, content = list(Video(path).frames()), path.read_bytes()
    assert np.shape(whole) == (30, 64, 80, 3)
    packets = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    packet = [packets.read()[1] for _ in whole][spoilt].tobytes()
    path.write_bytes(content.replace(packet, b"\xa5" * len(packet)))
    assert np.array_equal(list(Video(path)), np.delete(whole, lost, 0))
    assert [number for number, frame in enumerate(Video(path).frames()) if isinstance(frame, ImageError)] == lost
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(ImageError, match="cut short"):
        list(Video(path))
