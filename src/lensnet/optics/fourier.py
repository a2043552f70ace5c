"""Transforms and spectra of ... x C x H x W tensors."""

import math
from functools import lru_cache

import torch
from torch import Tensor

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


def cosine_frequencies(size: Size) -> Tensor:
    """Cycles per pixel of each coefficient of `to_cosine`."""
    rows, columns = (torch.arange(n) / (2 * n) for n in size)
    return torch.hypot(rows[:, None], columns)


def fourier_frequencies(size: Size) -> Tensor:
    """Cycles per pixel of each coefficient of `rfft2`."""
    return torch.hypot(torch.fft.fftfreq(size[0])[:, None], torch.fft.rfftfreq(size[1]))


def circular_filter(images: Tensor, gains: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(images) * gains, size_of(images))


def circular_blur(images: Tensor, sigma: float) -> Tensor:
    return circular_filter(images, torch.exp(-2 * (math.pi * sigma * fourier_frequencies(size_of(images))) ** 2))


def cosine_gains_on_canvas(gains: Tensor, canvas: Size) -> Tensor:
    """Gains over cosine coefficients, looked up at the frequencies of a canvas's `rfft2`."""
    rows, columns = (
        (frequencies.abs() * 2 * n).round().long().clamp(max=n - 1)
        for frequencies, n in zip(
            (torch.fft.fftfreq(canvas[0]), torch.fft.rfftfreq(canvas[1])), size_of(gains), strict=True
        )
    )
    return gains[..., rows, :][..., columns]


def power_spectrum(images: Tensor) -> Tensor:
    """The smoothed mean power of N images in each cosine coefficient, C x H x W.

    The smoothing widens with frequency along each axis, so that row noise and an aperture's straight edges, which lie
    on the axes, stay there.
    """

    def smoother(length: int) -> Tensor:
        position = torch.log(torch.arange(length, device=images.device) + 2.0)
        return torch.softmax(-0.5 * ((position[:, None] - position) / 0.15) ** 2 - position, dim=1)

    power = to_cosine(images).square().mean(0)
    floor = 1e-14 * power.max() + 1e-20
    return (smoother(power.shape[-2]) @ (power + floor).log() @ smoother(power.shape[-1]).T).exp()
