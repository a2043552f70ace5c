"""Images by depth, from a folder, a list, or one array with a further axis."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import numpy as np

from lensnet.errors import ImageError, list_some, note
from lensnet.io.containers import Entry
from lensnet.io.pixels import IMAGE_AXES, VALUE_LIMIT, Image, count_frames, name_axes
from lensnet.io.reading import Reader, Source, list_images, open_whole

MOST_PLANES = 1024

Stack = Source | Sequence[Source]


def read_stack(source: Stack, reader: Reader, role: str) -> Image:
    """D x H x W x C. One image is a stack of one. Errors call an array its `role`."""
    name = str(source) if isinstance(source, str | os.PathLike) else role
    if isinstance(source, str | os.PathLike):
        if os.path.isdir(source):  # noqa: PTH112 (a name that is too long is no error here)
            return read_stack(list_planes(Path(source)), reader, name)
        with open_whole(source, reader.key, reader.axes.upper()) as (entry, axes):
            stack = _from_array(entry, axes, reader, name) if entry else None
    elif is_list_of_images(source):
        return _gather((reader(one, role) for one in source), len(source), name)
    else:
        array = np.asarray(source)
        stack = None if reader.key.isdecimal() else _from_array(Entry(array.shape, lambda: array), "", reader, name)
    return reader(source, role)[None] if stack is None else stack  # type: ignore[arg-type]


def is_list_of_images(source: object) -> TypeGuard[Sequence[Source]]:
    """Of files or arrays, and not one image as nested lists."""
    return isinstance(source, list | tuple) and all(
        isinstance(one, str | os.PathLike) or getattr(one, "ndim", 0) > 1 for one in source
    )


def check_stack(count: int, values: int, name: str) -> None:
    """Refuse, before they are read or made, `count` planes of so many `values`."""
    if count > MOST_PLANES or count * values > VALUE_LIMIT:
        raise ImageError(
            f"{name} has {count} planes and {count * values / 1e6:.0f} million values. The limits are {MOST_PLANES} "
            f"planes and {VALUE_LIMIT // 10**6} million values. Keep fewer planes, or bin them."
        )


def named_psfs(paths: list[Path]) -> list[Path]:
    """Those with psf in their names, if there are any: captures often lie beside them."""
    return [path for path in paths if "psf" in path.name.lower()] or paths


def list_planes(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, which may be distances: -10 before -2, and 1.25 before 1.5."""
    if (paths := named_psfs(every := list_images(folder))) != every:
        note(f"Only the files of {folder} with psf in their names are used: {list_some([p.name for p in paths], 4)}.")
    if len(paths) == 1 and "psf" not in paths[0].name.lower():  # as a capture beside the PSFs' own folder
        raise ImageError(f"{folder} holds only {paths[0].name}. Give a PSF, or the folder that the PSFs are in.")
    signed = len({path.stem.count("-") for path in paths}) > 1  # a dash that all names have is no sign
    number = re.compile(rf"({'-?' * signed}[0-9]+(?:\.[0-9]+)?)")
    return sorted(paths, key=lambda p: [float(t) if n % 2 else t for n, t in enumerate(number.split(p.stem))])


def without_depth(reader: Reader) -> Reader:
    """For the captures that go with a stack: the axes that were named for it, less its depth."""
    axes = re.sub(f"[^{IMAGE_AXES}]", "", reader.axes.upper())
    return replace(reader, axes=axes if len(axes) > 2 else "") if "Z" in reader.axes.upper() else reader


def _from_array(entry: Entry, axes: str, reader: Reader, name: str) -> Image | None:
    """None if it is not plainly a stack."""
    shape, given = entry.shape, reader.axes.upper()
    axes = axes or name_axes(shape, given, frames_last=entry.frames_last) or ("" if given else _guess_axes(shape))
    if "Y" not in axes or (count := count_frames(shape, axes)) < 2:
        return None
    if "T" in axes and shape[axes.index("T")] == count:
        raise ImageError(
            f"{name} holds {count} frames in time. Choose one, as in --key 0; or if they are depths, give "
            f"--axes {axes.replace('Z', 'Q').replace('T', 'Z')}."
        )
    if count == 3 and set(axes) <= set("QIYX") and "Z" not in given:
        raise ImageError(f"{name} has three pages, which may be depths or colours. Give --axes ZYX for depths.")
    others = [place for place, letter in enumerate(axes) if letter not in IMAGE_AXES]
    if max(shape[place] for place in others) < count:
        raise ImageError(f"{name} has the axes {axes}, so its depth could be either of two. Save one stack alone.")
    check_stack(count, math.prod(shape) // count, name)
    planes = np.moveaxis(entry.read(), others, range(len(others)))
    each = replace(reader, key="", axes=re.sub(f"[^{IMAGE_AXES}]", "", axes) + "S" * (planes.ndim > len(axes)))
    return _gather((each(planes[place], name) for place in np.ndindex(planes.shape[: len(others)])), count, name)


def _guess_axes(shape: tuple[int, ...]) -> str:
    """Rows and columns are neighbours, and over twice as long as the depth. One more axis may be RGB."""
    if len(shape) < 3:
        return ""
    *others, first, second = sorted(range(len(shape)), key=shape.__getitem__)
    colours = [place for place in others if shape[place] == 3]
    depths = [place for place in others if shape[place] not in (1, 3)]
    if abs(first - second) > 1 or len(colours) > 1 or len(depths) != 1 or 2 * shape[depths[0]] >= shape[first]:
        return ""
    letters = {min(first, second): "Y", max(first, second): "X", depths[0]: "Z"} | dict.fromkeys(colours, "C")
    return "".join(letters.get(place, "Q") for place in range(len(shape)))


def _gather(images: Iterable[Image], count: int, name: str) -> Image:
    if not count:
        raise ImageError(f"{name} holds no images. Give one for each depth.")
    for number, image in enumerate(images):
        if not number:
            check_stack(count, image.size, name)
            stack = np.empty((count, *image.shape), np.float32)
        if image.shape != stack.shape[1:]:
            raise ImageError(f"{name} mixes the shapes {stack.shape[1:]} and {image.shape}. Give planes of one shape.")
        stack[number] = image
    return stack
