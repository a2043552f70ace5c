"""LenslessPiCam's data sets on Hugging Face (Bezzam et al.), from a folder or by name."""

import re
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lensnet.data import diffusercam
from lensnet.data.dataset import DataSet
from lensnet.data.folders import find_psf
from lensnet.data.pairs import Pair, Stored, kept_blocks, readable
from lensnet.data.rigs import DIFFUSERCAM, FRAME, find_rig
from lensnet.errors import PairsError, list_some, note
from lensnet.io.containers import encoded_entry
from lensnet.io.pixels import check_shape
from lensnet.io.reading import naming_faults, read_pixels
from lensnet.optics.framing import scale_box

_BLOCK = 128  # rows; Hugging Face writes groups of 100
_PSFS = ("psf", "psf_measured", "psf_simulated_waveprop", "psf_simulated")  # LenslessPiCam's names, the truest first
_TEST_SHARE = 0.15  # as in LenslessPiCam's own splits


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        wanted = ["data/*.parquet", *(f"{stem}.*" for stem in _PSFS)]
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns=wanted))
    except Exception as error:  # each version of the hub's client has its own HTTP library's errors
        raise PairsError(
            f"{name} is not on disk, and Hugging Face did not give it ({type(error).__name__}). "
            "Check the name and the network, or give the folder of a copy."
        ) from error


def open_parquet(folder: Path, name: str = "", mask: int | None = None) -> DataSet | None:
    """The camera is known by `name`, or else by the folder's. Under any other, the pairs are taken as they are."""
    files = {split: sorted((folder / "data").glob(f"{split}*.parquet")) for split in ("train", "validation", "test")}
    if not any(files.values()):
        return None
    if not name:  # Hugging Face's cache keeps a set in datasets--owner--name/snapshots/revision
        place = folder.resolve()
        name = place.parent.parent.name.replace("--", "/") if place.parent.name == "snapshots" else place.name
    for split, paths in files.items():
        if paths and (shards := re.search("-of-([0-9]+)", paths[0].name)) and len(paths) < int(shards[1]):
            note(f"{folder} has {len(paths)} of the {int(shards[1])} {split} files, so that split is incomplete.")
    table = _Table(files, name, mask)
    splits, rig = table.splits, table.rig
    if mask is not None and len(table.masks) > 1 and sum(map(bool, splits.values())) == 1:
        # The published splits share no mask, so one mask's pairs need a split of their own.
        pairs = max(splits.values(), key=len)
        splits = {"train": pairs[(tests := int(_TEST_SHARE * len(pairs))) :], "test": pairs[:tests]}

    def read_psf(path: Path) -> np.ndarray:
        pixels = read_pixels(path)
        return diffusercam.upright_psf(pixels) if rig is DIFFUSERCAM else np.flip(pixels, rig.capture_axes)

    # A mixture's masks/ holds the patterns on its LCD, which are no PSFs.
    psf = find_psf(folder, read=read_psf, stems=_PSFS) if len(table.masks) < 2 else None
    published = "DiffuserCam" if rig is DIFFUSERCAM else ""
    region = diffusercam.REGION if published else rig.box and (rig.box, FRAME)
    mixed = table.masks if mask is None and len(table.masks) > 1 else ()
    return DataSet(name, splits, psf, region, published, masks=mixed)


class _Table:
    def __init__(self, files: dict[str, list[Path]], name: str, mask: int | None) -> None:
        import pyarrow.parquet

        self.open = partial(pyarrow.parquet.ParquetFile, buffer_size=1 << 20, pre_buffer=False)
        self.blocks: list[tuple[Path, int, int, list[int]]] = []  # file, row group, batch in the group, chosen rows
        self.splits: dict[str, list[Pair]] = {split: [] for split in files}
        columns, masks, counts = set[str](), set[int](), dict.fromkeys(files, 0)
        for split, path in ((split, path) for split, paths in files.items() for path in paths):
            with naming_faults(path), self.open(path) as file:
                if not {"lensless", "lensed"} <= (columns := set(file.schema_arrow.names)):
                    raise PairsError(f"{path} lacks the columns lensless and lensed. Give one of LenslessPiCam's sets.")
                for group in range(file.num_row_groups):
                    labels: list[Any] = [None] * file.metadata.row_group(group).num_rows
                    if "mask_label" in columns:
                        labels = file.read_row_group(group, ["mask_label"])[0].to_pylist()
                    masks.update(label for label in labels if label is not None)
                    for batch, start in enumerate(range(0, len(labels), _BLOCK)):
                        rows = [row for row, label in enumerate(labels[start:][:_BLOCK]) if mask in (None, label)]
                        self.blocks.append((path, group, batch, rows))
                        self.splits[split] += self._pairs(split, counts[split] + start)
                    counts[split] += len(labels)
        self.masks, self.rig = tuple(sorted(masks)), find_rig(name, columns)
        if mask is not None and mask not in masks:
            remedy = f"Choose from {list_some(list(map(str, self.masks)))}" if masks else f"Leave out :{mask}"
            raise PairsError(f"{name} has no mask {mask}. {remedy}.")
        self.block = kept_blocks(self._unpack, 1 if mask is None else len(masks))
        captures = [pair.capture for pairs in self.splits.values() for pair in pairs]
        self.frame = cache(lambda: next((pixels.shape[:2] for pixels in readable(captures)), FRAME))

    def _pairs(self, split: str, first: int) -> list[Pair]:
        """Of the last block, named by their rows in the whole split."""
        block, (path, *_, rows) = len(self.blocks) - 1, self.blocks[-1]
        return [
            Pair(
                f"{split}-{first + row}".removeprefix("test-"),
                Stored(f"{path}:lensless/{first + row}", partial(self._capture, block, place)),
                Stored(f"{path}:lensed/{first + row}", partial(self._scene, block, place)),
                block,
            )
            for place, row in enumerate(rows)
        ]

    def _unpack(self, block: int) -> Any:
        path, group, batch, rows = self.blocks[block]
        with self.open(path) as file:
            return next(islice(file.iter_batches(_BLOCK, [group]), batch, None)).take(rows)

    def _decode(self, column: str, block: int, row: int) -> np.ndarray:
        cell = self.block(block)[column][row].as_py()
        entry = encoded_entry(cell["bytes"] if isinstance(cell, dict) else cell)
        check_shape(entry.shape, f"An image in {self.blocks[block][0]}")
        return entry.read()

    def _capture(self, block: int, row: int) -> np.ndarray:
        capture = self._decode("lensless", block, row)
        if "ambient" in self.block(block).schema.names:  # the room's light, taken with the screen black
            capture, ambient = np.atleast_3d(capture, self._decode("ambient", block, row))
            capture = np.maximum(capture, ambient) - ambient
        return np.flip(capture, self.rig.capture_axes)

    def _scene(self, block: int, row: int) -> np.ndarray:
        scene = np.flip(self._decode("lensed", block, row), self.rig.scene_axes)
        if self.rig.box is None:
            return scene
        frame = self.frame()
        top, left, height, width = scale_box(self.rig.box, FRAME, frame)
        framed = np.zeros((*frame, *scene.shape[2:]), scene.dtype)
        photograph = cv2.resize(scene, (width, height), interpolation=cv2.INTER_AREA)
        framed[top : top + height, left : left + width] = photograph
        return framed
