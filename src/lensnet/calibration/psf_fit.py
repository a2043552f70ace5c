"""One PSF from pairs, by least squares: a capture is as linear in the PSF as it is in the scene."""

import torch
from torch import Tensor

from lensnet.optics.fourier import (
    Size,
    circular_blur,
    circular_filter,
    cosine_filter,
    cosine_gains_for_fft,
    fourier_frequencies,
    power_spectrum,
    size_of,
)

_RIDGE = 0.3  # in pairs


def fit_psf(light: Tensor, measurements: Tensor, fft_size: Size, iterations: int = 12) -> Tensor:
    """The PSF, of the FFT's size, that best turns N x 1 x h x w light into N x 1 x H x W measurements.

    Each frequency counts by its relative error. Unweighted, the lowest ones, which hold nearly all of the energy and
    of the model's error, would decide everything.
    """
    height, width = size_of(measurements)
    weights = 1 / power_spectrum(measurements)
    spectra = torch.fft.rfft2(light, fft_size)
    conjugates = spectra.conj().resolve_conj()
    coverage = height * width / (fft_size[0] * fft_size[1])
    diagonal = (spectra * conjugates).real.sum(0) * cosine_gains_for_fft(weights, fft_size) * coverage
    ridge = _RIDGE / len(light) * diagonal + 1e-4 * diagonal.median()

    def correlate(residuals: Tensor) -> Tensor:
        weighted = torch.fft.rfft2(cosine_filter(residuals, weights), fft_size)
        return torch.fft.irfft2((conjugates * weighted).sum(0), fft_size)

    def normal(psf: Tensor) -> Tensor:
        predicted = torch.fft.irfft2(spectra * torch.fft.rfft2(psf), fft_size)[..., :height, :width]
        return correlate(predicted) + circular_filter(psf, ridge)

    residual = correlate(measurements)
    psf, direction, last = torch.zeros_like(residual), torch.zeros_like(residual), 1.0
    for _ in range(iterations):
        step = circular_filter(residual, 1 / (diagonal + ridge))
        progress = float((residual * step).sum())
        direction, last = step + progress / last * direction, progress
        response = normal(direction)
        length = progress / (direction * response).sum()
        psf, residual = psf + length * direction, residual - length * response
    return psf


def denoise_psf(psf: Tensor, chance: Tensor) -> Tensor:
    """Keep the frequencies, then the places, where `psf` stands above `chance`: a fit to pairs that do not match."""
    rings = (fourier_frequencies(size_of(psf)) * 48).long().flatten()
    power, noise = (
        torch.bincount(rings, torch.fft.rfft2(image).abs().square().flatten()).clamp(min=1e-20)
        for image in (psf, chance)
    )
    gains = (1 - noise / power).relu()[rings].view(psf.shape[-2], -1)
    psf, chance = circular_filter(psf, gains), circular_filter(chance, gains)
    glow = circular_blur(psf, 3)
    detail = psf - glow
    local_power = circular_blur(detail**2, 2).clamp(min=1e-20)
    local_noise = circular_blur((chance - circular_blur(chance, 3)) ** 2, 6)
    return glow + detail * (1 - local_noise / local_power).clamp(0, 1)
