"""Comparisons of captures that need no PSF, and that exposure and white balance do not fool."""

import math

import cv2
import numpy as np

from lensnet.io.pixels import Image, white_level

_THUMBNAIL = 24  # pixels a side: the blur of a screen is coarse, and binning leaves little noise
_MOST_GAIN = 2.0  # between two captures of one scene; with no limit, every capture would be a scaled dark frame
_SIGNATURE = 64  # pixels a side, so that a move of a sixtieth of the frame shows


def shrunk(image: Image, longest_side: int) -> Image:
    factor = min(longest_side / max(image.shape[:2]), 1)
    size = [max(round(side * factor), 1) for side in image.shape[1::-1]]
    parts = [image] if image.shape[2] <= 4 else np.dsplit(image, image.shape[2])  # OpenCV's limit
    return np.dstack([cv2.resize(part, size, interpolation=cv2.INTER_AREA) for part in parts])


def thumbnail(capture: Image) -> Image:
    return shrunk(capture, _THUMBNAIL)


def matched(image: Image, to: Image) -> Image:
    """`image` under the gain and offset of `to`, in each channel."""
    gain = (to.std((0, 1)) + 1e-12) / (image.std((0, 1)) + 1e-12)
    return (image - image.mean((0, 1))) * gain.clip(1 / _MOST_GAIN, _MOST_GAIN) + to.mean((0, 1))


def distance(image: Image, to: Image) -> float:
    """The RMS difference that no gain and offset explain."""
    return float(np.sqrt(np.square(matched(image, to) - to).mean()))


def afterimage(earlier: Image, later: Image, last_scene: Image) -> float:
    """How much more of `last_scene` one thumbnail holds than a later one, as a share of it."""
    earlier = matched(earlier, later)
    change = matched(last_scene, later) - (earlier + later) / 2  # so its noise is independent of their difference's
    return abs(float(((earlier - later) * change).sum() / (np.square(change).sum() + 1e-30)))


def saturated_share(capture: Image) -> float:
    values = capture[:: len(capture) // 256 + 1]
    brightest = float(values.max())
    if brightest == float(values.min()) < 0.05:  # all black
        return 0.0
    # Raw data less its black level stops short of full scale, so what is level with the brightest counts too.
    return float((values >= min(0.99 * white_level(brightest), brightest)).mean())


def centroid(capture: Image) -> tuple[float, float]:
    """Of the light above the capture's darkest part, as shares of its height and width."""
    light = thumbnail(capture).mean(2)
    light = light - light.min() + 1e-12
    down, across = (np.average((np.arange(len(p)) + 0.5) / len(p), weights=p) for p in (light.sum(1), light.sum(0)))
    return float(down), float(across)


def signature(first: Image, second: Image) -> np.ndarray:
    """The fine detail in which two captures differ: room light cancels, and what is left moves with the camera."""
    first, second = (shrunk(capture, _SIGNATURE) for capture in (first, second))
    difference = (matched(first, second) - second).mean(2)
    return difference - cv2.blur(difference, (7, 7))


def same_view(then: np.ndarray, now: np.ndarray) -> bool:
    """Whether two signatures, each taken twice, agree about as well as their noise lets them."""

    def correlation(a: np.ndarray, b: np.ndarray) -> float:
        return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-30))

    if then.shape != now.shape:
        return False
    possible = math.sqrt(max(correlation(*then), 0) * max(correlation(*now), 0))
    return correlation(then.mean(0), now.mean(0)) > 0.85 * possible - 0.05
