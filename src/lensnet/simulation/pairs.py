"""Simulated pairs, written as a folder."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from torch import Tensor

from lensnet.io.pixels import Image
from lensnet.io.prefetch import prefetch
from lensnet.io.writing import write_image
from lensnet.optics.point_source import psf_convolution
from lensnet.optics.resampling import to_array
from lensnet.simulation.captures import Sensor

Capturing = Callable[[Tensor], Tensor]  # N scenes to N captures


def ideal_camera(psf: Tensor, sensor: Sensor) -> Capturing:
    """One C x H x W PSF, centred on the frame, for the whole field."""
    convolution = psf_convolution(psf)
    return lambda scenes: sensor.record(convolution(scenes))


def write_pairs(folder: Path, scenes: Iterable[tuple[str, Tensor]], capture: Capturing) -> None:
    """Named C x H x W scenes and their captures, as `lensed/` and `lensless/`."""

    def files() -> Iterator[tuple[Path, Image, bool]]:
        for name, scene in scenes:
            scene = (scene * 255).round() / 255  # the capture is of the scene as stored
            yield folder / "lensed" / f"{name}.png", to_array(scene), False
            yield folder / "lensless" / f"{name}.png", to_array(capture(scene[None])[0]), True

    for _ in prefetch(lambda job: write_image(job[0], job[1], deep=job[2]), files()):
        pass
