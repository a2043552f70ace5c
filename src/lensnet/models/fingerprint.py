"""Tells from a capture alone whether it is flipped, or in BGR, against those that a model was made from.

All of a camera's captures share a faint pattern: dust, pixel gains, and the edge of the field seen through the mask.
Reversing an axis negates the odd cosine coefficients along it, so their signs vote for or against each reversal.
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, cosine_frequencies, size_of, to_cosine

AXES = ("in BGR", "upside down", "mirrored")  # of C x H x W
_LONGEST_SIDE = 128
_CONVINCING = 5.0  # standard deviations
_BITS = torch.tensor(list(itertools.product((0, 1), repeat=3)))  # each row is a set of axes


def learn_fingerprint(captures: Tensor) -> tuple[Tensor, tuple[float, ...]]:
    """The mean sign of each coefficient, and the evidence that a capture gives along each axis: 0 where too little."""
    signs = torch.cat([_signs(chunk) for chunk in captures.split(16)])
    pattern = signs.mean(0)
    evidence = torch.stack([_evidence(*_votes(own, pattern - own / len(signs))) for own in signs])
    reliable = evidence.quantile(0.1, dim=0) > _CONVINCING
    return pattern, tuple((evidence.median(0).values * reliable).tolist())


def reversed_axes(capture: Tensor, pattern: Tensor, usual: tuple[float, ...]) -> list[int] | None:
    """Of a 1 x C x H x W capture, or None if it does not bear the pattern in any orientation."""
    votes, variances = _votes(_signs(capture)[0], pattern)
    expected = torch.tensor(usual)
    candidates = _BITS[(_BITS * (expected == 0)).sum(1) == 0]
    reversals = 1 - 2 * (candidates @ _BITS.T % 2)
    best = int((reversals * votes).sum(1).argmax())
    evidence = _evidence(reversals[best] * votes, variances)
    if expected.max() > 3 * _CONVINCING and evidence.max() < 0.6 * _CONVINCING:
        return None
    return [axis for axis in range(3) if candidates[best, axis] and evidence[axis] > max(_CONVINCING, usual[axis] / 5)]


def pattern_size(size: Size) -> Size:
    factor = math.ceil(max(size) / _LONGEST_SIDE)
    return max(size[0] // factor, 1), max(size[1] // factor, 1)


def _signs(captures: Tensor) -> Tensor:
    height, width = pattern_size(size_of(captures))
    small = F.adaptive_avg_pool2d(captures, (height, width))
    small = small / small.abs().mean((2, 3), keepdim=True).clamp(min=1e-30)  # a scene's tint must have no vote
    return to_cosine(small).sign() * (cosine_frequencies((height, width)) * max(height, width) > 3)


def _votes(signs: Tensor, pattern: Tensor) -> tuple[Tensor, Tensor]:
    """Agreement, and its variance by chance, among the coefficients that are odd along each set of axes."""
    both = torch.stack([signs * pattern, pattern**2])
    sums = torch.stack([both[:, c::2, r::2, k::2].sum((1, 2, 3)) for c, r, k in _BITS.tolist()])
    return sums[:, 0], sums[:, 1]


def _evidence(votes: Tensor, variances: Tensor) -> Tensor:
    return votes @ _BITS.float() / (variances @ _BITS.float()).sqrt().clamp(min=1e-9)
