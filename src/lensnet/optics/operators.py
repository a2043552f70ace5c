"""Linear maps of N x C x H x W tensors, each with its sizes and its adjoint. `second @ first` composes two.

A volume of D planes is N x (D C) x H x W: its planes follow each other along the channels.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import torch
from torch import Tensor

from lensnet.optics.fourier import (
    Size,
    by_columns,
    from_cosine,
    from_spectrum,
    mix_channels,
    size_of,
    to_cosine,
    to_spectrum,
)

WINDOW_TERMS = (1, 3, 6)


class Operator(ABC):
    @property
    @abstractmethod
    def sizes(self) -> tuple[Size, Size]:
        """Height and width of what it takes, and of what it gives."""

    @abstractmethod
    def apply(self, images: Tensor, adjoint: bool) -> Tensor: ...

    @property
    def factors(self) -> tuple["Operator", ...]:
        """In the order in which they act."""
        return (self,)

    def __call__(self, light: Tensor) -> Tensor:
        return self.apply(self._checked(light, self.sizes[0]), adjoint=False)

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self.apply(self._checked(measurements, self.sizes[1]), adjoint=True)

    def __matmul__(self, first: "Operator") -> "Operator":
        if first.sizes[1] != self.sizes[0]:
            raise ValueError(f"An operator that takes {self.sizes[0]} cannot follow one that gives {first.sizes[1]}.")
        return Composition(first.factors + self.factors)

    @staticmethod
    def _checked(images: Tensor, size: Size) -> Tensor:
        if size_of(images) != size:
            raise ValueError(f"This operator takes images of {size}, not {size_of(images)}.")
        return images


@dataclass(frozen=True)
class Composition(Operator):
    parts: tuple[Operator, ...]

    @property
    def sizes(self) -> tuple[Size, Size]:
        return self.parts[0].sizes[0], self.parts[-1].sizes[1]

    @property
    def factors(self) -> tuple[Operator, ...]:
        return self.parts

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        return reduce(lambda result, part: part.apply(result, adjoint), self.parts[:: -1 if adjoint else 1], images)


@dataclass(frozen=True)
class Gain(Operator):
    gains: Tensor  # C x H x W; C may be 1

    @property
    def sizes(self) -> tuple[Size, Size]:
        return size_of(self.gains), size_of(self.gains)

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        return self.gains * images


@dataclass(frozen=True)
class ChannelMix(Operator):
    matrix: Tensor
    size: Size

    @property
    def sizes(self) -> tuple[Size, Size]:
        return self.size, self.size

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        return mix_channels(self.matrix.T if adjoint else self.matrix, images)


class PlaneMix(ChannelMix):
    """An R x D matrix, which takes a volume of D planes to one of R."""

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        matrix = self.matrix.T if adjoint else self.matrix
        return (matrix @ images.reshape(len(images), matrix.shape[1], -1)).view(len(images), -1, *self.size)


class Whitening(Gain):
    """From images to their cosine coefficients, each times a gain."""

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        return from_cosine(self.gains * images) if adjoint else self.gains * to_cosine(images)


@dataclass(frozen=True)
class Convolution(Operator):
    """`crop(sum over r of psf[r] * (window[r] x))`: a convolution whose PSF may change across the field.

    With no windows it is `crop(sum over r of psf[r] * x[r])`: each PSF has a plane of a volume to itself.

    Field and sensor both start at the corner of the FFT's period, so a PSF's pixel (i, j) carries light i rows down
    and j columns right.
    """

    spectra: Tensor  # R x C x the PSFs' rfft2; C may be 1
    fft_size: Size
    field: Size
    sensor: Size
    windows: Tensor | None = None  # R x the field's size; none for PSFs that hold everywhere

    @classmethod
    def of(cls, psfs: Tensor, field: Size, sensor: Size, windows: Tensor | None = None) -> "Convolution":
        return cls(by_columns(torch.fft.rfft2(psfs)), size_of(psfs), field, sensor, windows)

    @property
    def sizes(self) -> tuple[Size, Size]:
        return self.field, self.sensor

    @property
    def planes(self) -> int:
        return len(self.spectra) if self.windows is None else 1

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        if torch.is_grad_enabled():
            return _Convolve.apply(images, self.spectra, self, adjoint)
        return self.transform(images, adjoint)[0]

    def first_terms(self, count: int) -> "Convolution":
        return (
            self if self.windows is None else replace(self, spectra=self.spectra[:count], windows=self.windows[:count])
        )

    def power(self) -> Tensor:
        """The central PSF's squared magnitude at each frequency, averaged over the channels and planes."""
        return self.spectra[: self.planes].abs().square().mean((0, 1))

    def transform(self, images: Tensor, adjoint: bool, keep: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The result, and under `keep` the spectra of the input, from which the PSFs' gradient follows.

        On a CPU the terms go one at a time, so that their temporaries stay in the cache.
        """
        if self.windows is not None and (torch.compiler.is_exporting() or not images.is_cpu):
            return self._transform_at_once(images, self.windows[:, None], adjoint, keep)
        if adjoint:
            spectrum = to_spectrum(images, self.fft_size)
            lights = (from_spectrum(spectrum * psf, self.fft_size, self.field) for psf in self._conjugates)
            return self._joined(lights), [spectrum] * keep
        parts = (to_spectrum(part, self.fft_size) for part in self._parted(images))
        kept = list(parts) if keep else []
        return from_spectrum(_sum_products(kept or parts, self._terms), self.fft_size, self.sensor), kept

    def _transform_at_once(
        self, images: Tensor, windows: Tensor, adjoint: bool, keep: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """In few operations, which is what counts on a GPU and in an exported graph."""
        spectra = to_spectrum(images[:, None] if adjoint else images[:, None] * windows, self.fft_size)
        if adjoint:
            result = (from_spectrum(spectra * self._conjugate, self.fft_size, self.field) * windows).sum(1)
        else:
            result = from_spectrum((spectra * self.spectra).sum(1), self.fft_size, self.sensor)
        return result, list(spectra.unbind(1)) if keep else []

    def _parted(self, light: Tensor) -> Iterable[Tensor]:
        """What each PSF takes."""
        if self.windows is not None:
            return (light * window for window in self.windows)
        return [light] if self.planes == 1 else light.unflatten(1, (self.planes, -1)).unbind(1)

    def _joined(self, lights: Iterator[Tensor]) -> Tensor:
        """The adjoint of `_parted`."""
        if self.windows is not None:
            return _sum_products(lights, self.windows)
        return next(lights) if self.planes == 1 else torch.cat([light.contiguous() for light in lights], 1)

    @cached_property
    def _terms(self) -> tuple[Tensor, ...]:
        return self.spectra.detach().unbind()

    @cached_property
    def _conjugate(self) -> Tensor:
        return self.spectra.detach().conj().resolve_conj()

    @cached_property
    def _conjugates(self) -> tuple[Tensor, ...]:
        return self._conjugate.unbind()


def _sum_products(parts: Iterable[Tensor], factors: Iterable[Tensor]) -> Tensor:
    terms = zip(parts, factors, strict=True)
    part, factor = next(terms)
    return reduce(lambda total, term: total.addcmul_(*term), terms, part * factor)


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
        height, width = convolution.fft_size
        reals = torch.view_as_real(spectra).mul_(1 / (height * width))
        reals[..., 1 : (width + 1) // 2, :] *= 2  # these columns stand for their mirror images too
        return result, spectra, None, None


def around_convolution(operator: Operator) -> tuple[tuple[Operator, ...], Convolution, tuple[Operator, ...]]:
    """Its factors on the field, its convolution, and its factors on the sensor."""
    (place,) = (place for place, factor in enumerate(operator.factors) if isinstance(factor, Convolution))
    return operator.factors[:place], operator.factors[place], operator.factors[place + 1 :]  # type: ignore[return-value]


def polynomial_windows(size: Size, terms: int) -> Tensor:
    """The first Legendre polynomials over the field: a PSF that is constant, linear or quadratic in position."""
    down, across = torch.meshgrid([torch.linspace(-1, 1, n) for n in size], indexing="ij")
    quadratic = [1.5 * across**2 - 0.5, 1.5 * across * down, 1.5 * down**2 - 0.5]
    return torch.stack([torch.ones(size), across, down, *quadratic][:terms])
