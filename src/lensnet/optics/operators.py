"""The camera as a linear map from a field of light to the sensor, with its adjoint."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lensnet.optics.fourier import Size, mix_channels, size_of


@dataclass(frozen=True)
class Convolution:
    """`crop(sum over r of psf[r] * (window[r] x))`: a convolution whose PSF may change across the field.

    Field and sensor both start at the corner of a periodic canvas, so a PSF's pixel (i, j) carries light i rows down
    and j columns right.
    """

    spectra: Tensor  # R x C x the canvas's rfft2; C may be 1
    windows: Tensor  # R x the field's size
    canvas: Size
    sensor: Size

    @classmethod
    def of(cls, psfs: Tensor, windows: Tensor, sensor: Size) -> "Convolution":
        spectra = torch.fft.rfft2(psfs).mT.contiguous().mT  # column by column, as `_to_spectrum` leaves them
        return cls(spectra, windows, size_of(psfs), sensor)

    def __call__(self, light: Tensor) -> Tensor:
        return _Convolve.apply(light, self.spectra, self, False)

    def adjoint(self, measurement: Tensor) -> Tensor:
        return _Convolve.apply(measurement, self.spectra, self, True)

    def first_terms(self, count: int) -> "Convolution":
        return replace(self, spectra=self.spectra[:count], windows=self.windows[:count])

    def transform(self, images: Tensor, adjoint: bool, keep: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The result, and under `keep` the spectra of the input, from which the PSFs' gradient follows.

        The terms go one at a time, so that their temporaries stay in the cache.
        """
        if adjoint:
            spectrum = self._to_spectrum(images)
            parts = (self._from_spectrum(spectrum * psf, size_of(self.windows)) for psf in self._conjugates)
            return _sum_of_products(parts, self.windows), [spectrum] * keep
        parts = (self._to_spectrum(images * window) for window in self.windows)
        kept = list(parts) if keep else []
        return self._from_spectrum(_sum_of_products(kept or parts, self.spectra), self.sensor).contiguous(), kept

    @cached_property
    def _conjugates(self) -> Tensor:
        return self.spectra.detach().conj().resolve_conj()

    def _to_spectrum(self, images: Tensor) -> Tensor:
        rows = torch.fft.rfft(images, self.canvas[1])  # the rows that padding adds would transform to zeros
        return torch.fft.fft(rows, self.canvas[0], dim=-2)

    def _from_spectrum(self, spectrum: Tensor, size: Size) -> Tensor:
        rows = torch.fft.ifft(spectrum, dim=-2)[..., : size[0], :]  # the rest would only be cropped away
        return torch.fft.irfft(rows, self.canvas[1])[..., : size[1]]


def _sum_of_products(parts: Iterable[Tensor], factors: Tensor) -> Tensor:
    pairs = zip(parts, factors, strict=True)
    total = torch.mul(*next(pairs))
    for part, factor in pairs:
        total.addcmul_(part, factor)
    return total


class _Convolve(torch.autograd.Function):
    """Backpropagates by the adjoint. Autograd's own way through a real FFT takes complex ones of twice the size."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, spectra: Tensor, convolution: Convolution, adjoint: bool) -> Tensor:
        result, parts = convolution.transform(images, adjoint, keep=ctx.needs_input_grad[1])
        ctx.convolution, ctx.adjoint = convolution, adjoint
        ctx.save_for_backward(*parts)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        convolution: Convolution = ctx.convolution
        result, parts = convolution.transform(gradient, not ctx.adjoint, keep=ctx.needs_input_grad[1])
        if not ctx.needs_input_grad[1]:
            return result, None, None, None
        fields, (sensor,) = (parts, ctx.saved_tensors) if ctx.adjoint else (ctx.saved_tensors, parts)
        sensor = sensor.conj_physical()
        spectra = torch.stack([(field * sensor).sum(0) for field in fields])
        spectra = spectra.sum_to_size(convolution.spectra.shape).conj_physical_()
        height, width = convolution.canvas
        spectra[..., 1 : (width + 1) // 2] *= 2  # these columns stand for their mirror images too
        return result, spectra / (height * width), None, None


@dataclass(frozen=True)
class CameraOperator:
    """`flat . convolution(falloff . colour x)`."""

    colour: Tensor  # C x C
    falloff: Tensor  # C x field
    convolution: Convolution
    flat: Tensor  # C x sensor

    def __call__(self, light: Tensor) -> Tensor:
        return self.flat * self.convolution(self.falloff * mix_channels(self.colour, light))

    def adjoint(self, measurement: Tensor) -> Tensor:
        return mix_channels(self.colour.T, self.falloff * self.convolution.adjoint(self.flat * measurement))


WINDOW_TERMS = (1, 3, 6)


def polynomial_windows(size: Size, terms: int) -> Tensor:
    """The first Legendre polynomials over the field: a PSF that is constant, linear or quadratic in position."""
    down, across = torch.meshgrid([torch.linspace(-1, 1, n) for n in size], indexing="ij")
    quadratic = [1.5 * across**2 - 0.5, 1.5 * across * down, 1.5 * down**2 - 0.5]
    return torch.stack([torch.ones(size), across, down, *quadratic][:terms])
