"""The MWDNs data set (Li et al. 2023): as folders, one HDF5 file, or NPZ files."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lensnet.data.dataset import DataSet
from lensnet.data.folders import by_stem, find_psf, match_files
from lensnet.data.npz import NpzArray
from lensnet.data.pairs import Pair, Stored, readable
from lensnet.errors import PairsError
from lensnet.io.containers import HDF5
from lensnet.io.pixels import check_shape
from lensnet.io.reading import list_images, naming_faults, read_pixels

_REGION = (96, 96, 128, 128), (320, 320)
_PAIRS = 25_000


def open_mwdns(path: Path) -> DataSet | None:
    folder, scored = path if path.is_dir() else path.parent, "test"
    files = list_images(path) if path.is_dir() else [path]
    archives = {split: file for file in files for split in ("train", "test") if _is_archive(file, split)}
    packed = [file for file in files if file.suffix.lower() in HDF5 and file.stem.lower() != "psf"]
    if (path / "blur").is_dir() and (path / "gt").is_dir():
        pairs = match_files(by_stem(path / "blur"), by_stem(path / "gt"), read_pixels, _read_scene)
        numbered = all(pair.name.isdecimal() for pair in pairs)
        splits = {"all": pairs}
        if numbered and _is_published(pairs):
            splits = _split(pairs, lambda place: int(pairs[place].name) / _PAIRS)
    elif archives:
        if path.is_file() and "train" in archives:
            scored = "train"
            if (sibling := path.with_name(path.name[: -len("train.npz")] + "test.npz")).is_file():
                archives["test"] = sibling
        splits = {split: _unpack(file, f"{split}-" * (split == "train")) for split, file in archives.items()}
    elif path.is_file() and path.suffix.lower() == ".npz":
        splits = {"all": _unpack(path)}
    elif len(packed) == 1:
        pairs = _unpack(packed[0])
        splits = _split(pairs, lambda place: place / len(pairs))
    else:
        return None
    published = _is_published(pair for part in splits.values() for pair in part)
    return DataSet(str(path), splits, find_psf(folder), _REGION if published else None, "MWDNs" * published, scored)


def _is_published(pairs: Iterable[Pair]) -> bool:
    """Other cameras' sets use these names too."""
    first = next(readable(pair.capture for pair in pairs), None)
    return first is not None and first.shape[:2] == _REGION[1]


def _is_archive(path: Path, split: str) -> bool:
    return path.name.lower().endswith(f"{split}.npz")


def _split(pairs: list[Pair], position: Callable[[int], float]) -> dict[str, list[Pair]]:
    splits: dict[str, list[Pair]] = {"test": [], "validation": [], "train": []}
    for place, pair in enumerate(pairs):
        splits["test" if position(place) < 0.1 else "validation" if position(place) < 0.2 else "train"].append(pair)
    return splits


def _read_scene(path: Path) -> np.ndarray:
    return _in_frame(read_pixels(path))


def _in_frame(scene: np.ndarray) -> np.ndarray:
    if scene.shape[:2] != (137, 137):
        return scene
    return np.pad(scene, [(94, 89), (94, 89), (0, 0)][: scene.ndim])


def _unpack(path: Path, prefix: str = "") -> list[Pair]:
    arrays: dict[str, Any]
    with naming_faults(path):
        try:
            if path.suffix.lower() == ".npz":
                arrays = {key: NpzArray(path, key) for key in ("blur", "gt")}
            else:
                import h5py

                file = h5py.File(path, "r")
                arrays = {key: file[key] for key in ("blur", "gt")}
        except KeyError as error:
            raise PairsError(
                f"{path} lacks the arrays blur and gt. Give captures and scenes under those names."
            ) from error
    shapes = [array.shape for array in arrays.values()]
    if any(len(shape) != 4 or shape[0] != shapes[0][0] for shape in shapes):
        raise PairsError(f"{path} has blur of {shapes[0]} and gt of {shapes[1]}. Give both as N x 3 x height x width.")
    for shape in shapes:
        check_shape(shape[1:], str(path))

    def read(key: str, index: int) -> np.ndarray:
        pixels = arrays[key][index]
        pixels = (np.moveaxis(pixels, 0, -1) if len(pixels) <= 4 else pixels)[..., ::-1]
        return _in_frame(pixels) if key == "gt" else pixels

    block = getattr(arrays["blur"], "block_length", None)
    return [
        Pair(
            f"{prefix}{index}",
            Stored(f"{path}:blur/{index}", partial(read, "blur", index)),
            Stored(f"{path}:gt/{index}", partial(read, "gt", index)),
            block and index // block,
        )
        for index in range(shapes[0][0])
    ]
