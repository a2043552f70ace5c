"""Simulated pairs, written as a folder."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from torch import Tensor

from lensnet.io.pixels import Image
from lensnet.io.prefetch import prefetch
from lensnet.io.writing import lossless_suffix, write_image
from lensnet.optics.resampling import to_array
from lensnet.simulation.captures import Simulator


def write_pairs(
    folder: Path, scenes: Iterable[tuple[str, Tensor]], simulator: Simulator, psf: Path | None = None
) -> None:
    """Named C x H x W scenes and their captures, as `lensed/` and `lensless/`; and the camera's `psf`."""
    suffix = lossless_suffix(simulator.camera.framing.channels)

    def files() -> Iterator[tuple[Path, Image, bool]]:
        for name, scene in scenes:
            scene = (scene * 255).round() / 255  # the capture is of the scene as stored
            yield folder / "lensed" / f"{name}{suffix}", to_array(scene), False
            yield folder / "lensless" / f"{name}{suffix}", to_array(simulator(scene[None])[0]), True
        if psf:
            yield (
                psf.with_suffix(suffix),
                to_array(simulator.camera.framing.as_point_source(simulator.camera.point_image())),
                True,
            )

    for _ in prefetch(lambda job: write_image(job[0], job[1], deep=job[2]), files()):
        pass
