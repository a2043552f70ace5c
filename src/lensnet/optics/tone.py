"""Curves between stored values and linear light."""

import torch
from torch import Tensor

# Closer towards white, where a clipped pixel stands for more light than it shows.
KNOTS = (0.0, 0.04, 0.12, 0.25, 0.45, 0.7, 0.88, 0.96, 1.0)
_TOE = 0.05  # keeps the sensor curve's slope finite at black


def apply_curve(values: Tensor, inputs: Tensor, outputs: Tensor) -> Tensor:
    """Piecewise linear through C x K knots that start at (0, 0), and straight on beyond both ends."""
    slopes = (outputs.diff() / inputs.diff()).T[..., None, None]
    result = slopes[0] * values
    for knot, bend in zip(inputs.T[1:-1, :, None, None], slopes.diff(dim=0), strict=True):
        result = torch.addcmul(result, bend, (values - knot).relu())
    return result


def from_srgb(values: Tensor) -> Tensor:
    """The light that an ordinary picture file stands for (IEC 61966-2-1)."""
    return torch.where(values > 0.04045, ((values.relu() + 0.055) / 1.055) ** 2.4, values / 12.92)


def to_srgb(light: Tensor) -> Tensor:
    return torch.where(light > 0.0031308, 1.055 * light.clamp(min=0.003) ** (1 / 2.4) - 0.055, 12.92 * light)


def sensor_curve(values: Tensor, power: Tensor) -> Tensor:
    """A power law above a toe, and the identity below zero."""
    return values.clamp(max=0) + ((values.clamp(min=0) + _TOE) ** power - _TOE**power) / power


def inverse_sensor_curve(values: Tensor, power: Tensor) -> Tensor:
    return values.clamp(max=0) + (values.clamp(min=0) * power + _TOE**power) ** (1 / power) - _TOE
