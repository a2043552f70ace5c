"""The camera as a linear map from a field of light to the sensor, with its adjoint."""

from dataclasses import dataclass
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
        return cls(torch.fft.rfft2(psfs), windows, size_of(psfs), sensor)

    def __call__(self, light: Tensor) -> Tensor:
        return _Convolve.apply(light, self.spectra, self, False)

    def adjoint(self, measurement: Tensor) -> Tensor:
        return _Convolve.apply(measurement, self.spectra, self, True)

    def transform(self, images: Tensor, adjoint: bool) -> tuple[Tensor, Tensor]:
        """The result, and the spectra of the input, from which the PSFs' gradient follows."""
        if adjoint:
            spectrum = torch.fft.rfft2(images, self.canvas)
            light = images.new_zeros(*images.shape[:-2], *size_of(self.windows))
            for conjugate, window in zip(self._conjugates, self.windows, strict=True):
                light.addcmul_(self._from_spectrum(spectrum * conjugate, size_of(window)), window)
            return light, spectrum
        parts = torch.fft.rfft2(images * self.windows[:, None, None], self.canvas)
        total = parts[0] * self.spectra[0]
        for part, psf in zip(parts[1:], self.spectra[1:], strict=True):
            total.addcmul_(part, psf)
        return self._from_spectrum(total, self.sensor).contiguous(), parts

    @cached_property
    def _conjugates(self) -> Tensor:
        return self.spectra.detach().conj().resolve_conj()

    def _from_spectrum(self, spectrum: Tensor, size: Size) -> Tensor:
        rows = torch.fft.ifft(spectrum, dim=-2)[..., : size[0], :]  # the rest would only be cropped away
        return torch.fft.irfft(rows, self.canvas[1])[..., : size[1]]


class _Convolve(torch.autograd.Function):
    """Backpropagates by the adjoint. Autograd's own way through a real FFT takes complex ones of twice the size."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, spectra: Tensor, convolution: Convolution, adjoint: bool) -> Tensor:
        result, parts = convolution.transform(images, adjoint)
        ctx.convolution, ctx.adjoint = convolution, adjoint
        ctx.save_for_backward(parts if spectra.requires_grad else None)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        convolution: Convolution = ctx.convolution
        result, parts = convolution.transform(gradient, not ctx.adjoint)
        if not ctx.needs_input_grad[1]:
            return result, None, None, None
        (saved,) = ctx.saved_tensors
        fields, sensor = (parts, saved) if ctx.adjoint else (saved, parts)
        spectra = (fields * sensor.conj()).sum(1).sum_to_size(convolution.spectra.shape).conj_physical_()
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
