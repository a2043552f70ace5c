"""Files to H x W x C float32, at their full depth."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from lensnet.errors import ImageError, LensnetError, SettingsError, list_some
from lensnet.io.containers import OPENERS, Entries, Entry, open_entries
from lensnet.io.files import PathLike
from lensnet.io.mosaic import PATTERNS, demosaic, possible_patterns
from lensnet.io.pixels import IMAGE_AXES, VALUE_LIMIT, Image, as_image, check_shape, count_frames, full_scale, name_axes

READABLE = frozenset(OPENERS)

Source = PathLike | np.ndarray


@dataclass(frozen=True)
class Reader:
    """What a file does not say of itself. The default reads it as it is."""

    bayer: str = ""  # the pattern of single-channel files, or "none" for files that only look like mosaics
    black_level: float = 0.0  # of such mosaics, in their own counts
    white_level: float = 0.0  # 0 for the full scale of their type
    key: str = ""  # the array or page, in files that hold several
    axes: str = ""  # in tifffile's letters, as YXC, CYX or TYXC, for arrays whose shape leaves them open

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", str(self.key))  # a frame's number comes from Python as one
        if self.bayer.upper() not in ("", "NONE", *PATTERNS):
            raise SettingsError(f"There is no Bayer pattern {self.bayer!r}. Choose {', '.join(PATTERNS)} or none.")
        if (self.black_level or self.white_level) and self.bayer.upper() not in PATTERNS:
            raise SettingsError("--black-level and --white-level describe a Bayer mosaic. Give --bayer too.")
        if not 0 <= self.black_level < (self.white_level or math.inf):
            raise SettingsError(f"--black-level is {self.black_level:g}. Give one from 0 up to the white level.")
        if self.axes and not re.fullmatch(r"(?!.*(.).*\1)(?=.*Y)(?=.*X)[A-Z]+", self.axes.upper()):
            raise SettingsError(f"--axes is {self.axes!r}. Give each axis its own letter, as in YXC, CYX or TYXC.")

    def __call__(self, source: Source, role: str = "The capture") -> Image:
        """A sensor's image from an array, or from a path that may end in `:key`. Errors call an array its `role`."""
        if isinstance(source, str | os.PathLike):
            name = str(source)
            pixels, axes = _read(source, self.key, self.axes.upper())
        else:
            name, array = role, np.asarray(source)
            axes = name_axes(array.shape, self.axes.upper())
            key = "" if axes and count_frames(array.shape, axes) == 1 else self.key  # it may be the chosen frame
            pixels, axes = _frame(Entry(array.shape, lambda: array, array.__getitem__), key, self.axes.upper(), name)
        image = as_image(pixels, name, axes)
        if image.shape[2] == 1 and self.bayer.upper() in PATTERNS:
            scale = full_scale(pixels.dtype)
            span = (self.white_level or (scale if scale > 1 else self.black_level + 1)) - self.black_level
            if span <= 0:
                raise ImageError(f"{name} cannot reach the black level of {self.black_level:g}. Check --black-level.")
            return demosaic((image[..., 0] * scale - self.black_level) / span, self.bayer.upper())
        if not self.bayer and (patterns := possible_patterns(image)):
            raise ImageError(
                f"{name} is a raw Bayer mosaic, which does not say which pixels are red. "
                f"Give --bayer {' or '.join(patterns)}, or --bayer none to take it as grey."
            )
        return image


def read_image(path: PathLike, key: str = "", axes: str = "") -> Image:
    """A picture, which unlike a capture is never a mosaic."""
    return Reader("none", key=key, axes=axes)(path)


def read_pixels(path: PathLike, key: str = "", axes: str = "") -> np.ndarray:
    """One image in its own type: H x W, or H x W x C."""
    pixels, axes = _read(path, key, axes.upper())
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
    return pixels.reshape(*pixels.shape[:2], -1) if pixels.ndim > 3 else pixels


def name_of(source: object, role: str) -> str | Path:
    """For messages: a file's path, or else its role."""
    return Path(source) if isinstance(source, str | os.PathLike) else role


@contextmanager
def open_whole(path: PathLike, key: str, axes: str) -> Iterator[tuple[Entry | None, str]]:
    """A file's array with all its frames, and its axes if they are known. None if `key` asks for one frame."""
    file, own_key = split_key(path)
    if (own_key or key).rpartition("/")[2].isdecimal() or not (
        is_image(file) and file.is_file() and file.stat().st_size
    ):
        yield None, ""
        return
    with naming_faults(file), open_entries(file) as entries:
        pages = list(entries.values())
        if len(pages) > 1 and all(page.axes == "YX" and page.shape == pages[0].shape for page in pages):
            shape = (len(pages), *pages[0].shape)  # a TIFF that was written page by page
            yield Entry(shape, lambda: np.stack([page.read() for page in pages])), "QYX"
        else:
            entry = _choose(entries, own_key or key, bool(own_key), file)[0]
            yield entry, _stored_axes(entry, axes, False, False).strip("?")


def split_key(path: PathLike) -> tuple[Path, str]:
    """`scan.mat:psf` names the array `psf`, unless a file has that whole name."""
    file, _, key = os.fspath(path).rpartition(":")
    if Path(file).suffix.lower() in READABLE and not Path(path).exists():
        return Path(file), key.replace(os.sep, "/")
    return Path(path), ""


def is_image(path: PathLike) -> bool:
    return split_key(path)[0].suffix.lower() in READABLE


@contextmanager
def naming_faults(name: object) -> Iterator[None]:
    """Each format's library has its own errors for a damaged file. Users get one message."""
    try:
        yield
    except LensnetError as error:
        if str(name) in str(error):
            raise
        raise ImageError(f"{name} {error}") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise ImageError(f"{name} cannot be read: {os.strerror(error.errno or 0)}. Check the path.") from error
    except MemoryError as error:
        raise ImageError(f"{name} does not fit this machine's memory. Bin it, or save one frame of it.") from error
    except Exception as error:
        raise ImageError(f"{name} is damaged, cut short, or not what its suffix says. Save it again.") from error


def list_images(folder: Path) -> list[Path]:
    """The visible images of a folder, with numbers in their names sorted as numbers."""
    with naming_faults(folder), os.scandir(folder) as entries:
        found = [folder / entry.name for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    return sorted((path for path in found if path.suffix.lower() in READABLE), key=natural_order)


def natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.stem)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _read(path: PathLike, key: str, axes: str) -> tuple[np.ndarray, str]:
    file, own_key = split_key(path)
    with naming_faults(file):
        if file.stat().st_size == 0:
            raise ImageError(f"{file} is empty. Copy or save it again.")
        if file.suffix.lower() not in READABLE:
            raise ImageError(f"{file} is not named as an image. Give one of: {' '.join(sorted(READABLE))}.")
        with open_entries(file) as entries:
            entry, number = _choose(entries, own_key or key, bool(own_key), file)
            return _frame(entry, number, axes, str(file), insist=bool(own_key))


def _choose(entries: Entries, key: str, insist: bool, file: Path) -> tuple[Entry, str]:
    """The array that `key` names, or else the only one that could be a picture; and the frame that is asked of it."""
    if key in entries:
        return entries[key], ""
    pictures = [name for name, entry in entries.items() if sum(length > 4 for length in entry.shape) >= 2] or [*entries]
    stack, _, number = key.rpartition("/")
    if stack and stack in entries and number.isdecimal():
        return entries[stack], number
    if len(pictures) == 1 and (key.isdecimal() or not insist):
        return entries[pictures[0]], "" if stack else key
    if not entries:
        raise ImageError(f"{file} holds no array of numbers. Save the picture as a plain array.")
    listed = list_some([f"{name or 'one'} ({'x'.join(map(str, entry.shape))})" for name, entry in entries.items()])
    raise ImageError(f"{file} holds {listed}. Choose one with --key NAME, or as {file.name}:NAME.")


def _frame(entry: Entry, key: str, axes: str, name: str, insist: bool = False) -> tuple[np.ndarray, str]:
    """The image, or the frame that `key` numbers, with its axes. One `--key` serves stacks and their single PSF."""
    shape, numbered = entry.shape, key.isdecimal()
    axes = _stored_axes(entry, axes, numbered, insist)
    count = count_frames(shape, axes)
    numbered = numbered and "Y" in axes and (count > 1 or insist)
    if numbered and int(key) >= count:
        raise ImageError(f"{name} has {count} frame{'s' * (count > 1)}. Give a number below that, or check --axes.")
    if not numbered or count == 1:
        check_shape(shape, name, axes)
        pixels = entry.read()
        return pixels, "YXC"[: pixels.ndim] if entry.axes == "YX" else axes
    kept = [letter in IMAGE_AXES for letter in axes]
    axes = "".join(compress(axes, kept))
    check_shape(tuple(compress(shape, kept)), name, axes)
    place = np.unravel_index(int(key), np.where(kept, 1, shape))
    index = tuple(slice(None) if keep else int(at) for keep, at in zip(kept, place, strict=True))
    if not entry.read_part and math.prod(shape) > VALUE_LIMIT:
        raise ImageError(f"{name} has a stack too large to unpack. Save it as .npy or HDF5.")
    return np.array(entry.read_part(index) if entry.read_part else entry.read()[index]), axes


def _stored_axes(entry: Entry, given: str, numbered: bool, insist: bool) -> str:
    """The `given` ones if the format allows them, or else the format's, or else the shape's. "?" where none tells."""
    fits = len(given) == len(entry.shape) and not any(
        own in "CS" and other in "YX" for own, other in zip(entry.axes, given, strict=False)
    )
    if entry.axes == "CYX" and numbered and not given and (insist or entry.shape[0] != 3):
        given = "QYX"  # the number chooses a channel
    elif entry.axes == "YX" or (entry.axes and not fits):
        given = entry.axes
    return name_axes(entry.shape, given, numbered=numbered, frames_last=entry.frames_last) or "?" * len(entry.shape)
