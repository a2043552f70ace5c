"""Pairs of files in two folders, matched by name."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lensnet.data.pairs import Pair, Stored
from lensnet.errors import ImageError, PairsError, list_some
from lensnet.io.reading import list_images, read_pixels

Read = Callable[[Path], Any]  # pixels, or the path again for a `Reader`


def stored_file(path: Path, read: Read = read_pixels) -> Stored:
    return Stored(str(path), partial(read, path), "YXC")


def read_picture(path: Path, key: str = "", axes: str = "") -> np.ndarray:
    """The `axes` are the captures'. A scene takes them only if its own shape does not tell."""
    try:
        return read_pixels(path, key)
    except ImageError:
        if not axes:
            raise
        return read_pixels(path, key, axes)


def find_psf(*folders: Path, read: Read = read_pixels, stems: tuple[str, ...] = ("psf",)) -> Stored | None:
    """By the earliest of `stems`. A TIFF goes first, since a PNG beside it is an 8-bit preview."""
    found = [path for folder in folders for path in list_images(folder) if path.stem.lower() in stems]
    found.sort(key=lambda path: (stems.index(path.stem.lower()), path.suffix.lower() not in (".tif", ".tiff")))
    return next((stored_file(path, read) for path in found), None)


def by_stem(folder: Path, paths: Iterable[Path] | None = None) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in list_images(folder) if paths is None else paths:
        stem = unicodedata.normalize("NFC", path.stem)  # macOS and other systems spell accented names differently
        if (other := found.setdefault(stem, path)) != path:
            raise PairsError(f"{other} and {path.name} share a name. Remove one of them.")
    if not found:
        raise PairsError(f"{folder} holds no images. Put PNG, TIFF, JPEG or array files in it.")
    return found


def match_files(captures: dict[str, Path], scenes: dict[str, Path], read: Read, read_scene: Read) -> list[Pair]:
    if captures.keys() != scenes.keys():
        raise PairsError(_unmatched(captures, scenes))
    return [
        Pair(stem, stored_file(path, read), stored_file(scenes[stem], read_scene)) for stem, path in captures.items()
    ]


def _unmatched(captures: dict[str, Path], scenes: dict[str, Path]) -> str:
    first, second = (next(iter(side.values())).parent for side in (captures, scenes))
    numbers = [
        [int(digits[-1]) for stem in side if (digits := re.findall("[0-9]+", stem))] for side in (captures, scenes)
    ]
    if len(captures) == len(scenes) == len(numbers[0]) == len(numbers[1]) > 1:
        offsets = {scene - capture for capture, scene in zip(*numbers, strict=True)}
        if len(offsets) == 1 and (offset := offsets.pop()):
            return (
                f"{first.parent}: the numbering of {second.name}/ is off by {offset:+d} from that of {first.name}/. "
                "Rename one side, so that each capture has its scene's name."
            )
    lonely = [
        f"{path.parent.name}/{path.name}"
        for side, other in ((captures, scenes), (scenes, captures))
        for stem, path in side.items()
        if stem not in other
    ]
    return (
        f"{first.parent}: no file of the same name in the other folder for {list_some(lonely)}. "
        "Add it, or remove these."
    )
