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
    black: float = 0.0
    flare: float = 0.0  # the most that their darkest part has of their mean
    exposure_tag: float = 0.0

    def __post_init__(self) -> None:
        require_range(self, 0, 1e30, "full_scale", "step", "black", "flare", "exposure_tag")


def learn_units(captures: Tensor, native: Sequence[Tensor], tags: Sequence[float], black: float) -> Units:
    """From many binned captures, a few as their files hold them, their exposure tags, and the camera's black."""
    floors, steps = torch.tensor([_floor(capture) for capture in captures]), [_step(capture) for capture in native]
    return Units(
        white_level(float(captures.max())),
        steps[0] if max(steps) < 1.1 * min(steps) else 0.0,
        max(min(black, float(floors.min())), 0.0),
        max(float((floors / captures.mean((1, 2, 3))).max()), 0.0),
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

    floor, mean = _floor(capture), float(capture.mean())
    below_black = floor < usual.black / 2
    if not usual.step and step and below_black:  # 10 or 12 bits in a file of 16 are then the likely cause
        ratio = 16.0 if 16 * floor > usual.black / 2 else 64.0
    if ratio < 3.9 or abs(math.log2(ratio) - round(math.log2(ratio))) > 0.02 or peak * ratio > 1.01 * usual.full_scale:
        return 1.0
    # Averaging frames also makes the step finer, but leaves black where it was: a dark scene then stands on it.
    return ratio if below_black or (ratio > 15 and floor < 1.1 * usual.flare * mean) else 1.0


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
