"""Finds the factor between a capture and those that a model was made from: another exposure, bit depth or unit.

Brightness alone cannot tell, as scenes differ more than exposures do. The capture's noise can, since scaling changes it
unlike a darker scene does, and so can the picture's highlights, which in most scenes are near white.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.optics.framing import Box, crop


@dataclass(frozen=True)
class UsualExposure:
    levels: tuple[float, ...]  # the lowest, median and highest mean of a capture
    noise: tuple[float, ...]  # its variance as `a + b mean + c mean^2`; empty where that does not tell the scale
    highlights: tuple[float, ...]  # of pictures: the lowest seen, the lowest that is usual, and the median
    most_clipped: float  # share of a picture
    known: bool = True  # false for a model that never saw a real capture

    def __post_init__(self) -> None:
        if len(self.levels) != 3 or len(self.highlights) != 3 or len(self.noise) not in (0, 3):
            raise ValueError("wrong lengths")


def learn_exposure(captures: Tensor, scenes: Tensor, shortfall: float) -> UsualExposure:
    """`scenes` are cut to their region. The model's highlights reach at least `shortfall` times theirs."""
    means, variances = (torch.tensor(values).double() for values in zip(*map(_level_and_noise, captures), strict=True))
    terms = (means / means.mean())[:, None] ** torch.arange(3) / variances[:, None].clamp(min=1e-30)
    kept = [0, 1, 2]
    while (solution := torch.linalg.pinv(terms[:, kept]).sum(1)).min() < 0:
        del kept[int(solution.argmin())]
    noise = tuple(
        (torch.zeros(3).double().index_put((torch.tensor(kept),), solution) / means.mean() ** torch.arange(3)).tolist()
    )
    found = [
        _gain_by_noise(noise, float(mean), float(variance)) for mean, variance in zip(means, variances, strict=True)
    ]
    tells = sum(gain is not None and abs(math.log(gain)) < 0.15 for gain in found) >= 0.9 * len(found)

    highlights, clipped = (torch.tensor(values) for values in zip(*map(_highlights, scenes), strict=True))
    lowest, low, median = (highlights.quantile(torch.tensor([0, 0.1, 0.5])) * min(shortfall, 1)).tolist()
    return UsualExposure(
        tuple(means.quantile(torch.tensor([0, 0.5, 1.0]).double()).tolist()),
        noise if tells else (),
        (0.6 * lowest, 0.7 * low, min(median, 0.97)),
        min(float(clipped.max()) + 0.2, 0.95),
    )


def highlight(picture: Tensor) -> float:
    return _highlights(picture)[0]


def find_gain(
    usual: UsualExposure, capture: Tensor, region: Box, run: Callable[[float], Tensor]
) -> tuple[float, Tensor]:
    """The factor for a C x H x W capture, and the picture that `run` makes with it."""
    pictures: dict[float, Tensor] = {}

    def judge(gain: float) -> tuple[float, float]:
        if gain not in pictures:
            pictures[gain] = run(gain)
        return _highlights(crop(pictures[gain], region))

    def plausible(gain: float, least: float) -> bool:
        if not usual.levels[0] / 4 < gain * mean < 2 * usual.levels[2]:
            return False
        brightest, clipped = judge(gain)
        return brightest >= least and clipped <= usual.most_clipped

    mean, variance = _level_and_noise(capture)
    lowest, low, median = usual.highlights
    if mean <= 0:
        return 1.0, run(1.0)
    by_noise = _gain_by_noise(usual.noise, mean, variance) if usual.noise else None
    by_noise = by_noise and _snap(by_noise, 2, 1.2)
    if by_noise is None or not usual.known:
        candidates = [(1.0, low)] * usual.known
    elif by_noise < 1 / 1.4:  # coarser quantisation looks the same, so the dimmer picture must hold up
        candidates = [(by_noise, max(low, 0.85 * median)), (1.0, low), (by_noise, low)]
    elif by_noise > 1.4:  # and so does smoothing, so a bright picture is left alone
        candidates = [(1.0, max(low, 0.85 * median)), (by_noise, lowest), (1.0, low)]
    else:
        candidates = [(1.0, lowest)]
    for gain, least in candidates:
        if plausible(gain, least):
            return gain, pictures[gain]

    gain = first = 1.0 if usual.known and plausible(1.0, 0) else usual.levels[1] / mean
    for _ in range(6):
        brightest, clipped = judge(gain)
        if abs(brightest - median) < 0.06 and clipped < 0.03:
            break
        gain *= 0.75 ** (1 + 8 * clipped) if brightest > 0.99 else min(median / max(brightest, 1e-3), 8)
    if abs(math.log(gain)) > 2:  # more likely a change of bit depth than of exposure
        gain = snapped if plausible(snapped := _snap(gain, 4, 1.7), low) else gain
    gain = gain if judge(gain)[0] >= low else first
    return gain, pictures[gain]


def _level_and_noise(capture: Tensor) -> tuple[float, float]:
    """Second differences along both axes leave next to nothing of a blur."""
    strips = capture.unfold(1, 3, max(capture.shape[1] // 48, 1))
    residue = strips.diff(n=2, dim=3)[..., 0].diff(n=2, dim=2)
    return float(strips.mean()), float(residue.double().square().mean()) / 36


def _gain_by_noise(noise: tuple[float, ...], mean: float, variance: float) -> float | None:
    """Solves `g^2 variance = a + b g mean + c (g mean)^2`."""
    excess, linear = variance - noise[2] * mean**2, noise[1] * mean
    if excess <= 0 or noise[0] + linear <= 0:
        return None
    return (linear + math.sqrt(linear**2 + 4 * excess * noise[0])) / (2 * excess)


def _highlights(picture: Tensor) -> tuple[float, float]:
    """The level of a C x H x W picture's brightest hundredth, and the share of it that is clipped."""
    step = max(min(picture.shape[1:]) // 64, 1)
    values = picture[:, ::step, ::step].amax(0).flatten()
    return float(values.kthvalue(math.ceil(0.99 * len(values))).values), float((values > 0.98).float().mean())


def _snap(gain: float, base: int, tolerance: float) -> float:
    nearest = float(base) ** round(math.log(gain, base))
    return nearest if 1 / tolerance < gain / nearest < tolerance else gain
