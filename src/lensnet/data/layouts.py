"""Tells which layout a path holds."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from lensnet.data.collected import read_collected
from lensnet.data.dataset import DataSet
from lensnet.data.diffusercam import open_diffusercam
from lensnet.data.folders import by_stem, find_psf, match_files, read_picture
from lensnet.data.memory import IN_MEMORY, InMemory, pairs_in_memory
from lensnet.data.mwdns import open_mwdns
from lensnet.data.pairs import Pair, Pairs
from lensnet.data.parquet import download, open_parquet
from lensnet.errors import PairsError
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader

type PairsSource = PathLike | InMemory

_HUB = ("bezzam/", "hf:")  # a mistyped path must not be sent to a server


def open_data_set(source: PairsSource, reader: Reader | None = None) -> DataSet:
    reader = reader or Reader()
    if not isinstance(source, str | os.PathLike):
        return DataSet(IN_MEMORY, {"all": pairs_in_memory(source)}, reader=reader)
    name, mask = _split_mask(source)
    if not (path := Path(name)).exists():
        if not name.startswith(_HUB):
            raise PairsError(f"{path} does not exist. Give a folder that holds lensless/ and lensed/.")
        found = open_parquet(download(name.removeprefix("hf:")), name, mask)
    elif mask is None:
        found = _open_plain(path, reader) or open_diffusercam(path) or open_parquet(path) or open_mwdns(path)
    elif not (found := open_parquet(path, mask=mask)):
        raise PairsError(f"{path} is not a Parquet set, so it has no mask {mask}. Leave out :{mask}.")
    if found is None:
        missing = "lensed" if (path / "lensless").is_dir() else "lensless"
        raise PairsError(
            f"{path} has no {missing}/, and is in no published layout. "
            "Put the captures in lensless/ and the scenes in lensed/."
        )
    return replace(found, source=os.fspath(source), reader=reader)


def open_pairs(source: PairsSource | Pairs, limit: int | None = None, reader: Reader | None = None) -> Pairs:
    """The pairs to learn from."""
    return source if isinstance(source, Pairs) else open_data_set(source, reader).pairs("train", limit)


def names_data_set(source: PathLike) -> bool:
    """A folder or a name on Hugging Face, with any mask."""
    name, _ = _split_mask(source)
    return Path(name).is_dir() or (name.startswith(_HUB) and not Path(name).exists())


def _split_mask(source: PathLike) -> tuple[str, int | None]:
    """`NAME:3` is mask 3 of NAME, unless a folder has that whole name."""
    whole = os.fspath(source).replace(os.sep, "/")
    name, _, mask = whole.rpartition(":")
    return (name, int(mask)) if name and mask.isdecimal() and not Path(source).exists() else (whole, None)


def _open_plain(folder: Path, reader: Reader) -> DataSet | None:
    def pairs_in(place: Path) -> list[Pair]:
        if not ((place / "lensless").is_dir() and (place / "lensed").is_dir()):
            return []
        read_scene = partial(read_picture, key=reader.key, axes=reader.axes)
        # The reader takes a capture's path itself, to keep what the file says of its axes.
        return match_files(by_stem(place / "lensless"), by_stem(place / "lensed"), Path, read_scene)

    whole = pairs_in(folder)
    splits = {"all": whole} if whole else {split: pairs_in(folder / split) for split in ("train", "validation", "test")}
    if not any(splits.values()):
        return None
    return DataSet(str(folder), splits, find_psf(folder, read=Path), collected=read_collected(folder))
