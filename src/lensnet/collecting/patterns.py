"""Scenes designed to teach a camera, and the markers by which it is aimed."""

from dataclasses import dataclass

import numpy as np
import torch

from lensnet.devices import seeded
from lensnet.io.pixels import Image
from lensnet.optics.fourier import Size, circular_filter, fourier_frequencies
from lensnet.optics.resampling import to_array
from lensnet.simulation.scenes import procedural_scene

SCENE_SIDE = 512  # about what calibration resolves at its 0.2 megapixels
_DARKEST, _BRIGHTEST = 0.02, 0.98  # screens crush the values beyond
_PLASTIC_NUMBER = 1.324718  # its inverse powers spread any number of points evenly over a square (the R2 sequence)


def scene_size(screen: Size, capture: Size) -> Size:
    """The screen's shape, with about as many pixels along it as the camera has."""
    factor = min(max(*capture, 64), SCENE_SIDE) / max(screen)
    return max(round(screen[0] * factor), 16), max(round(screen[1] * factor), 16)


def pattern(number: int, size: Size) -> Image:
    """Textured shapes over the screen's whole range, lit most around a point that moves from one pattern to the next.

    Their edges hold every frequency and their faces show the tone curve. Filtered noise calibrates 0.3 to 1 dB worse.
    """
    with seeded(number):
        shapes = to_array(procedural_scene(size))
    shapes = (shapes / np.quantile(shapes, 0.99)).clip(0, 1) ** 0.8  # as bright as photographs, for the same noise
    down, across = _positions(size)
    centre = [(0.5 + number / _PLASTIC_NUMBER**power) % 1 for power in (1, 2)]
    spot = np.exp(-2 * ((down - centre[0]) ** 2 + (across - centre[1]) ** 2))
    return _on_screen(shapes * (0.7 + 0.3 * spot))


@dataclass(frozen=True)
class Markers:
    """Each lights half of the screen. They give the same light, so automatic exposure has no cause to move."""

    left: Image
    right: Image
    top: Image

    @classmethod
    def of(cls, size: Size) -> "Markers":
        down, across = _positions(size)
        halves = enumerate((across < 0.5, across > 0.5, down < 0.5))
        return cls(*(_on_screen(np.sqrt(_texture(seed, size)) * (0.2 + 0.8 * lit)) for seed, lit in halves))


def _texture(seed: int, size: Size) -> np.ndarray:
    """Equal power in each octave. NumPy promises that `RandomState` never changes, so later sittings get the same."""
    noise = np.random.RandomState(seed).randn(3, *size).astype(np.float32)
    frequencies = fourier_frequencies(size)
    field = circular_filter(torch.from_numpy(noise), (frequencies > 0) / (frequencies + 1 / max(size)))
    return to_array((2 * field / field.std()).sigmoid())


def _positions(size: Size) -> tuple[np.ndarray, np.ndarray]:
    return np.linspace(0, 1, size[0])[:, None, None], np.linspace(0, 1, size[1])[:, None]


def _on_screen(scene: np.ndarray) -> Image:
    return (np.round(255 * (_DARKEST + (_BRIGHTEST - _DARKEST) * scene)) / 255).astype(np.float32)
