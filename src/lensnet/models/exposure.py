"""Finds the factor between a capture and those that a model was made from: another exposure, bit depth or unit.

Brightness alone cannot tell, as scenes differ more than exposures do. The capture's noise can, since scaling changes it
unlike a darker scene does, and so can the picture's highlights, which in most scenes are near white.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lensnet.optics.framing import Box, crop


@dataclass(frozen=True)
class UsualExposure:
    levels: tuple[float, ...]  # the lowest and median mean of a capture, and that of a white scene
    noise: tuple[float, ...]  # its variance as `a + b mean + c mean^2`; empty where that does not tell the scale
    scatter: float  # the factor by which usual captures may seem to be off, by their noise
    whiteness: float  # of the noise, at the least
    highlights: tuple[float, ...]  # of pictures: the lowest seen, the lowest that is usual, and the median
    most_clipped: float  # share of a picture
    known: bool = True  # false for a model that never saw a real capture

    def __post_init__(self) -> None:
        if len(self.levels) != 3 or len(self.highlights) != 3 or len(self.noise) not in (0, 3):
            raise ValueError("wrong lengths")
        if not all(0 <= value < 1e30 for value in (*self.levels, *self.noise, *self.highlights)) or not self.levels[1]:
            raise ValueError("no levels")


class _Reading(NamedTuple):
    mean: float
    variance: float  # of the noise, less that of rounding; 0 where rounding hides it
    whiteness: float  # noise between neighbours, against that between next neighbours


def learn_exposure(captures: Tensor, scenes: Tensor, shortfall: float) -> UsualExposure:
    """`scenes` are cut to their region. The model's highlights reach at least `shortfall` times theirs."""
    readings = [_read(capture) for capture in captures]
    means, variances, whiteness = torch.tensor(readings, dtype=torch.float64).T
    noise = _fit_noise(means[variances > 0], variances[variances > 0]) if (variances > 0).sum() > 3 else (0.0,) * 3
    errors = torch.tensor([abs(math.log(_gain_by_noise(noise, reading) or 9)) for reading in readings])
    highlights, clipped = torch.tensor([_highlights(scene) for scene in scenes]).T
    lowest, low, median = (highlights.quantile(torch.tensor([0, 0.1, 0.5])) * min(shortfall, 1)).tolist()
    white = torch.maximum(means.max(), means.mean() / scenes.mean().clamp(min=0.05))
    return UsualExposure(
        tuple(torch.stack([means.min(), means.median(), white]).clamp(min=1e-30).tolist()),
        noise if errors.quantile(0.9) < 0.15 else (),
        math.exp(max((1.5 + 15 / len(errors)) * float(errors.quantile(0.98)), 0.17)),
        0.7 * float(whiteness.min()),
        (0.6 * lowest, 0.7 * low, min(median, 0.97)),
        min(float(clipped.max()) + 0.2, 0.95),
    )


def _fit_noise(means: Tensor, variances: Tensor) -> tuple[float, ...]:
    """Least relative error, with no negative term."""
    terms, kept = (means / means.mean())[:, None] ** torch.arange(3) / variances[:, None], [0, 1, 2]
    while (solution := torch.linalg.pinv(terms[:, kept]).sum(1)).min() < 0:
        del kept[int(solution.argmin())]
    found = dict(zip(kept, solution.tolist(), strict=True))
    return tuple(found.get(power, 0.0) / float(means.mean().abs()) ** power for power in range(3))


def highlight(picture: Tensor) -> float:
    return _highlights(picture)[0]


def find_gain(
    usual: UsualExposure, capture: Tensor, binned: bool, region: Box, run: Callable[[float], Tensor]
) -> tuple[float, Tensor]:
    """The factor for a C x H x W capture, and the picture that `run` makes with it.

    Noise tells nothing of a capture that was `binned` from a higher resolution, or smoothed.
    """
    pictures: dict[float, Tensor] = {}

    def judge(gain: float) -> tuple[float, float]:
        if gain not in pictures:
            pictures[gain] = run(gain)
        return _highlights(crop(pictures[gain], region))

    def plausible(gain: float, least: float) -> bool:
        if not usual.levels[0] / 4 < gain * mean < 2 * usual.levels[2]:
            return False
        brightest, clipped = judge(gain)
        could_be_white = gain == 1 and usual.known and mean < 1.15 * usual.levels[2]
        return brightest >= least and (clipped <= usual.most_clipped or could_be_white)

    reading = _read(capture)
    mean, (lowest, low, median) = reading.mean, usual.highlights
    if mean <= 0:
        return 1.0, run(1.0)
    by_noise = None
    if usual.noise and usual.known and not binned and reading.whiteness > usual.whiteness:
        by_noise = _gain_by_noise(usual.noise, reading)
    if by_noise is None:
        candidates = [(1.0, 0.6 * low)] * usual.known  # a dark scene is likelier than a small change
    elif 1 / usual.scatter < by_noise < usual.scatter:
        candidates = [(1.0, lowest)]
    elif by_noise > 1:
        candidates = [(_snap(by_noise, 2, 1.12), lowest), (1.0, low)]
    else:  # a warmer sensor looks the same, so the dimmer picture must hold up
        candidates = [(_snap(by_noise, 2, 1.12), low), (1.0, low), (_snap(by_noise, 2, 1.12), lowest)]
    for gain, least in candidates:
        if plausible(gain, least):
            return gain, pictures[gain]

    gain = first = 1.0 if usual.known and plausible(1.0, 0) else usual.levels[1] / mean
    for _ in range(6):
        brightest, clipped = judge(gain)
        if abs(brightest - median) < 0.06 and clipped < 0.03:
            break
        gain *= 0.75 ** (1 + 8 * clipped) if brightest > 0.99 else min(median / max(brightest, 1e-3), 8)
    # A large factor is more likely a bit depth than an exposure. Scenes often clip, so the search errs low.
    depths = [_snap(1.4 * gain, 4, 2)] * (usual.known and abs(math.log(gain)) > 1.8)
    gain = next((one for one in (*depths, gain) if plausible(one, low)), first)
    return gain, pictures[gain]


def _read(capture: Tensor) -> _Reading:
    """Second differences along both axes leave next to nothing of a blur."""
    strips = capture.unfold(1, min(5, capture.shape[1]), max(capture.shape[1] // 32, 1))
    near, far = (
        float(part.diff(n=2, dim=3).diff(n=2, dim=2).double().square().mean()) / 36
        for part in (strips[..., :3], strips[:, :, ::2, ::2])
    )
    gaps = strips[..., 0].diff(dim=2).abs()
    rounding = float(gaps.masked_fill(gaps == 0, math.inf).min()) ** 2 / 12
    return _Reading(float(strips.mean()), near - rounding if near > 2 * rounding else 0.0, near / max(far, 1e-60))


def _gain_by_noise(noise: tuple[float, ...], reading: _Reading) -> float | None:
    """Solves `g^2 variance = a + b g mean + c (g mean)^2`."""
    excess, linear = reading.variance - noise[2] * reading.mean**2, noise[1] * max(reading.mean, 0)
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
