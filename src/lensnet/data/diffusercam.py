"""The DiffuserCam Lensless Mirflickr Dataset (Monakhova et al. 2019), as downloaded."""

import re
from pathlib import Path

import numpy as np

from lensnet.data.dataset import DataSet
from lensnet.data.folders import find_psf, match_files
from lensnet.errors import PairsError, list_some, note
from lensnet.io.reading import list_images, read_pixels

REGION = (60, 62, 210, 380), (270, 480)
_CAPTURES = ("diffuser_images", "diffuser_images_npy", "diffuser", "diffuser_npy")
_SCENES = ("ground_truth_lensed", "ground_truth_lensed_npy", "lensed", "lensed_npy")
_LAST_TEST_NUMBER = 1000


def open_diffusercam(folder: Path) -> DataSet | None:
    sides = [[folder / name for name in names if (folder / name).is_dir()] for names in (_CAPTURES, _SCENES)]
    if not all(sides):
        return None
    captures, scenes = map(_numbered, sides)
    pairs = {pair.name: pair for pair in match_files(captures, scenes, _upright, _upright)}
    places = folder, folder.absolute().parent
    test = _listed(places, "test", set(pairs))
    test = {name for name in pairs if int(name[2:]) <= _LAST_TEST_NUMBER} if test is None else test
    train = _listed(places, "train", set(pairs))
    train = pairs.keys() - test if train is None else train
    if both := sorted(train & test):
        raise PairsError(
            f"{folder}: {list_some(both)} are in both the train and the test split. Correct the CSV files."
        )
    splits = {
        split: [pairs[name] for name in pairs if name in names] for split, names in (("train", train), ("test", test))
    }
    return DataSet(str(folder), splits, find_psf(*places, read=_read_psf), REGION, "DiffuserCam")


def upright_psf(pixels: np.ndarray) -> np.ndarray:
    """Less its dark offset."""
    return (pixels - pixels[:15, :15].mean())[::-1].clip(min=0)


def _numbered(folders: list[Path]) -> dict[str, Path]:
    """`im10.npy` and `im10.jpg.tiff` are one picture. The array is preferred."""
    found: dict[int, Path] = {}
    for folder in folders:
        for path in list_images(folder):
            match = re.match(r"im([0-9]+)\.", path.name.lower())
            if match and (int(match[1]) not in found or path.suffix == ".npy"):
                found[int(match[1])] = path
    if not found:
        raise PairsError(f"{folders[0]} holds no files named as im2.npy. For other names, use lensless/ and lensed/.")
    return {f"im{number}": found[number] for number in sorted(found)}


def _upright(path: Path) -> np.ndarray:
    pixels = read_pixels(path)[::-1]
    if path.suffix.lower() == ".npy":
        return pixels[..., ::-1]
    return pixels / np.float32(4095) if pixels.dtype == np.uint16 else pixels


def _read_psf(path: Path) -> np.ndarray:
    return upright_psf(read_pixels(path))


def _listed(folders: tuple[Path, Path], split: str, present: set[str]) -> set[str] | None:
    path = next((path for folder in folders if (path := folder / f"dataset_{split}.csv").is_file()), None)
    if path is None:
        return None
    try:
        names = set(re.findall(r"\bim[0-9]+\b", path.read_text(encoding="utf-8-sig").lower()))
    except (OSError, UnicodeError) as error:
        raise PairsError(f"{path} cannot be read as UTF-8 text. Save it as CSV in UTF-8.") from error
    if not names:
        raise PairsError(f"{path} names no pairs. Give one a line, as im2.jpg.tiff, in UTF-8.")
    if missing := len(names - present):
        note(f"{missing} of the {len(names)} pairs in {path.name} are not on disk, so that split is incomplete.")
    return names & present
