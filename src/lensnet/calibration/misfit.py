"""How far predicted captures are from real ones."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import cosine_frequencies, power_spectrum, size_of, to_cosine

OCTAVES = (0.008, 0.016, 0.032, 0.064, 0.128, 0.256)  # upper edges, in cycles a pixel; one more band lies above


def octave_members(images: Tensor) -> Tensor:
    """A matrix that sums flattened cosine coefficients by band."""
    bands = torch.bucketize(cosine_frequencies(size_of(images)).flatten(), torch.tensor(OCTAVES))
    return F.one_hot(bands, len(OCTAVES) + 1).float()


def relative_errors(predicted: Tensor, captures: Tensor) -> Tensor:
    """Each pair's error in luminance as a share of its capture, N x bands."""
    members = octave_members(captures)
    error, whole = (
        to_cosine(images)[:, 0].square().flatten(1) @ members for images in (predicted - captures, captures)
    )
    return (error / whole.clamp(min=1e-20)).sqrt()


class Misfit:
    """The mean logarithm of each pair's whitened error in each band.

    That is the likelihood under an unknown variance per pair and band: a pair that the model cannot explain, such as
    one with large clipped areas, loses its weight by itself.
    """

    def __init__(self, typical_residuals: Tensor, roughness: float = 0.0) -> None:
        """As `roughness` nears 1, more of the error is the camera model's, and the low bands count more."""
        self.whitening = power_spectrum(typical_residuals).rsqrt()
        members = octave_members(typical_residuals)
        members = members[:, members.sum(0) > 0]
        self.averaging = members / members.sum(0)
        # A band's full count of coefficients would leave the low ones, which matter most in a picture, no say.
        weights = (
            members.sum(0) ** (0.5 - 0.2 * roughness)
            * torch.tensor([1.0] + [0.5] * (typical_residuals.shape[1] - 1))[:, None]
        )
        self.weights = weights / weights.sum()

    def __call__(self, residuals: Tensor) -> Tensor:
        """One value for each pair."""
        bands = (to_cosine(residuals) * self.whitening).square().flatten(2) @ self.averaging
        return ((bands + 1e-6).log() * self.weights).sum((1, 2))
