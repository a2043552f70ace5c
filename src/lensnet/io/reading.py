"""Files to H x W x C float32, at their full depth."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lensnet.errors import ImageError, LensnetError, SettingsError, list_some
from lensnet.io.containers import OPENERS, Entries, Entry
from lensnet.io.files import PathLike
from lensnet.io.mosaic import PATTERNS, demosaic, possible_patterns, read_dng
from lensnet.io.pixels import PIXEL_LIMIT, Image, as_image, check_shape, full_scale

READABLE = frozenset({*OPENERS, ".dng"})

Source = PathLike | np.ndarray


@dataclass(frozen=True)
class Reader:
    """What a file does not say of itself. The default reads it as it is."""

    bayer: str = ""  # the pattern of single-channel files, or "none" for files that only look like mosaics
    black_level: float = 0.0  # of such mosaics, in their own counts
    white_level: float = 0.0  # 0 for the full scale of their type
    key: str = ""  # the array or page, in files that hold several

    def __post_init__(self) -> None:
        if self.bayer.upper() not in ("", "NONE", *PATTERNS):
            raise SettingsError(f"There is no Bayer pattern {self.bayer!r}. Choose {', '.join(PATTERNS)} or none.")
        if (self.black_level or self.white_level) and self.bayer.upper() not in PATTERNS:
            raise SettingsError("--black-level and --white-level describe a Bayer mosaic. Give --bayer too.")
        if not 0 <= self.black_level < (self.white_level or math.inf):
            raise SettingsError(f"--black-level is {self.black_level:g}. Give one from 0 up to the white level.")

    def __call__(self, source: Source, role: str = "The capture") -> Image:
        """A sensor's image from an array, or from a path that may end in `:key`. Errors call an array its `role`."""
        if isinstance(source, str | os.PathLike):
            pixels, name = read_pixels(source, self.key), str(source)
        else:
            pixels, name = np.asarray(source), role
        image = as_image(pixels, name)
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


def read_image(path: PathLike, key: str = "") -> Image:
    """A picture, which unlike a capture is never a mosaic."""
    return as_image(read_pixels(path, key), str(path))


def read_pixels(path: PathLike, key: str = "") -> np.ndarray:
    file, own_key = split_key(path)
    with naming_faults(file):
        suffix = file.suffix.lower()
        if file.stat().st_size == 0:
            raise ImageError(f"{file} is empty. Copy or save it again.")
        if suffix not in READABLE:
            raise ImageError(f"{file} is not named as an image. Give one of: {' '.join(sorted(READABLE))}.")
        if suffix == ".dng":
            return read_dng(file)
        with OPENERS[suffix](file) as entries:
            return _choose(entries, own_key or key, bool(own_key), file)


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


def _choose(entries: Entries, key: str, insist: bool, file: Path) -> np.ndarray:
    """The array that `key` names, or else the only one that could be a picture."""
    pictures = [name for name, entry in entries.items() if sum(length > 4 for length in entry.shape) >= 2]
    only = next(iter(pictures or entries)) if len(pictures or entries) == 1 else None
    stack, _, number = key.rpartition("/")
    entry = entries.get(stack or only or "") if key not in entries and number.isdecimal() else None
    if entry and (len(entry.shape) > 3 or (len(entry.shape) == 3 and (insist or min(entry.shape) > 4))):
        return _from_stack(entry, int(number), file)
    name = key if key in entries else None if insist else only
    if name is None:
        if not entries:
            raise ImageError(f"{file} holds no array of numbers. Save the picture as a plain array.")
        listed = list_some([f"{name or 'one'} ({'x'.join(map(str, entry.shape))})" for name, entry in entries.items()])
        raise ImageError(f"{file} holds {listed}. Choose one with --key NAME, or as {file.name}:NAME.")
    check_shape(entries[name].shape, str(file))
    return entries[name].read()


def _from_stack(entry: Entry, number: int, file: Path) -> np.ndarray:
    if number >= entry.shape[0]:
        raise ImageError(f"{file} has a stack of {entry.shape[0]}. Give a number below that.")
    check_shape(entry.shape[1:], str(file))
    if entry.read_part:
        return np.array(entry.read_part(number))
    if math.prod(entry.shape) > 4 * PIXEL_LIMIT:
        raise ImageError(f"{file} has a stack too large to unpack. Save it as .npy or HDF5.")
    return entry.read()[number]
