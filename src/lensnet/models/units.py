"""Undoes a change of unit that a capture proves. Its brightness proves nothing: scenes differ more than units do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.io.pixels import white_level
from lensnet.settings import require_range

_SAMPLES = 20_000  # enough values that neighbouring ones of 16 bits occur


@dataclass(frozen=True)
class Units:
    """Of the captures that a model was made from. 0 stands for what is not known."""

    full_scale: float = 1.0
    step: float = 0.0  # between their values
    black: float = 0.0  # their darkest part is `black + flare * mean`
    flare: float = 0.0
    exposure_tag: float = 0.0

    def __post_init__(self) -> None:
        require_range(self, 0, 1e30, "full_scale", "step", "black", "flare", "exposure_tag")


def learn_units(captures: Tensor, native: Sequence[Tensor], tags: Sequence[float]) -> Units:
    """From many binned captures, a few as their files hold them, and their exposure tags."""
    means, floors = captures.mean((1, 2, 3)).numpy(), np.array([_floor(capture) for capture in captures])
    (flare, black), covariance = np.polyfit(means, floors, 1, cov=True) if means.std() else ((0, 0), np.eye(2))
    steps, known = [_step(capture) for capture in native], black > 4 * covariance[1, 1] ** 0.5
    return Units(
        white_level(float(captures.max())),
        steps[0] if max(steps) < 1.1 * min(steps) else 0.0,
        float(np.clip(black, 0, max(floors.min(), 0))) * bool(known),
        max(float(flare), 0.0),
        tags[0] if len(set(tags)) == 1 else 0.0,
    )


def unit_factor(usual: Units, capture: Tensor) -> float:
    """What a C x H x W capture must be multiplied by to be in the usual unit."""
    peak = float(capture.max())
    if not (peak > 2 * usual.full_scale or 0 < peak <= 1.001 * usual.full_scale / 4):
        return 1.0
    step = _step(capture)
    ratio = usual.step / step if step else 0.0
    if 0.9 < ratio < 1.1:
        return 1.0
    if peak > usual.full_scale:  # more than the sensor can hold
        if ratio and peak > 255.5 * step:
            return ratio
        if step or peak > 16 * usual.full_scale:
            return usual.full_scale / ((step or 1) * white_level(max(peak / (step or 1), 3)))
        return 1.0

    # Averaging frames also makes the step finer, but leaves black where it was.
    floor, mean = _floor(capture), float(capture.mean())
    if not usual.step and step and usual.black and floor < usual.black / 2:
        ratio = usual.full_scale / white_level(peak) if white_level(peak) < 1 else 16.0
        ratio = 16.0 if ratio > 16 and 16 * floor > usual.black / 2 else ratio
    if ratio < 3.9 or abs(math.log2(ratio) - round(math.log2(ratio))) > 0.02 or peak * ratio > 1.01 * usual.full_scale:
        return 1.0
    below_black = floor - usual.flare * mean * (ratio > 15) < usual.black / 2
    return ratio if (below_black if usual.black else ratio > 15) else 1.0


def _floor(capture: Tensor) -> float:
    """The darkest part, with its noise averaged away."""
    return float(F.adaptive_avg_pool2d(capture.mean(0, keepdim=True), 12).min())


def _step(capture: Tensor) -> float:
    """Between neighbouring values, or 0 where they lie on no grid."""
    stride = math.ceil(math.sqrt(capture.numel() / _SAMPLES)) | 1  # odd, to meet every colour of a mosaic
    gaps = np.diff(np.unique(capture[:, ::stride, ::stride].to("cpu", torch.float32).numpy()))
    if len(gaps) < 4:
        return 0.0
    least = gaps[gaps < 1.2 * gaps.min()]
    return float(least.mean()) if len(least) > max(len(gaps) / 10, 3) else 0.0
