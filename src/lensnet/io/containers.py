"""Lists the arrays in a file, with their shapes, without reading them. No reader here runs code from a file."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from lensnet.errors import ImageError
from lensnet.io.mosaic import read_dng
from lensnet.io.pixels import PIXEL_LIMIT, check_shape

HDF5 = (".h5", ".hdf5", ".hdf")


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    read_part: Callable[[tuple], np.ndarray] | None = None  # by an index, where that needs no more memory
    axes: str = ""  # where the format names them. "YX" is a picture, whose bands, if any, are read as a last axis.
    frames_last: bool = False  # as in MATLAB


Entries = dict[str, Entry]


def encoded_entry(content: bytes) -> Entry:
    """PNG, JPEG, BMP, PNM or WebP. Orientation tags are ignored: they would turn a capture from its PSF."""
    import PIL.Image

    def read() -> np.ndarray:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise ValueError("not decodable")
        if pixels.ndim == 2 or pixels.shape[2] < 3 or header.mode == "LA":
            return np.atleast_3d(pixels)[..., 0]
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    try:  # Pillow reads the header alone; it would cut 16-bit colour to 8 bits
        header = PIL.Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "BMP", "PPM", "WEBP", "TIFF"])
    except PIL.Image.DecompressionBombError as error:
        raise ImageError(f"is over the limit of {PIXEL_LIMIT // 10**6} megapixels. Bin it.") from error
    return Entry((header.height, header.width), read, axes="YX")


def array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type of the `.npy` data that follow."""
    first = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)


@contextmanager
def _encoded(path: Path) -> Iterator[Entries]:
    yield {"": encoded_entry(path.read_bytes())}


@contextmanager
def _tiff(path: Path) -> Iterator[Entries]:
    import tifffile

    with tifffile.TiffFile(path, _multifile=False) as file:  # OME may name other files; only the given one is read
        # `read_dng` checks the size itself
        yield {"": Entry((1, 1), partial(read_dng, path), axes="YX")} if file.is_dng else _tiff_entries(file)


def _tiff_entries(file: Any) -> Entries:
    """One array if the pages make one, and otherwise each page."""
    pages = [page for page in file.pages if not getattr(page, "is_reduced", False)] or list(file.pages)
    series, first = file.series[0], file.series[0].keyframe
    count = series.size // first.size
    if file.is_imagej and file.imagej_metadata.get("images", 1) > count * first.samplesperpixel:
        raise ValueError("cut short")
    if file.is_shaped and len(pages) == 1 and series.axes == "SYX" and first.photometric.name == "RGB":
        return {"": Entry(series.shape, series.asarray)}  # tifffile stores any stack of 3 or 4 as planes of RGB(A)
    if len(file.series) > 1 or count == 1 or not (count == len(pages) or series.is_truncated):
        sizes = [(page.keyframe.imagelength, page.keyframe.imagewidth) for page in pages]
        return {str(n): Entry(sizes[n], partial(_read_page, page), axes="YX") for n, page in enumerate(pages)}
    outer = [(n, axis) for n, axis in zip(series.shape, series.axes, strict=True) if n > 1 or axis in "YX"]
    stack, axes = tuple(n for n, _ in outer[: -first.ndim]), "".join(axis for _, axis in outer[: -first.ndim])
    bands = len(_bands(first)) * (3 if first.photometric.name == "PALETTE" else 1)
    frame = (first.imagelength, first.imagewidth, bands)[: 2 + (bands > 1)]

    def read(index: tuple = ()) -> np.ndarray:
        numbers = np.arange(count).reshape(stack)[index[: len(stack)]]
        chosen = [_read_page(*(first, n) if series.is_truncated else (series[n],)) for n in map(int, numbers.flat)]
        return np.reshape(chosen, numbers.shape + frame)[(slice(None),) * numbers.ndim + index[len(stack) :]]

    unnamed = axes == "Q" and bands == 1 and count != 3  # any array, as tifffile cuts it into pages
    return {"": Entry(stack + frame, read, read, "" if unnamed else axes + "YXS"[: len(frame)])}


def _read_page(page: Any, skip: int = 0) -> np.ndarray:
    """H x W (x bands). ImageJ describes only the first page of a large stack: the others follow it, `skip` pages on."""
    tags, handle = page.keyframe, page.parent.filehandle
    colours = getattr(tags.photometric, "name", "unknown")
    decoded = colours == "YCBCR" and "JPEG" in tags.compression.name and tags.planarconfig == 1  # to RGB, by libjpeg
    if colours not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "CFA", "LINEAR_RAW") and not decoded:
        raise ImageError(f"is in {colours.replace('SEPARATED', 'CMYK')} colours. Save it as RGB or grey.")
    check_shape((tags.imagelength, tags.imagewidth, tags.samplesperpixel), handle.name, "YXS")
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > handle.size:
        raise ValueError("cut short")
    stored, start = page.parent.byteorder + page.dtype.char, page.dataoffsets[0] + skip * tags.nbytes
    pixels = np.fromfile(handle.path, stored, tags.size, offset=start) if skip else page.asarray()
    pixels = pixels.reshape(tags.shape)
    if "S" in tags.axes:
        pixels = np.moveaxis(pixels, tags.axes.index("S"), -1)
        pixels = pixels[..., _bands(tags)] if tags.extrasamples else pixels
    if colours == "PALETTE":
        palette = tags.colormap.T if (tags.colormap % 256).any() else tags.colormap.T // 256 * 257  # two ways to widen
        return palette[pixels.reshape(pixels.shape[:2])]
    return ~pixels if colours == "MINISWHITE" and pixels.dtype.kind in "ub" else pixels


def _bands(page: Any) -> list[int]:
    """All samples but the alpha that the ExtraSamples tag declares."""
    kinds = [0] * (page.samplesperpixel - len(page.extrasamples)) + list(page.extrasamples)
    return [sample for sample, kind in enumerate(kinds) if kind not in (1, 2)]


@contextmanager
def _npy(path: Path) -> Iterator[Entries]:
    with path.open("rb") as file:
        shape = array_header(file)[0]
    yield {"": Entry(shape, partial(np.load, path), lambda index: np.load(path, "r")[index])}


@contextmanager
def _npz(path: Path) -> Iterator[Entries]:
    def read(member: str) -> np.ndarray:
        return np.lib.format.read_array(archive.open(member))

    with zipfile.ZipFile(path) as archive:
        headers = {member: array_header(archive.open(member)) for member in archive.namelist()}
        yield {
            member.removesuffix(".npy"): Entry(shape, partial(read, member))
            for member, (shape, _, dtype) in headers.items()
            if dtype.kind in "buifc"
        }


@contextmanager
def _hdf5(path: Path, matlab: bool = False) -> Iterator[Entries]:
    import h5py

    entries = {}

    def add(name: str, item: Any) -> None:
        # A data set may name other files as its storage; only the given one is read.
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "buifc" or item.external or item.is_virtual:
            return
        if not matlab:
            entries[name] = Entry(item.shape or (), lambda: item[()], item.__getitem__)
        elif not name.startswith("#") and item.attrs.get("MATLAB_class") != b"char":
            entries[name] = Entry(item.shape[::-1], lambda: item[()].T, lambda at: item[at[::-1]].T, frames_last=True)

    with h5py.File(path, "r") as file:
        file.visititems(add)
        yield entries


@contextmanager
def _matlab(path: Path) -> Iterator[Entries]:
    import scipy.io

    def read(name: str) -> np.ndarray:
        return scipy.io.loadmat(file, variable_names=[name], mat_dtype=True)[name]

    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            with _hdf5(path, matlab=True) as entries:
                yield entries
        else:
            yield {
                name: Entry(shape, partial(read, name), frames_last=True)
                for name, shape, kind in scipy.io.whosmat(file)
                if kind not in ("char", "cell", "struct", "object", "sparse")
            }


OPENERS: dict[str, Callable[[Path], AbstractContextManager[Entries]]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".pnm", ".webp"), _encoded),
    **dict.fromkeys((".tif", ".tiff", ".dng"), _tiff),
    **dict.fromkeys(HDF5, _hdf5),
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _matlab,
}
_SIGNATURES = {
    (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"RIFF", b"P2", b"P3", b"P5", b"P6"): _encoded,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): _tiff,
    (b"\x89HDF",): _hdf5,
    (b"\x93NUMPY",): _npy,
    (b"PK",): _npz,
    (b"MATLAB",): _matlab,
}


def open_entries(path: Path) -> AbstractContextManager[Entries]:
    """The content chooses the decoder. The suffix does so only for files that begin with no signature."""
    with path.open("rb") as file:
        start = file.read(8)
    signed = (opener for signatures, opener in _SIGNATURES.items() if start.startswith(signatures))
    return next(signed, OPENERS[path.suffix.lower()])(path)
