"""`demo`: the whole job on a simulated camera, with no data and no network."""

import json
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from lensnet.api.evaluate import evaluate
from lensnet.api.train import train
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.layouts import open_pairs
from lensnet.errors import OutputError
from lensnet.evaluation.scores import Scores
from lensnet.io.files import PathLike, claim, write_atomically
from lensnet.options import Timed, takes_options
from lensnet.report import draw_report
from lensnet.simulation.sample_camera import write_sample_camera

_TRAINING_PAIRS = 96
_WRITTEN = ("train/*/[!.]*", "test/*/[!.]*", "psf.png", "camera.safetensors", "demo.png")
_RECORD = ".lensnet-demo"  # of the files that it wrote, which a second demo may replace


@dataclass(frozen=True)
class Demo:
    picture: Path
    model: Path
    scores: Scores
    wiener_scores: Scores  # with the true PSF, which training was not given


@takes_options
def demo(output: PathLike = "demo", *, progress: Reporter = silent, **options: Unpack[Timed]) -> Demo:
    """Train on drawn shapes, then reconstruct scenes unlike them. `output` is a new folder, or an earlier demo's."""
    started, folder = time.monotonic(), Path(output)
    options.setdefault("minutes", 1.5)
    with _own_files(folder):
        progress(Progress("Simulating a camera", 0))
        write_sample_camera(folder, _TRAINING_PAIRS)
        model = train(folder / "train", progress=progress, started=started, **options)
        model.save(folder / "camera.safetensors", overwrite=True)
        draw_report(model, open_pairs(folder / "test"), folder / "demo.png", "scenes unlike its training shapes")
    wiener = evaluate(folder / "test", psf=folder / "psf.png", method="wiener")
    return Demo(folder / "demo.png", folder / "camera.safetensors", evaluate(folder / "test", model=model), wiener)


@contextmanager
def _own_files(folder: Path) -> Iterator[None]:
    """Refuses a folder with files in the way that no demo wrote, and records those that this one leaves."""
    record = folder / _RECORD
    with claim(record):
        known = json.loads(record.read_bytes() or "{}") if record.exists() else {}
        for name, checksum in _checksums(folder).items():
            if known.get(name) != checksum:
                raise OutputError(f"{folder / name} exists, and the demo would replace it. Choose another folder.")
        try:
            yield
        finally:
            write_atomically(record, json.dumps(_checksums(folder)).encode())


def _checksums(folder: Path) -> dict[str, int]:
    files = (path for pattern in _WRITTEN for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): zlib.crc32(path.read_bytes()) for path in files}
