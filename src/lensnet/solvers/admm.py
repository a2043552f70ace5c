"""ADMM with total variation (Antipa et al. 2017)."""

import math

import torch
from torch import Tensor

from lensnet.optics.fourier import Size, fourier_frequencies
from lensnet.optics.operators import Convolution

# The splits' weights: the sensor's, then the other two as multiples of it and of the PSF's `detail_power`.
_SENSOR, _EDGES, _LIGHT = 0.003, 150.0, 15.0


def detail_power(operator: Convolution) -> float:
    """The PSF's power where a picture's detail lies. Its mean power would be that of its glow."""
    power, side = operator.spectra[0].abs().square().mean(0), math.sqrt(math.prod(operator.sensor))
    cycles = fourier_frequencies(operator.canvas).to(power) * side / min(30, side / 4)
    return float(power[(cycles > 0.5) & (cycles < 1.5)].median())


class Admm:
    """Minimises `|crop(h * x) - y|^2 / 2 + weight |D x|_1` over light that is not negative and lies in the field.

    `h * x`, `D x` and `x` are each split off, so that every update is in closed form. Each split keeps one array,
    `s = K x + dual`: its proximal step gives `z`, x is fitted to `2 z - s`, and `s` gains `K x - z`.
    """

    def __init__(
        self, operator: Convolution, measurements: Tensor, start: Tensor | None = None, *, weight: float = 0.0
    ) -> None:
        self.operator, self.measurements = operator, measurements
        self.spectrum = operator.spectra[0].contiguous()
        power = self.spectrum.abs().square()
        edges, light = _EDGES * detail_power(operator), _LIGHT * detail_power(operator)
        rows, columns = (2 - 2 * torch.cos(2 * torch.pi * torch.arange(n).to(power) / n) for n in operator.canvas)
        inverse = 1 / (power + edges * (rows[:, None] + columns[: power.shape[-1]]) + light)
        self.gains = self.spectrum.conj() * inverse, (light * inverse).to(self.spectrum.dtype)
        self.threshold = weight / (_SENSOR * edges)

        canvas = measurements.new_zeros(*measurements.shape[:2], *operator.canvas)
        if start is not None:
            _corner(canvas, operator.field).copy_(start)
        self.fitted, self.light = canvas, canvas.clone()
        self.blurred = self._inverse(torch.fft.rfft2(canvas) * self.spectrum)
        self.edges = [canvas.roll(-1, axis) - canvas for axis in (2, 3)]

    @property
    def estimate(self) -> Tensor:
        return _corner(self.fitted, self.operator.field).relu()

    def step(self) -> None:
        sensor, field = self.operator.sensor, self.operator.field
        pull = (self.measurements - _corner(self.blurred, sensor)).div_(1 + _SENSOR)
        _corner(self.blurred, sensor).add_(pull, alpha=2)

        target = self.light.neg()
        _corner(target, field).abs_()
        _corner(self.light, field).clamp_(max=0)
        duals = [steps.clamp(-self.threshold, self.threshold) for steps in self.edges]
        for axis, steps, dual in zip((2, 3), self.edges, duals, strict=True):
            _add_difference(target, steps.sub_(dual, alpha=2), axis, 1, _EDGES / _LIGHT)

        spectrum = torch.fft.rfft2(self.blurred).mul_(self.gains[0]).addcmul_(torch.fft.rfft2(target), self.gains[1])
        self.fitted = self._inverse(spectrum)
        self.blurred = self._inverse(spectrum.mul_(self.spectrum))

        _corner(self.blurred, sensor).sub_(pull)
        self.light += self.fitted
        self.edges = [_add_difference(dual, self.fitted, axis, -1, 1) for axis, dual in zip((2, 3), duals, strict=True)]

    def _inverse(self, spectrum: Tensor) -> Tensor:
        return torch.fft.irfft2(spectrum, self.operator.canvas)


def _corner(images: Tensor, size: Size) -> Tensor:
    return images[..., : size[0], : size[1]]


def _add_difference(total: Tensor, images: Tensor, axis: int, shift: int, factor: float) -> Tensor:
    """`total += factor (roll(images, shift) - images)`, with no copy. A shift of -1 gives D, and 1 its adjoint."""
    length = images.shape[axis]
    shift %= length
    total.narrow(axis, shift, length - shift).add_(images.narrow(axis, 0, length - shift), alpha=factor)
    total.narrow(axis, 0, shift).add_(images.narrow(axis, length - shift, shift), alpha=factor)
    return total.sub_(images, alpha=factor)
