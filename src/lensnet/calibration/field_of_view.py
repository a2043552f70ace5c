"""Which part of the scenes' frame shows pictures."""

import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size
from lensnet.optics.framing import Box


def picture_region(brightest: Tensor) -> Box:
    """The screen in an H x W map of each pixel's brightest value over many scenes.

    Only an abrupt edge counts. Where scenes just fade, as objects on black do, the next one may reach further.
    """
    lit = (brightest > 0.3 * brightest.max()).float()
    (top, bottom), (left, right) = (_extent(lit.mean(axis)) for axis in (1, 0))
    return top, left, bottom - top, right - left


def _extent(profile: Tensor) -> tuple[int, int]:
    inside = (profile >= 0.2 * profile.max()).nonzero().flatten()
    first, last = int(inside[0]), int(inside[-1])
    reach = min(max(2, (last - first) // 30), last - first)

    def abrupt(within: int, beyond: Tensor) -> bool:
        return bool(profile[within] > 0.85 * profile.max()) and bool(beyond.sum() < 0.06 * profile.sum())

    start = first if abrupt(first + reach, profile[:first]) else 0
    return start, last + 1 if abrupt(last - reach, profile[last + 1 :]) else len(profile)


def field_around(region: Box, scene_size: Size, grid: Size) -> Box:
    """The region on `grid`, widened for the warp and, where it meets the frame's edge, for light from beyond."""
    spans = []
    for start, length, frame, pixels in zip(region[:2], region[2:], scene_size, grid, strict=True):
        first, last = round(start * pixels / frame), round((start + length) * pixels / frame)
        spill = max(2, round(0.05 * (last - first)))
        first -= spill if first < 2 else 2
        last += spill if last > pixels - 2 else 2
        extra = (first - last) % 8  # sizes that halve three times suit the networks
        spans.append((first - extra // 2, last - first + extra))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def support_map(pictures: Tensor, region: Box, scene_size: Size) -> Tensor:
    """1 x h x w: 1 on the screen, and the share of its brightness that reaches each pixel along and past its edges."""
    level = pictures.square().mean((0, 1)).sqrt()[None]
    reach = 6 + max(level.shape) // 30
    nearby = F.max_pool2d(level, 2 * reach + 1, stride=1, padding=reach)
    rows, columns = (
        slice(reach if start > 0 else 0, -reach if start + length < frame else None)
        for start, length, frame in zip(region[:2], region[2:], scene_size, strict=True)
    )
    support = (level / (0.6 * nearby + 1e-6)).clamp(0.02, 1)
    support[:, rows, columns] = 1
    return support
