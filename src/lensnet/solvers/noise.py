"""The noise of a camera that was not calibrated: the sensor's, read from a capture, and that of trusting one PSF."""

import math

import torch
from torch import Tensor

from lensnet.optics.fourier import (
    Size,
    cosine_basis,
    fft_power_for_cosines,
    mix_channels,
    size_of,
    smooth_spectrum,
    to_cosine,
    to_spectrum,
)
from lensnet.optics.operators import Convolution
from lensnet.solvers.prior import cycles_a_frame, natural_power

MEDIAN_SQUARE = 0.455  # of a unit normal
# These two were chosen on DiffuserCam pairs.
_TRUSTED_CYCLES = 100.0  # a frame: where one PSF's error over the field equals the signal
_COLOUR_ERROR = 4.0  # of a colour difference, against luminance


def psf_error(convolution: Convolution, size: Size, channels: int) -> tuple[Tensor, Tensor]:
    """In each cosine coefficient of a frame of `size`: the PSF's power, and the variance of its error."""
    transfer = smooth_spectrum(fft_power_for_cosines(convolution.power(), convolution.fft_size, size))
    colour = torch.tensor([1] + [_COLOUR_ERROR] * (channels - 1))[:, None, None]
    share = colour * ((cycles_a_frame(size, convolution.sensor) + 1) / _TRUSTED_CYCLES) ** 2
    return transfer, transfer * (share * natural_power(size, convolution.sensor, channels)).to(transfer)


def noise_floor(spectra: Tensor) -> Tensor:
    """The variance of white noise in each channel of N x C cosine spectra, from their finest quarter."""
    height, width = size_of(spectra)
    finest = spectra[..., height // 2 :, width // 2 :].flatten(2)
    return finest.square().median(2).values[..., None, None] / MEDIAN_SQUARE


class NoiseReader:
    """Points of light fill the finest frequencies as noise does, except where the PSF passes nothing."""

    def __init__(self, convolution: Convolution) -> None:
        self.convolution, (rows, columns) = convolution, convolution.fft_size
        self.fine = ..., slice(rows // 4, rows - rows // 4), slice(columns // 4, None)
        power = convolution.power()[self.fine].flatten()
        self.nulls = power.topk(max(len(power) // 30, 1), largest=False).indices

    def __call__(self, measurements: Tensor) -> Tensor:
        parted = mix_channels(cosine_basis(measurements.shape[1], measurements.device), measurements)
        at_nulls = to_spectrum(parted, self.convolution.fft_size)[self.fine].flatten(2)[..., self.nulls].abs().square()
        unexplained = at_nulls.median(2).values[..., None, None] / (math.log(2) * math.prod(self.convolution.sensor))
        return torch.minimum(noise_floor(to_cosine(measurements)), 1.5 * unexplained) + 1e-9
