"""The simulated camera of the demo and the viewer."""

from pathlib import Path

import cv2
import numpy as np
import torch
from matplotlib import cbook
from torch import Tensor

from lensnet.devices import seeded
from lensnet.optics.camera import Camera
from lensnet.optics.resampling import bin_pixels, radial_offsets, to_tensor
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.photos import cover, read_photo
from lensnet.simulation.scenes import procedural_scene

SIZE = (112, 144)


def sample_psf() -> Tensor:
    with seeded(0):
        return diffuser_psf(SIZE)


def write_sample_camera(folder: Path, training_pairs: int = 0) -> None:
    """`psf.png`, drawn scenes in `train/`, and scenes unlike those in `test/`."""
    with seeded(0):
        simulator = Simulator(Camera.from_psf(diffuser_psf(SIZE), 3), Sensor())
        write_pairs(folder / "train", ((f"{n}", procedural_scene(SIZE)) for n in range(training_pairs)), simulator)
        write_pairs(folder / "test", sample_scenes().items(), simulator, folder / "psf.png")


def sample_portrait() -> Tensor:
    """Of Grace Hopper. It is in the public domain, and ships inside Matplotlib."""
    return read_photo(Path(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))))


def sample_scenes() -> dict[str, Tensor]:
    portrait = sample_portrait()
    page = np.full((*SIZE, 3), (235, 225, 200), np.uint8)
    for row, (word, scale) in enumerate((("lensnet", 1.1), ("no lens", 0.8), ("only a mask", 0.55)), 1):
        cv2.putText(page, word, (8, 33 * row), cv2.FONT_HERSHEY_SIMPLEX, scale, (70 * row - 50, 30, 90), 2, cv2.LINE_AA)
    angles = torch.atan2(*radial_offsets((4 * SIZE[0], 4 * SIZE[1])))
    spokes = (0.55 + 0.35 * (angles + 2.1 * torch.arange(3.0)[:, None, None]).cos()) * ((12 * angles).sin() > 0)
    return {
        "face": cover(portrait[:, 60:370, 60:460], SIZE),
        "portrait": cover(portrait, SIZE),
        "star": bin_pixels(spokes, 4),
        "text": to_tensor(page / np.float32(255)),
    }
