"""Pairs for a camera of which only the PSF is known."""

import math
from pathlib import Path

from torch import Tensor

from lensnet.budget import Progress, Reporter
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import shrink
from lensnet.simulation.imperfect import ImperfectCamera, varied_scene
from lensnet.simulation.pairs import Capturing, write_pairs
from lensnet.simulation.photos import Photos


def imperfect_camera(point_source: Tensor, most_pixels: int) -> tuple[Capturing, Size]:
    height, width = size_of(point_source)
    binning = math.ceil(math.sqrt(height * width / most_pixels))
    size = height // binning, width // binning
    return ImperfectCamera(clean_psf(shrink(point_source[None], size)[0])), size


def write_varied_pairs(
    folder: Path, capture: Capturing, size: Size, count: int, photos: list[Path], report: Reporter
) -> None:
    library = Photos(photos, size) if photos else None

    def scene(number: int) -> tuple[str, Tensor]:
        report(Progress("Simulating pairs", number / count))
        return str(number), varied_scene(size, library)

    write_pairs(folder, map(scene, range(count)), capture)
