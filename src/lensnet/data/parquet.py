"""LenslessPiCam's data sets on Hugging Face (Bezzam et al.), from a folder or by name."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lensnet.data import diffusercam
from lensnet.data.blocks import kept_blocks
from lensnet.data.dataset import DataSet
from lensnet.data.folders import find_psf
from lensnet.data.pairs import Pair, Stored
from lensnet.errors import PairsError
from lensnet.io.containers import encoded_entry
from lensnet.io.pixels import check_shape
from lensnet.io.reading import naming_faults, read_pixels
from lensnet.optics.framing import Box, scale_box

_BLOCK = 128  # rows; Hugging Face writes groups of 100
_COLUMNS = ["lensless", "lensed"]
_FRAME = (380, 507)  # of the captures in which the photographs' boxes are given


@dataclass(frozen=True)
class _Rig:
    capture_axes: tuple[int, ...] = ()  # to reverse
    scene_axes: tuple[int, ...] = ()
    box: Box | None = None  # where the displayed photograph lies in the frame


_RIGS = {
    "diffusercam": _Rig((0,), (0,)),
    "tapecam": _Rig(box=(45, 95, 250, 333)),
    "digicam": _Rig((0, 1), box=(80, 100, 200, 266)),
}


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns=["data/*.parquet", "psf.*"]))
    except Exception as error:  # each version of the hub's client has its own HTTP library's errors
        raise PairsError(
            f"{name} is not on disk, and Hugging Face did not give it ({type(error).__name__}). "
            "Check the name and the network, or give the folder of a copy."
        ) from error


def open_parquet(folder: Path, name: str) -> DataSet | None:
    """The camera is known by `name`. Under any other, the pairs are taken as they are."""
    files = {split: sorted((folder / "data").glob(f"{split}*.parquet")) for split in ("train", "validation", "test")}
    if not any(files.values()):
        return None
    camera = next((camera for camera in _RIGS if camera in name.lower() and "celeba" not in name.lower()), "")
    rig = _RIGS.get(camera, _Rig())

    def read_psf(path: Path) -> np.ndarray:
        pixels = read_pixels(path)
        return diffusercam.upright_psf(pixels) if camera == "diffusercam" else np.flip(pixels, rig.capture_axes)

    splits = {split: _Split(paths, rig).pairs(f"{split}-" * (split != "test")) for split, paths in files.items()}
    region = diffusercam.REGION if camera == "diffusercam" else rig.box and (rig.box, _FRAME)
    return DataSet(name, splits, find_psf(folder, read=read_psf), region, "DiffuserCam" * (camera == "diffusercam"))


class _Split:
    def __init__(self, paths: list[Path], rig: _Rig) -> None:
        import pyarrow.parquet

        self.rig, self.open = rig, partial(pyarrow.parquet.ParquetFile, buffer_size=1 << 20, pre_buffer=False)
        self.blocks: list[tuple[Path, int, int, int]] = []  # file, row group, batch in the group, rows
        for path in paths:
            with naming_faults(path), self.open(path) as file:
                if not set(_COLUMNS) <= set(file.schema_arrow.names):
                    raise PairsError(f"{path} lacks the columns lensless and lensed. Give one of LenslessPiCam's sets.")
                for group in range(file.num_row_groups):
                    rows = file.metadata.row_group(group).num_rows
                    starts = range(0, rows, _BLOCK)
                    self.blocks += [(path, group, start // _BLOCK, min(rows - start, _BLOCK)) for start in starts]
        self.block = kept_blocks(self._unpack)
        self.frame = cache(lambda: self._decode("lensless", 0, 0).shape[:2])

    def pairs(self, prefix: str) -> list[Pair]:
        places = [(block, row) for block, (*_, rows) in enumerate(self.blocks) for row in range(rows)]
        return [
            Pair(
                f"{prefix}{index}",
                Stored(f"{self.blocks[block][0]}:lensless/{index}", partial(self._capture, block, row)),
                Stored(f"{self.blocks[block][0]}:lensed/{index}", partial(self._scene, block, row)),
                block,
            )
            for index, (block, row) in enumerate(places)
        ]

    def _unpack(self, block: int) -> Any:
        path, group, batch, _ = self.blocks[block]
        with self.open(path) as file:
            return next(islice(file.iter_batches(_BLOCK, [group], _COLUMNS), batch, None))

    def _decode(self, column: str, block: int, row: int) -> np.ndarray:
        cell = self.block(block)[column][row].as_py()
        entry = encoded_entry(cell["bytes"] if isinstance(cell, dict) else cell)
        check_shape(entry.shape, f"An image in {self.blocks[block][0]}")
        return entry.read()

    def _capture(self, block: int, row: int) -> np.ndarray:
        return np.flip(self._decode("lensless", block, row), self.rig.capture_axes)

    def _scene(self, block: int, row: int) -> np.ndarray:
        scene = np.flip(self._decode("lensed", block, row), self.rig.scene_axes)
        if self.rig.box is None:
            return scene
        frame = self.frame()
        top, left, height, width = scale_box(self.rig.box, _FRAME, frame)
        framed = np.zeros((*frame, *scene.shape[2:]), scene.dtype)
        framed[top : top + height, left : left + width] = cv2.resize(
            scene, (width, height), interpolation=cv2.INTER_AREA
        )
        return framed
