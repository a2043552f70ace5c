"""The noise of a camera that was not calibrated: the sensor's, read from a capture, and that of trusting one PSF."""

import math
from dataclasses import replace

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
from lensnet.optics.operators import Convolution, Operator
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.prior import Prior, PriorWeights, cycles_a_frame, natural_power

MEDIAN_SQUARE = 0.455  # of a unit normal
DARK_SHARE = 0.2  # of the pixels, on which the penalty on negative light acts
# These two were chosen on DiffuserCam pairs.
_TRUSTED_CYCLES = 100.0  # a frame: where one PSF's error over the field equals the signal
_COLOUR_ERROR = 4.0  # of a colour difference, against luminance
_MOST_DETAIL = 40.0  # against the prior's, at 16 to 32 cycles a frame: real subjects reach 35, and forty points 400


def noise_floor(spectra: Tensor) -> Tensor:
    """The variance of white noise in each channel of N x C cosine spectra, from their finest quarter."""
    height, width = size_of(spectra)
    finest = spectra[..., height // 2 :, width // 2 :].flatten(2)
    return finest.square().median(2).values[..., None, None] / MEDIAN_SQUARE


def error_share(size: Size, sensor: Size) -> Tensor:
    """The power of one PSF's error over a real field, against the signal's, in each cosine coefficient."""
    return ((cycles_a_frame(size, sensor) + 1) / _TRUSTED_CYCLES) ** 2


class NoiseModel:
    """All spectra are over cosine coefficients."""

    def __init__(self, convolution: Convolution, channels: int, error: float = 1.0) -> None:
        """`error` scales what is assumed of the PSF."""
        self.convolution, (rows, columns), power = convolution, convolution.fft_size, convolution.power()
        colour = torch.tensor([1] + [_COLOUR_ERROR] * (channels - 1))[:, None, None]

        def spectra(size: Size) -> tuple[Tensor, Tensor, Tensor]:
            transfer = smooth_spectrum(fft_power_for_cosines(power, convolution.fft_size, size))
            signal = transfer * natural_power(size, convolution.sensor, channels).to(power)
            share = error * colour * ((cycles_a_frame(size, convolution.sensor) + 1) / _TRUSTED_CYCLES) ** 2
            return transfer, signal, signal * share.to(power)

        self.transfer, _, self.field_error = spectra(convolution.field)
        _, self.signal, self.sensor_error = spectra(convolution.sensor)
        self.band = ((cycles_a_frame(convolution.sensor, convolution.sensor) - 24).abs() < 8).to(power.device)
        self.usual_detail = channels * self.signal[0][self.band].sum() + 1e-30
        self.fine = ..., slice(rows // 4, rows - rows // 4), slice(columns // 4, None)
        self.nulls = power[self.fine].flatten().topk(max(power[self.fine].numel() // 30, 1), largest=False).indices

    def read(self, measurements: Tensor) -> tuple[Tensor, float]:
        """The variance of white noise, and the factor by which the prior should give way to their detail.

        Points of light fill the finest frequencies as noise does, except where the PSF passes nothing.
        """
        spectra, basis = to_cosine(measurements), cosine_basis(measurements.shape[1], measurements.device)
        fine = to_spectrum(mix_channels(basis, measurements), self.convolution.fft_size)[self.fine].flatten(2)
        at_nulls = fine[..., self.nulls].abs().square().median(2).values[..., None, None]
        floor = torch.minimum(noise_floor(spectra), 1.5 * at_nulls / (math.log(2) * math.prod(size_of(spectra)))) + 1e-9
        detail = (spectra.square() - floor)[:, 0, self.band].sum(1).mean() / self.usual_detail
        return floor, min(max(float(detail) / _MOST_DETAIL, 1) ** 2, 1e4)

    def solver(
        self,
        operator: Operator,
        prior: Prior,
        weights: PriorWeights,
        strength: float,
        measurements: Tensor,
        start: Tensor | None,
    ) -> ConjugateGradients:
        """Points of light have far more detail than the prior allows, so it gives way, bar its non-negativity."""
        floor, excess = self.read(measurements)
        share, weights = strength / excess, replace(weights, negative=weights.negative * excess**0.6)
        information = self.transfer / (share * (floor + self.field_error))
        gains = 1 / (information + prior.precision(weights) + DARK_SHARE * weights.negative)
        noise = share * (floor + self.sensor_error)
        return ConjugateGradients(
            operator, measurements, start, noise=noise, prior=prior, weights=weights, precondition=gains.mul
        )
