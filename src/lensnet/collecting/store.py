"""The folder that pairs are collected into. No pair in it is ever replaced."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from lensnet.data.collected import RECORD, read_record
from lensnet.errors import OutputError
from lensnet.io.files import check_writable, write_atomically
from lensnet.io.pixels import Image
from lensnet.io.reading import list_images, read_image
from lensnet.io.writing import write_image

SET_ASIDE = "moved"


class PairStore:
    """`record` holds what later sittings must share with the first."""

    def __init__(self, folder: Path) -> None:
        check_writable(folder / RECORD, overwrite=True)
        self.folder, self.record = folder, read_record(folder) or {}
        if not self.record and folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise OutputError(f"{folder} holds files, and no record of lensnet collect. Choose a new folder.")
        self.names = self._stems("lensless")

    def begin(self, record: dict[str, Any]) -> None:
        write_atomically(self.folder / RECORD, json.dumps(record).encode())
        self.record = record

    def scene(self, name: str) -> Image | None:
        """The scene of a pair whose capture was deleted, or was never written."""
        path = self.folder / "lensed" / f"{name}.png"
        return read_image(path) if path.exists() else None

    def add(self, name: str, scene: Image, capture: Image) -> None:
        """The capture comes last, and marks the pair as whole."""
        path = self.folder / "lensed" / f"{name}.png"
        is_new = not path.exists()
        try:
            if is_new:
                write_image(path, scene)
            self._write_capture(self.folder / "lensless" / name, capture)
        except BaseException:  # a full disk or Ctrl-C must not leave a scene with no partner
            if is_new and name not in self._stems("lensless"):
                path.unlink(missing_ok=True)
            raise
        self.names.add(name)

    def set_aside(self, names: list[str]) -> None:
        """These pairs leave the set, so that they are taken again."""
        aside = next(path for n in itertools.count(1) if not (path := self.folder / SET_ASIDE / str(n)).exists())
        for part in ("lensless", "lensed"):
            (aside / part).mkdir(parents=True)
            for path in list_images(self.folder / part):
                if path.stem in names:
                    path.rename(aside / part / path.name)
        self.names -= set(names)

    def has(self, stem: str) -> bool:
        return stem in self._stems("")

    def add_frame(self, stem: str, capture: Image) -> None:
        self._write_capture(self.folder / stem, capture)

    def _stems(self, part: str) -> set[str]:
        return {path.stem for path in list_images(self.folder / part)} if (self.folder / part).is_dir() else set()

    @staticmethod
    def _write_capture(stem: Path, capture: Image) -> None:
        fits_png = capture.shape[2] in (1, 3) and capture.min() >= 0 and capture.max() <= 1
        write_image(stem.with_name(stem.name + (".png" if fits_png else ".npy")), capture.astype(np.float32), deep=True)
