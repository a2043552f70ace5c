"""The Fourier transform as real matrix products, for export.

ONNX has no complex numbers, and its runtime's own transform is very slow at lengths that are not powers of two.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class MatrixSpectrum:
    """Stands in for the complex tensor that `rfft2` gives."""

    real: Tensor
    imag: Tensor

    @classmethod
    def of(cls, images: Tensor, fft_size: tuple[int, int]) -> "MatrixSpectrum":
        return cls.of_extended(images, np.eye(fft_size[0], images.shape[-2]), np.eye(fft_size[1], images.shape[-1]))

    @classmethod
    def of_extended(cls, images: Tensor, rows: np.ndarray, columns: np.ndarray) -> "MatrixSpectrum":
        """Of `rows @ images @ columns.T`, at the cost of the images alone."""
        across = np.fft.rfft(columns, axis=0).T
        half = cls(images @ _constant(across.real), images @ _constant(across.imag))
        return half._mix_rows(np.fft.fft(rows, axis=0))

    def inverse(self, fft_size: tuple[int, int], size: tuple[int, int]) -> Tensor:
        half = self._mix_rows(_waves(fft_size[0], size[0], fft_size[0]).conj() / fft_size[0])
        across = _waves(fft_size[1], fft_size[1] // 2 + 1, size[1]) / fft_size[1]
        across[1 : (fft_size[1] + 1) // 2] *= 2  # these columns stand for their mirror images too
        return half.real @ _constant(across.real) + half.imag @ _constant(across.imag)

    def __mul__(self, gains: Tensor) -> "MatrixSpectrum":
        real, imag = torch.view_as_real(gains).unbind(-1)
        return MatrixSpectrum(self.real * real - self.imag * imag, self.real * imag + self.imag * real)

    def addcmul_(self, other: "MatrixSpectrum", gains: Tensor) -> "MatrixSpectrum":
        product = other * gains
        return MatrixSpectrum(self.real + product.real, self.imag + product.imag)

    def sum(self, axis: int) -> "MatrixSpectrum":
        return MatrixSpectrum(self.real.sum(axis), self.imag.sum(axis))

    def _mix_rows(self, matrix: np.ndarray) -> "MatrixSpectrum":
        """A complex product from three real ones."""
        shared = _constant(matrix.real) @ (self.real + self.imag)
        return MatrixSpectrum(
            shared - _constant(matrix.real + matrix.imag) @ self.imag,
            shared + _constant(matrix.imag - matrix.real) @ self.real,
        )


def _waves(period: int, rows: int, columns: int) -> np.ndarray:
    return np.exp(-2j * np.pi / period * np.outer(np.arange(rows), np.arange(columns)))


def _constant(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))
