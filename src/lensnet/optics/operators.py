"""The camera as a linear map from a field of light to the sensor, with its adjoint."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lensnet.optics.fourier import Size, by_columns, from_spectrum, mix_channels, size_of, to_spectrum


@dataclass(frozen=True)
class Convolution:
    """`crop(sum over r of psf[r] * (window[r] x))`: a convolution whose PSF may change across the field.

    Field and sensor both start at the corner of a periodic canvas, so a PSF's pixel (i, j) carries light i rows down
    and j columns right.
    """

    spectra: Tensor  # R x C x the canvas's rfft2; C may be 1
    windows: Tensor  # R x the field's size; the first is all ones
    canvas: Size
    sensor: Size

    @classmethod
    def of(cls, psfs: Tensor, windows: Tensor, sensor: Size) -> "Convolution":
        return cls(by_columns(torch.fft.rfft2(psfs)), windows, size_of(psfs), sensor)

    @property
    def field(self) -> Size:
        return size_of(self.windows)

    def __call__(self, light: Tensor) -> Tensor:
        return self._apply(light, adjoint=False)

    def adjoint(self, measurement: Tensor) -> Tensor:
        return self._apply(measurement, adjoint=True)

    def first_terms(self, count: int) -> "Convolution":
        return replace(self, spectra=self.spectra[:count], windows=self.windows[:count])

    def transform(self, images: Tensor, adjoint: bool, keep: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The result, and under `keep` the spectra of the input, from which the PSFs' gradient follows.

        The terms go one at a time, so that their temporaries stay in the cache.
        """
        if adjoint:
            spectrum = to_spectrum(images, self.canvas)
            first, *others = self._conjugates
            light = from_spectrum(spectrum * first, self.canvas, self.field)
            rest = (from_spectrum(spectrum * psf, self.canvas, self.field) for psf in others)
            return _add_products(light.contiguous() if others else light, rest, self.windows[1:]), [spectrum] * keep
        windowed = (images * window if term else images for term, window in enumerate(self.windows))
        parts = (to_spectrum(part, self.canvas) for part in windowed)
        kept = list(parts) if keep else []
        terms = iter(kept or parts)
        total = _add_products(next(terms) * self._terms[0], terms, self._terms[1:])
        return from_spectrum(total, self.canvas, self.sensor), kept

    def _apply(self, images: Tensor, adjoint: bool) -> Tensor:
        if torch.is_grad_enabled():
            return _Convolve.apply(images, self.spectra, self, adjoint)
        return self.transform(images, adjoint)[0]

    @cached_property
    def _terms(self) -> tuple[Tensor, ...]:
        return self.spectra.detach().unbind()

    @cached_property
    def _conjugates(self) -> tuple[Tensor, ...]:
        return self.spectra.detach().conj().resolve_conj().unbind()


def _add_products(total: Tensor, parts: Iterable[Tensor], factors: Iterable[Tensor]) -> Tensor:
    for part, factor in zip(parts, factors, strict=True):
        total = total.addcmul_(part, factor)
    return total


class _Convolve(torch.autograd.Function):
    """Backpropagates by the adjoint. Autograd's own way through a real FFT takes complex ones of twice the size."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, spectra: Tensor, convolution: Convolution, adjoint: bool) -> Tensor:
        result, parts = convolution.transform(images, adjoint, keep=ctx.needs_input_grad[1])
        ctx.convolution, ctx.adjoint = convolution, adjoint
        ctx.save_for_backward(*parts)
        return result.contiguous()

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
