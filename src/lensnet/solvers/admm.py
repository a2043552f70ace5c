"""ADMM with total variation (Antipa et al. 2017)."""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, fourier_frequencies, mix_channels
from lensnet.optics.operators import ChannelMix, Convolution, Gain, Operator, around_convolution
from lensnet.solvers.total_variation import add_difference, roughness

# The splits' weights: the sensor's, then the other two as multiples of it and of the PSF's `detail_power`. They were
# chosen for the best picture at 100 steps, on real and simulated cameras.
_SENSOR, _EDGES, _LIGHT = 0.003, 150.0, 15.0


def detail_power(convolution: Convolution, detail: float = 30) -> float:
    """The PSF's power where a picture's detail lies, in cycles a frame. Its mean would be that of its glow."""
    power, side = convolution.power(), math.sqrt(math.prod(convolution.sensor))
    cycles = fourier_frequencies(convolution.fft_size).to(power) * side / min(detail, side / 4)
    return float(power[(cycles > 0.5) & (cycles < 1.5)].median())


class Admm:
    """Minimises `|A x - y|^2 / 2 + weight |D x|_1 + sparsity |x|_1` over light that is not negative.

    The convolution's result, `D x` and `x` are each split off, so that every update is in closed form. Where gains or
    windows stand before the PSFs, each PSF gets a weighted copy of x. Each split keeps one array, `s = K x + dual`: its
    proximal step gives `z`, x is fitted to `2 z - s`, and `s` gains `K x - z`. The priors act in the sensor's colours.
    Of a volume, each plane is its own PSF's copy, and total variation acts within the planes.
    """

    def __init__(
        self,
        operator: Operator,
        measurements: Tensor,
        start: Tensor | None = None,
        *,
        weight: float = 0.0,
        sparsity: float = 0.0,
    ) -> None:
        before, self.convolution, after = around_convolution(operator)
        convolution, one = self.convolution, measurements.new_ones(1, 1, 1)
        falloff, flat = (
            reduce(torch.mul, (part.gains for part in parts if isinstance(part, Gain)), one)
            for parts in (before, after)
        )
        self.mixes = [part.matrix for part in before if isinstance(part, ChannelMix)]
        self.spectra, self.shares = convolution.spectra.contiguous()[:, None], one[None, None]
        self.planes = convolution.planes
        self.plain = falloff is one and convolution.windows is None
        if not self.plain:  # x comes first, and has no PSF
            shares = (one if convolution.windows is None else convolution.windows)[:, None, None] * falloff
            self.shares = torch.cat([torch.ones_like(shares[:1]), shares])
            self.spectra = F.pad(self.spectra, (0, 0) * 4 + (1, 0))
        self.norm = self.shares.square().sum(0)
        self.data, self.slope = flat * measurements / (flat**2 + _SENSOR), flat**2 / (flat**2 + _SENSOR)

        # At each frequency the copies' system is diagonal plus rank one (Sherman and Morrison 1950).
        edges, light = _EDGES * detail_power(convolution), _LIGHT * detail_power(convolution)
        diagonal = torch.full_like(self.spectra[:, :, :1].real, light)
        diagonal[: self.planes] += edges * roughness(convolution.fft_size, periodic=True).to(diagonal)
        self.scaling = (light / diagonal).to(self.spectra.dtype)
        self.correction = self.spectra.conj() / diagonal / (1 + (self.spectra.abs().square() / diagonal).sum(0))
        if len(self.spectra) == 1:  # one copy's system is a number
            self.scaling = self.scaling * (1 - self.correction * self.spectra)
        self.threshold, self.shrinkage = weight / (_SENSOR * edges), sparsity / (_SENSOR * light)

        self.copies = measurements.new_zeros(len(self.spectra), *measurements.shape[:2], *convolution.fft_size)
        if start is not None:
            mixed = reduce(lambda light, matrix: mix_channels(matrix, light), self.mixes, start)
            _corner(self.copies, convolution.field).copy_(
                self.shares * mixed.unflatten(1, (self.planes, -1)).movedim(1, 0)
            )
        self.fitted = self.copies[: self.planes].clone()
        self.edges = [add_difference(torch.zeros_like(self.fitted), self.fitted, axis) for axis in (3, 4)]
        self.blurred = self._inverse(_total(torch.fft.rfft2(self.copies) * self.spectra))

    @property
    def estimate(self) -> Tensor:
        mixed = _corner(self.fitted, self.convolution.field).movedim(0, 1).flatten(1, 2)
        return reduce(lambda light, matrix: mix_channels(matrix.inverse(), light), self.mixes[::-1], mixed).relu()

    def step(self) -> None:
        sensor, field = self.convolution.sensor, self.convolution.field
        move = torch.addcmul(self.data, self.slope, _corner(self.blurred, sensor), value=-1)
        _corner(self.blurred, sensor).add_(move, alpha=2)

        lit = _corner(self.copies, field)
        projected = lit if self.plain else (lit * self.shares).sum(0) / self.norm
        allowed = (projected - self.shrinkage / self.norm).relu_()
        targets = self.copies.neg()
        _corner(targets, field).addcmul_(self.shares, allowed, value=2)
        lit.addcmul_(self.shares, allowed, value=-1)
        duals = [steps.clamp(-self.threshold, self.threshold) for steps in self.edges]
        for axis, steps, dual in zip((3, 4), self.edges, duals, strict=True):
            add_difference(
                targets[: self.planes], steps.sub_(dual, alpha=2), axis, adjoint=True, factor=_EDGES / _LIGHT
            )

        spectra, blurred = torch.fft.rfft2(targets).mul_(self.scaling), torch.fft.rfft2(self.blurred)
        spectra.addcmul_(
            self.correction, blurred if len(spectra) == 1 else blurred.sub_(_total(spectra * self.spectra))
        )
        fitted = self._inverse(spectra)
        self.fitted, self.blurred = fitted[: self.planes], self._inverse(_total(spectra.mul_(self.spectra)))

        _corner(self.blurred, sensor).sub_(move)
        self.copies += fitted
        self.edges = [add_difference(dual, self.fitted, axis) for axis, dual in zip((3, 4), duals, strict=True)]

    def _inverse(self, spectra: Tensor) -> Tensor:
        return torch.fft.irfft2(spectra, self.convolution.fft_size)


def _corner(images: Tensor, size: Size) -> Tensor:
    return images[..., : size[0], : size[1]]


def _total(copies: Tensor) -> Tensor:
    return copies[0] if len(copies) == 1 else copies.sum(0)
