"""The Fourier transform as real matrix products, for export.

ONNX has no complex numbers, and its runtime's own transform is very slow at lengths that are not powers of two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class _Axis:
    """One Cooley-Tukey split of a period into two small products, which act down the columns of their input.

    Sample `inner * a + b` goes to frequency `k + outer * l`, and frequencies stay in the order (k, l).
    """

    def __init__(self, period: int, half: bool) -> None:
        """A `half` spectrum is that of real samples."""
        self.period, self.half = period, half
        self.inner = max(factor for factor in range(1, math.isqrt(period) + 1) if period % factor == 0)
        outer = period // self.inner
        self.kept = np.arange(outer // 2 + 1 if half else outer)
        self.frequencies = self.kept[:, None] + outer * np.arange(self.inner)
        self.mirrored = half & (2 * self.kept % outer != 0)  # these stand for their mirror images too

    def products(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """(k, part) x (part, a); and for each part and k, l x (part, b). The parts are real and imaginary."""
        first = self._waves(self.kept[:, None] * np.arange(0, length, self.inner)).transpose(2, 0, 1, 3)
        second = self._waves(self.frequencies[..., None] * np.arange(self.inner)).transpose(0, 2, 3, 1, 4)
        first = first[:, :, : 1 if self.half else 2].reshape(2 * len(self.kept), -1)
        return first, second.reshape(*second.shape[:3], -1)

    def transform(self, samples: Tensor) -> list[Tensor]:
        """From ... x parts x length x N, the two parts of the spectrum, as ... x frequencies x N."""
        length, columns = samples.shape[-2:]
        first, second = self.products(length)
        samples = F.pad(samples, (0, 0, 0, -length % self.inner)) if length % self.inner else samples
        rough = _constant(first) @ samples.reshape(-1, first.shape[1], self.inner * columns)
        rough = rough.reshape(-1, len(self.kept), 2 * self.inner, columns)
        return [(_constant(part) @ rough).reshape(*samples.shape[:-3], -1, columns) for part in second]

    def inverse(self, parts: Sequence[Tensor], length: int) -> Tensor:
        """The first `length` samples."""
        (first, second), (*batch, _, columns) = self.products(length), parts[0].shape
        second = np.concatenate(second, 1).transpose(0, 2, 1) * (1 + self.mirrored[:, None, None]) / self.period
        rough = _constant(second) @ torch.cat([part.reshape(-1, *self.frequencies.shape, columns) for part in parts], 2)
        samples = _constant(first.T) @ rough.reshape(-1, len(first), self.inner * columns)
        return samples.reshape(*batch, 1 if self.half else 2, -1, columns)[..., :length, :]

    def _waves(self, steps: np.ndarray) -> np.ndarray:
        """2 x 2 x ...: the real form of each complex factor."""
        cosines, sines = np.cos(math.tau / self.period * steps), np.sin(math.tau / self.period * steps)
        return np.array([[cosines, sines], [-sines, cosines]])


@dataclass(frozen=True)
class MatrixSpectrum:
    """Stands in for the complex tensor that `rfft2` gives."""

    real: Tensor  # ... x frequencies across x frequencies down
    imag: Tensor
    down: _Axis
    across: _Axis

    @classmethod
    def of(cls, images: Tensor, fft_size: tuple[int, int]) -> "MatrixSpectrum":
        down, across = _Axis(fft_size[0], half=True), _Axis(fft_size[1], half=False)
        real, imag = across.transform(torch.stack(down.transform(images.unsqueeze(-3)), -3).mT)
        return cls(real, imag, down, across)

    def inverse(self, size: tuple[int, int]) -> Tensor:
        half = self.across.inverse((self.real, self.imag), size[1]).mT
        return self.down.inverse(half.chunk(2, -3), size[0]).flatten(-4, -2)

    def __mul__(self, gains: Tensor) -> "MatrixSpectrum":
        """`gains` are laid out as `rfft2` leaves them, and are those of a real kernel."""
        height, width = self.down.period, self.across.period
        rows, columns = self.down.frequencies.ravel(), self.across.frequencies.reshape(-1, 1)
        signs = np.where(columns > width // 2, -1, 1)
        places = torch.from_numpy((signs * rows) % height * (width // 2 + 1) + (signs * columns) % width)
        real, imag = (part.flatten(-2)[..., places] for part in torch.view_as_real(gains).unbind(-1))
        imag = imag * _constant(signs)
        return replace(self, real=self.real * real - self.imag * imag, imag=self.real * imag + self.imag * real)

    def addcmul_(self, other: "MatrixSpectrum", gains: Tensor) -> "MatrixSpectrum":
        product = other * gains
        return replace(self, real=self.real + product.real, imag=self.imag + product.imag)

    def sum(self, axis: int) -> "MatrixSpectrum":
        return replace(self, real=self.real.sum(axis), imag=self.imag.sum(axis))


def _constant(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
