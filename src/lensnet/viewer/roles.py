"""Tells a picture of a point source from a capture, by what it shows."""

from pathlib import PurePath

import cv2
import numpy as np

from lensnet.collecting.measures import shrunk
from lensnet.io.pixels import Image

# Of eight real cameras, the usable PSFs have a sharpness of 0.31 to 0.67, and the captures 0.02 to 0.13.
_SHARP = 0.2
_STANDS_OUT = 3.0  # a washed-out PSF is still that much sharper than its captures


def sharpness(image: Image) -> float:
    """The share of an image's amplitude that is in fine detail. A scene blurs the mask's pattern away."""
    grey = shrunk(image, 128).mean(2)
    grey = (grey - np.quantile(grey, 0.1)).clip(min=0)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), max(grey.shape) / 32)
    return float(np.linalg.norm(detail) / (np.linalg.norm(grey) + 1e-30))


def guess_psf(files: list[tuple[str, float]], needed: bool) -> int | None:
    """The place of the PSF among files with these names and sharpnesses. `needed` says that there is none yet."""
    order = sorted(range(len(files)), key=lambda place: -files[place][1])
    named = [place for place in order if PurePath(files[place][0]).name.lower().startswith("psf")]
    if sharp := [place for place in named + order if files[place][1] > _SHARP]:
        return sharp[0]
    if needed and len(order) > 1 and files[order[0]][1] > _STANDS_OUT * files[order[1]][1]:
        return order[0]
    return named[0] if named else None
