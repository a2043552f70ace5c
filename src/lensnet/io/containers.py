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
from lensnet.io.pixels import PIXEL_LIMIT


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    read_part: Callable[[int], np.ndarray] | None = None  # along the first axis, where that needs no more memory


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
    return Entry((header.height, header.width), read)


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

    def read(page: Any) -> np.ndarray:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.filehandle.size:
            raise ValueError("cut short")
        pixels = page.asarray()
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            return page.colormap.T[pixels]
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "ub":
            return ~pixels
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise ImageError("is in CMYK. Save it as RGB or grey.")
        return pixels

    with tifffile.TiffFile(path) as file:
        pages: list[Any] = [page for page in file.pages if not getattr(page, "is_reduced", False)] or list(file.pages)
        series = file.series[0]
        if len(file.series) == 1 and len(pages) == 3 and series.axes == "CYX":  # colour, as ImageJ saves it
            yield {"": Entry(series.shape, series.asarray)}
        else:
            yield {str(number): Entry(page.shape, partial(read, page)) for number, page in enumerate(pages)}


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
            entries[name] = Entry(item.shape[::-1], lambda: item[()].T)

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
                name: Entry(shape, partial(read, name))
                for name, shape, kind in scipy.io.whosmat(file)
                if kind not in ("char", "cell", "struct", "object", "sparse")
            }


OPENERS: dict[str, Callable[[Path], AbstractContextManager[Entries]]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".pnm", ".webp"), _encoded),
    **dict.fromkeys((".tif", ".tiff"), _tiff),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5),
    ".npy": _npy,
    ".npz": _npz,
    ".mat": _matlab,
}
