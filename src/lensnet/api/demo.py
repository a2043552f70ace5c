"""`demo`: the whole job on a simulated camera, with no data and no network."""

import time
from dataclasses import dataclass
from pathlib import Path

from lensnet.api.evaluate import evaluate
from lensnet.api.train import train
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.layouts import open_pairs
from lensnet.devices import seeded
from lensnet.errors import OutputError
from lensnet.evaluation.scores import Scores
from lensnet.io.files import PathLike, write_atomically
from lensnet.io.writing import write_image
from lensnet.optics.resampling import to_array
from lensnet.report import draw_report
from lensnet.simulation.captures import Sensor
from lensnet.simulation.pairs import ideal_camera, write_pairs
from lensnet.simulation.sample_camera import SIZE, sample_photographs, sample_psf
from lensnet.simulation.scenes import procedural_scene

_TRAINING_PAIRS = 96
_MARKER = ".lensnet-demo"


@dataclass(frozen=True)
class Demo:
    picture: Path
    model: Path
    scores: Scores
    wiener_scores: Scores  # with the true PSF, which training was not given


def demo(
    output: PathLike = "demo",
    *,
    minutes: float = 1.5,
    device: str = "auto",
    precision: str = "auto",
    progress: Reporter = silent,
) -> Demo:
    """Train on drawn scenes, then reconstruct real photographs. `output` is a new folder, or an earlier demo's."""
    started, folder = time.monotonic(), Path(output)
    if folder.is_dir() and not (folder / _MARKER).exists():
        ours = [
            name for name in ("train", "test", "psf.png", "camera.safetensors", "demo.png") if (folder / name).exists()
        ]
        if ours:
            raise OutputError(f"{folder / ours[0]} exists, and the demo would replace it. Choose another folder.")
    write_atomically(folder / _MARKER, b"")
    progress(Progress("Simulating a camera", 0))
    psf = sample_psf()
    camera = ideal_camera(psf, Sensor())
    with seeded(1):
        write_pairs(folder / "train", ((f"{n}", procedural_scene(SIZE)) for n in range(_TRAINING_PAIRS)), camera)
        write_pairs(folder / "test", sample_photographs().items(), camera)
    write_image(folder / "psf.png", to_array(psf / psf.max()), deep=True)

    model = train(
        folder / "train", minutes=minutes, device=device, precision=precision, progress=progress, started=started
    )
    model.save(folder / "camera.safetensors", overwrite=True)
    draw_report(
        model, open_pairs(folder / "test"), folder / "demo.png", "photographs, after training on drawn shapes alone"
    )
    wiener = evaluate(folder / "test", psf=folder / "psf.png", method="wiener")
    return Demo(folder / "demo.png", folder / "camera.safetensors", evaluate(folder / "test", model=model), wiener)
