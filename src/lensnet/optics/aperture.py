"""The aperture that bounds a PSF's pattern, and the few ways in which optics change that pattern across the field."""

import math

import torch
from torch import Tensor

from lensnet.optics.fourier import circular_blur

# Shares of the frame's side, chosen on the DiffuserCam: the blur that joins a pattern's lines, and the rim's width.
_GLOW, _RIM = 0.012, 0.02


class Aperture:
    """Of an H x W PSF that wraps round its FFT's period, on a sensor whose mean side is `side` pixels.

    The aperture and the mask lie in different planes, so the aperture's shadow slides over the pattern as a point
    moves. A PSF therefore changes most on its rim.
    """

    def __init__(self, psf: Tensor, side: float) -> None:
        glow = circular_blur(psf, _GLOW * side)
        self.psf, self.shift = psf, [_to_middle(glow.relu().square().sum(1 - axis)) for axis in (0, 1)]
        lit = (glow > 0.35 * glow.square().sum() / glow.sum()).float().roll(self.shift, (0, 1))
        down, across = (lit.cummax(axis).values * lit.flip(axis).cummax(axis).values.flip(axis) for axis in (0, 1))
        self.opening = circular_blur(self._in_place(down * across), _RIM * side)

    @property
    def rim(self) -> Tensor:
        """1 on the opening's edge, falling to 0 on both sides."""
        return 4 * (self.opening * (1 - self.opening)).relu()

    def slide(self) -> Tensor:
        """2 x H x W: the PSF's change as the opening moves a pixel across, and a pixel down."""
        slopes = torch.stack([self.opening.roll(1, axis) - self.opening.roll(-1, axis) for axis in (1, 0)]) / 2
        return slopes * self.psf / self.opening.clamp(min=0.5)

    def deformations(self) -> Tensor:
        """18 x H x W: the pattern moved a pixel down, a pixel across, or dimmed, by each quadratic over the opening."""
        radius = float(self.opening.sum().sqrt()) / 2 + 1
        down, across = torch.meshgrid(
            [((torch.arange(n) - n // 2) / radius).clamp(-1.5, 1.5) for n in self.psf.shape], indexing="ij"
        )
        quadratics = torch.stack([down**0, down, across, down**2 - 1 / 3, down * across, across**2 - 1 / 3])
        pattern = circular_blur(self.psf, 0.5) * (4 * circular_blur(self.opening, 3)).clamp(0, 1)
        changes = torch.stack([*(pattern.roll(-1, axis) - pattern.roll(1, axis) for axis in (0, 1)), pattern]) / 2
        return (changes[:, None] * self._in_place(quadratics)).flatten(0, 1)

    def _in_place(self, centred: Tensor) -> Tensor:
        return centred.roll([-step for step in self.shift], (-2, -1))


def _to_middle(profile: Tensor) -> int:
    """The roll that brings a periodic profile's centroid to the middle."""
    turns = (profile * torch.exp(2j * math.pi * torch.arange(len(profile)) / len(profile))).sum().angle() / math.tau
    return len(profile) // 2 - round(float(turns) * len(profile))
