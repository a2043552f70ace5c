"""What is known of scenes, apart from the camera."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lensnet.optics.fourier import Size, cosine_frequencies
from lensnet.settings import require_range
from lensnet.solvers.total_variation import roughness

# The terms of each prior that has a name. All of them hold that light is not negative.
PRIORS = {"natural": ("spectrum", "tv"), "tv": ("tv",), "sparse": ("sparsity",), "non-negative": ()}

LEVEL = 0.25  # the mean of the light that these constants describe
# Photographs' power falls with frequency by a power near 2 (Field 1987). The values were chosen on DiffuserCam pairs.
_VARIANCE, _SLOPE = 0.24, 2.5
_COLOUR_VARIANCE = 0.1  # of a colour difference, against luminance


@dataclass(frozen=True)
class PriorWeights:
    spectrum: float = 0.5  # of the scenes' spectrum as a Gaussian prior
    tv: float = 3.5
    sparsity: float = 1 / LEVEL  # of the L1 norm: that of an exponential distribution with this mean
    edge: float = 0.01  # a step in light above which the penalty on it grows linearly
    negative: float = 100.0  # an inverse variance: light may dip about a tenth of white below 0
    concavity: float = 0.0  # the penalty on a step s is log(1 + concavity s) / concavity, which keeps edges sharper

    def __post_init__(self) -> None:
        require_range(self, 0, 1000, "spectrum", "tv", "sparsity", "concavity")
        require_range(self, 1e-6, 1e6, "edge", "negative")

    def of(self, name: str) -> "PriorWeights":
        """With only the terms of the prior of this name."""
        weights = {term: getattr(self, term) * (term in PRIORS[name]) for term in ("spectrum", "tv", "sparsity")}
        return replace(self, **weights)


class Prior(nn.Module):
    mean: Tensor
    power: Tensor  # of typical scenes, in each cosine coefficient of the field
    support: Tensor  # 1 where the field shows pictures, falling to 0 outside

    def __init__(self, weights: PriorWeights, mean: Tensor, power: Tensor, support: Tensor) -> None:
        super().__init__()
        self.weights = weights
        for name, tensor in {"mean": mean, "power": power, "support": support}.items():
            tensor.expand_as(power)  # raises unless it fits
            self.register_buffer(name, tensor)

    @classmethod
    def natural(cls, field: Size, sensor: Size, channels: int) -> "Prior":
        """Of any photograph."""
        return cls(PriorWeights(), torch.zeros(1, 1, 1), natural_power(field, sensor, channels), torch.ones(1, 1, 1))

    def precision(self, weights: PriorWeights | None = None) -> Tensor:
        """Spectrum and total variation as one inverse variance per cosine coefficient, where light changes gently."""
        weights = weights or self.weights
        curvature = roughness((self.power.shape[1], self.power.shape[2])).to(self.power) / (2 * weights.edge)
        return weights.spectrum / self.power + weights.tv * curvature


def cycles_a_frame(size: Size, sensor: Size) -> Tensor:
    """The frequencies of cosine coefficients, in a unit that does not depend on the resolution."""
    return cosine_frequencies(size) * math.sqrt(math.prod(sensor))


def natural_power(size: Size, sensor: Size, channels: int) -> Tensor:
    power = (cycles_a_frame(size, sensor) ** 2 + 1) ** (-_SLOPE / 2)
    return torch.tensor([1] + [_COLOUR_VARIANCE] * (channels - 1))[:, None, None] * power * (_VARIANCE / power.mean())
