"""`demo`: the whole job on a simulated camera, with no data and no network."""

import time
from dataclasses import dataclass
from pathlib import Path

import skimage.data
from torch import Tensor

from lensnet.api.evaluate import evaluate
from lensnet.api.train import train
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.pairs import Pairs
from lensnet.devices import seeded
from lensnet.errors import OutputError
from lensnet.evaluation.scores import Scores
from lensnet.io.files import PathLike, write_atomically
from lensnet.io.images import as_image, write_image
from lensnet.optics.fourier import size_of
from lensnet.optics.resampling import centre, resize, to_array, to_tensor
from lensnet.report import draw_report
from lensnet.simulation.captures import write_pairs
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.scenes import procedural_scene

_SIZE = (112, 144)
_TRAINING_PAIRS = 96
_NOISE = 0.002
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")  # these ship inside scikit-image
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
    with seeded(0):
        psf = diffuser_psf(_SIZE)
        write_pairs(folder / "train", ((f"{n}", procedural_scene(_SIZE)) for n in range(_TRAINING_PAIRS)), psf, _NOISE)
        write_pairs(folder / "test", ((name, _photograph(name)) for name in _PHOTOGRAPHS), psf, _NOISE)
    write_image(folder / "psf.png", to_array(psf / psf.max()), deep=True)

    model = train(
        folder / "train", minutes=minutes, device=device, precision=precision, progress=progress, started=started
    )
    model.save(folder / "camera.safetensors", overwrite=True)
    draw_report(
        model, Pairs.open(folder / "test"), folder / "demo.png", "photographs, after training on drawn shapes alone"
    )
    wiener = evaluate(folder / "test", psf=folder / "psf.png", method="wiener")
    return Demo(folder / "demo.png", folder / "camera.safetensors", evaluate(folder / "test", model=model), wiener)


def _photograph(name: str) -> Tensor:
    photo = to_tensor(as_image(getattr(skimage.data, name)(), name))[None]
    height, width = size_of(photo)
    factor = max(_SIZE[0] / height, _SIZE[1] / width)
    return centre(resize(photo, (round(height * factor), round(width * factor))), _SIZE)[0].clamp(0, 1)
