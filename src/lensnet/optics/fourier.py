"""Transforms and spectra of ... x C x H x W tensors."""

import math
from functools import lru_cache
from typing import cast

import torch
from torch import Tensor

from lensnet.optics.matrix_spectrum import MatrixSpectrum

Size = tuple[int, int]


def size_of(images: Tensor) -> Size:
    return images.shape[-2], images.shape[-1]


def fast_length(length: float) -> int:
    """The first multiple of 8, at or above `length`, with no prime factor above 5."""
    eighth = math.ceil(length / 8)
    while 30**30 % eighth:
        eighth += 1
    return 8 * eighth


@lru_cache(maxsize=64)
def cosine_basis(length: int, device: torch.device | None = None, dtype: torch.dtype = torch.float32) -> Tensor:
    """The orthonormal DCT-II matrix, a wave in each row. Shared between callers: do not write to it."""
    with torch.inference_mode(False):  # the cached matrix may later serve autograd
        index = torch.arange(length, dtype=torch.float64)
        basis = torch.cos(math.pi / length * index[:, None] * (index + 0.5)) * math.sqrt(2 / length)
        basis[0] /= math.sqrt(2)
        return basis.to(dtype).to(device)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """One inner product for each of N images."""
    return (first * second).sum((1, 2, 3), keepdim=True)


def mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix @ images.flatten(-2)).unflatten(-1, size_of(images))


def to_cosine(images: Tensor) -> Tensor:
    """Orthonormal DCT-II over channels, rows and columns.

    Over channels it parts luminance from two colour differences. Over space it has no jump at the frame's edge, which
    in an FFT would drown a capture's faint detail.
    """
    channels, rows, columns = (cosine_basis(n, images.device, images.dtype) for n in images.shape[-3:])
    return mix_channels(channels, rows @ (images @ columns.T))


def from_cosine(spectra: Tensor) -> Tensor:
    """The inverse, and adjoint, of `to_cosine`."""
    channels, rows, columns = (cosine_basis(n, spectra.device, spectra.dtype) for n in spectra.shape[-3:])
    return mix_channels(channels.T, rows.T @ (spectra @ columns))


def cosine_filter(images: Tensor, gains: Tensor) -> Tensor:
    return from_cosine(to_cosine(images) * gains)


def cosine_blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur, with the edges mirrored."""
    return cosine_filter(
        images, torch.exp(-2 * (math.pi * sigma * cosine_frequencies(size_of(images))) ** 2).to(images)
    )


def cosine_frequencies(size: Size) -> Tensor:
    """Cycles per pixel of each coefficient of `to_cosine`."""
    rows, columns = (torch.arange(n) / (2 * n) for n in size)
    return torch.hypot(rows[:, None], columns)


def coarsest_block(size: Size, count: int) -> Size:
    """The rows and columns that hold about so many of the lowest cosine frequencies."""
    share = min(math.sqrt(count / math.prod(size)), 1)
    return max(round(share * size[0]), 1), max(round(share * size[1]), 1)


def fourier_frequencies(size: Size) -> Tensor:
    """Cycles per pixel of each coefficient of `rfft2`."""
    return torch.hypot(torch.fft.fftfreq(size[0])[:, None], torch.fft.rfftfreq(size[1]))


def to_spectrum(images: Tensor, fft_size: Size) -> Tensor:
    """`rfft2` at an FFT size, without transforming the rows of zeros. Memory runs column by column."""
    if torch.compiler.is_exporting():
        return cast(Tensor, MatrixSpectrum.of(images, fft_size))
    columns = torch.fft.rfft(images, fft_size[1]).mT
    return torch.fft.fft(columns, fft_size[0]).mT


def from_spectrum(spectrum: Tensor, fft_size: Size, size: Size) -> Tensor:
    """A corner of `irfft2`, without transforming the rows that are cut away."""
    if isinstance(spectrum, MatrixSpectrum):
        return spectrum.inverse(size)
    rows = torch.fft.ifft(spectrum, dim=-2)[..., : size[0], :]
    return torch.fft.irfft(rows, fft_size[1])[..., : size[1]]


def by_columns(spectra: Tensor) -> Tensor:
    """The same values, laid out as `to_spectrum` leaves its own, which makes their product several times faster."""
    return spectra.mT.contiguous().mT


def circular_filter(images: Tensor, gains: Tensor) -> Tensor:
    size = size_of(images)
    return from_spectrum(to_spectrum(images, size) * gains, size, size)


def circular_blur(images: Tensor, sigma: float) -> Tensor:
    return circular_filter(images, torch.exp(-2 * (math.pi * sigma * fourier_frequencies(size_of(images))) ** 2))


def resample_kernel(kernels: Tensor, fft_size: Size) -> Tensor:
    """The same convolution for pixels of another pitch, on which its period is `fft_size`."""
    if size_of(kernels) == fft_size:
        return kernels
    rows, columns = (min(old, new) // 2 for old, new in zip(size_of(kernels), fft_size, strict=True))
    spectra = kernels.new_zeros(*kernels.shape[:-2], fft_size[0], columns, dtype=torch.complex64)
    shared = torch.arange(1 - rows, rows)
    spectra[..., shared, :] = torch.fft.rfft2(kernels)[..., shared, :columns]
    return torch.fft.irfft2(spectra, fft_size)


def cosine_gains_for_fft(gains: Tensor, fft_size: Size) -> Tensor:
    """Gains over cosine coefficients, looked up at the frequencies of an `rfft2`."""
    rows, columns = (
        (frequencies.abs() * 2 * n).round().long().clamp(max=n - 1)
        for frequencies, n in zip(
            (torch.fft.fftfreq(fft_size[0]), torch.fft.rfftfreq(fft_size[1])), size_of(gains), strict=True
        )
    )
    return gains[..., rows, :][..., columns]


def fft_power_for_cosines(power: Tensor, fft_size: Size, size: Size) -> Tensor:
    """The power of an `rfft2`, looked up at the cosine coefficients of a frame of `size`."""
    rows, columns = ((torch.arange(n) * fft / (2 * n)).round().long() for n, fft in zip(size, fft_size, strict=True))
    return ((power + power.flip(-2).roll(1, -2)) / 2)[..., rows, :][..., columns]  # a cosine is both diagonal waves


def power_spectrum(images: Tensor) -> Tensor:
    """The smoothed mean power of N images in each cosine coefficient, C x H x W."""
    power = to_cosine(images).square().mean(0)
    return smooth_spectrum((power + 1e-14 * power.max() + 1e-20).log()).exp()


def smooth_spectrum(values: Tensor) -> Tensor:
    """Averages more widely with frequency along each axis, so that row noise and straight edges stay on the axes."""

    def smoother(length: int) -> Tensor:
        position = torch.log(torch.arange(length, device=values.device) + 2.0)
        exponents = -0.5 * ((position[:, None] - position) / 0.15) ** 2 - position
        return torch.softmax(exponents.masked_fill(exponents < -50, -torch.inf), dim=1)  # subnormal numbers are slow

    return smoother(values.shape[-2]) @ values @ smoother(values.shape[-1]).T
