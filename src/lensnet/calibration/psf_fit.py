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
from lensnet.optics.point_source import psf_kernel
from lensnet.optics.registration import peak_offset

_RIDGE = 0.3  # in pairs


def fit_psf(light: Tensor, measurements: Tensor, typical: Tensor, fft_size: Size, iterations: int = 12) -> Tensor:
    """The PSF, of the FFT's size, that best turns N x 1 x h x w light into N x 1 x H x W measurements.

    Each frequency counts by its error against `typical` measurements. Unweighted, the lowest ones, which hold nearly
    all of the energy and of the model's error, would decide everything.
    """
    height, width = size_of(measurements)
    weights = 1 / power_spectrum(typical)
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


def place_psf(pattern: Tensor, light: Tensor, measurements: Tensor, fft_size: Size) -> Tensor:
    """A measured 1 x H x W PSF on the FFT's size, under the shift and the gain that best explain the measurements."""
    (height, width), weights = size_of(measurements), 1 / power_spectrum(measurements)
    weights[:, :2, :2] = 0  # the black level lies there
    weighted, spectrum = cosine_filter(measurements, weights), torch.fft.rfft2(pattern, fft_size)
    unmoved = torch.fft.rfft2(light, fft_size) * spectrum
    correlation = torch.fft.irfft2((torch.fft.rfft2(weighted, fft_size) * unmoved.conj()).sum((0, 1)), fft_size)
    row, column = (int(index) for index in torch.unravel_index(correlation.argmax(), fft_size))
    around = correlation.roll((1 - row, 1 - column), (0, 1))[:3, :3]
    down, across = (float(peak_offset(*line)) for line in (around[:, 1], around[1]))
    psf = psf_kernel(pattern, fft_size, (-row - down, -column - across))
    predicted = torch.fft.irfft2(torch.fft.rfft2(light, fft_size) * torch.fft.rfft2(psf), fft_size)[
        ..., :height, :width
    ]
    # Fine detail is the least alike, so least squares would make the PSF too dim. The coarse shading says how bright.
    own, theirs = (images - images.mean((2, 3), keepdim=True) for images in (predicted, measurements))
    return psf * (own * theirs).sum().relu() / own.square().sum()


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
