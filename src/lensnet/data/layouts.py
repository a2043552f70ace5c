"""Tells which layout a path holds."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from lensnet.data.dataset import DataSet
from lensnet.data.diffusercam import open_diffusercam
from lensnet.data.folders import by_stem, find_psf, match_files
from lensnet.data.mwdns import open_mwdns
from lensnet.data.pairs import Pair, Pairs
from lensnet.data.parquet import download, open_parquet
from lensnet.errors import PairsError
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader, read_pixels


def open_data_set(source: PathLike, reader: Reader | None = None) -> DataSet:
    reader, path = reader or Reader(), Path(source)
    name = os.fspath(source).replace(os.sep, "/")
    if not path.exists():
        if not name.startswith(("bezzam/", "hf:")):  # a mistyped path must not be sent to a server
            raise PairsError(f"{path} does not exist. Give a folder that holds lensless/ and lensed/.")
        found = open_parquet(download(name.removeprefix("hf:")), name)
    else:
        found = (
            _open_plain(path, reader.key)
            or open_diffusercam(path)
            or open_parquet(path, _parquet_name(path))
            or open_mwdns(path)
        )
    if found is None:
        missing = "lensed" if (path / "lensless").is_dir() else "lensless"
        raise PairsError(
            f"{path} has no {missing}/, and is in no published layout. "
            "Put the captures in lensless/ and the scenes in lensed/."
        )
    return replace(found, source=os.fspath(source), reader=reader)


def open_pairs(source: PathLike | Pairs, limit: int | None = None, reader: Reader | None = None) -> Pairs:
    """The pairs to learn from."""
    return source if isinstance(source, Pairs) else open_data_set(source, reader).pairs("train", limit)


def _open_plain(folder: Path, key: str) -> DataSet | None:
    def pairs_in(place: Path) -> list[Pair]:
        if not ((place / "lensless").is_dir() and (place / "lensed").is_dir()):
            return []
        read = partial(read_pixels, key=key)
        return match_files(by_stem(place / "lensless"), by_stem(place / "lensed"), read, read)

    whole = pairs_in(folder)
    splits = {"all": whole} if whole else {split: pairs_in(folder / split) for split in ("train", "validation", "test")}
    return DataSet(str(folder), splits, find_psf(folder)) if any(splits.values()) else None


def _parquet_name(folder: Path) -> str:
    """Hugging Face's cache keeps a set in `datasets--owner--name/snapshots/revision`."""
    folder = folder.resolve()
    return folder.parent.parent.name if folder.parent.name == "snapshots" else folder.name
