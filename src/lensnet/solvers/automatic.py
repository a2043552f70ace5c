"""`auto`: beliefs about the noise and the scene from a PSF and the capture alone.

Frequencies are in cycles a frame, and captures have a mean of `LEVEL`, so nothing here has a scale of its own.
"""

import math

import torch
from torch import Tensor

from lensnet.optics.fourier import (
    Size,
    cosine_basis,
    cosine_frequencies,
    mix_channels,
    size_of,
    smooth_spectrum,
    to_cosine,
    to_spectrum,
)
from lensnet.optics.operators import Convolution
from lensnet.solvers.calculus import roughness
from lensnet.solvers.posterior import NEGATIVE_PENALTY, Beliefs, PosteriorDescent

LEVEL = 0.25
MARGIN = 0.05  # of the frame: light from just outside it reaches the sensor too
_SCENE_VARIANCE, _SCENE_SLOPE = 0.24, 2.5
_COLOUR_VARIANCE = 0.1  # of a colour difference, against luminance
_COLOUR_ERROR = 4.0
_TRUSTED_CYCLES = 100.0  # where one PSF's error over a real camera's field is taken to equal the signal
_SMOOTHNESS, _FLATNESS, _EDGE = 0.5, 3.5, 0.01
_SMALLEST_BINNED = 160**2


class Expectations:
    """What does not depend on the capture."""

    def __init__(self, operator: Convolution, channels: int) -> None:
        self.operator = operator
        power = operator.spectra[0].abs().square().mean(0)
        power = (power + power.flip(0).roll(1, 0)) / 2  # a cosine wave is both diagonal waves
        colour = power.new_tensor([1, _COLOUR_VARIANCE, _COLOUR_VARIANCE])[:channels, None, None]
        error = power.new_tensor([1, _COLOUR_ERROR, _COLOUR_ERROR])[:channels, None, None]

        def spectra(size: Size) -> tuple[Tensor, Tensor, Tensor]:
            rows, columns = (
                (torch.arange(n) * c / (2 * n)).round().long() for n, c in zip(size, operator.canvas, strict=True)
            )
            transfer = smooth_spectrum(power[rows][:, columns])
            cycles = cosine_frequencies(size).to(power) * math.sqrt(math.prod(operator.sensor))
            scene = (cycles**2 + 1) ** (-_SCENE_SLOPE / 2)
            scene = colour * scene * (_SCENE_VARIANCE / scene.mean())
            return transfer, scene, error * transfer * scene * ((cycles + 1) / _TRUSTED_CYCLES) ** 2

        self.sensor_error = spectra(operator.sensor)[2]
        self.transfer, self.scene, self.field_error = spectra(operator.field)
        self.roughness = roughness(operator.field).to(power)
        rows, columns = operator.canvas
        self.fine = ..., slice(rows // 4, rows - rows // 4), slice(columns // 4, None)
        fine_power = operator.spectra[0].abs().square().mean(0)[self.fine].flatten()
        self.nulls = fine_power.topk(max(len(fine_power) // 30, 1), largest=False).indices

    def noise(self, captures: Tensor) -> Tensor:
        """Points of light fill the finest frequencies as noise does, except where the PSF passes nothing."""
        parted = mix_channels(cosine_basis(captures.shape[1], captures.device), captures)
        at_nulls = to_spectrum(parted, self.operator.canvas)[self.fine].flatten(2)[..., self.nulls].abs().square()
        unexplained = at_nulls.median(2).values[..., None, None] / (math.log(2) * math.prod(self.operator.sensor))
        return torch.minimum(noise_floor(to_cosine(captures)), 1.5 * unexplained)

    def solver(self, captures: Tensor, start: Tensor | None, strength: float) -> PosteriorDescent:
        floor = self.noise(captures) + 1e-9
        beliefs = Beliefs(strength * (floor + self.sensor_error), _SMOOTHNESS / self.scene, 0.0, _FLATNESS, _EDGE)
        information = self.transfer / (strength * (floor + self.field_error))
        gains = 1 / (
            information + beliefs.precision + _FLATNESS * self.roughness / (2 * _EDGE) + 0.2 * NEGATIVE_PENALTY
        )
        return PosteriorDescent(self.operator, captures, beliefs, gains.mul, start)


def noise_floor(spectra: Tensor) -> Tensor:
    """The variance of white noise in each channel of N x C cosine spectra, from their finest quarter."""
    height, width = size_of(spectra)
    finest = spectra[..., height // 2 :, width // 2 :].flatten(2)
    return finest.square().median(2).values[..., None, None] / 0.455  # the median of a squared unit normal


def holds_fine_detail(capture: Tensor) -> bool:
    """Whether binning a 1 x C x H x W capture by two could lose detail: not if the octave below is noise too."""
    size = size_of(capture)
    if math.prod(size) < 4 * _SMALLEST_BINNED:
        return True
    spectrum = to_cosine(capture.mean(1, keepdim=True))
    frequencies = cosine_frequencies(size).to(spectrum)
    band = spectrum[0, 0][(frequencies > 0.125) & (frequencies < 0.16)]
    return bool(band.square().median() / 0.455 > 2.5 * noise_floor(spectrum))
