"""Where the subject lies, in light that is mostly dark."""

import math

import torch
from torch import Tensor

from lensnet.optics.fourier import cosine_blur, size_of
from lensnet.optics.framing import Box, scale_box
from lensnet.optics.resampling import shrink, within

# Tuned by eye on eight real cameras. Lengths are shares of the frame.
_PIXELS, _BLUR = 128**2, 0.012
_FAINTEST, _ABOVE_CLUTTER = 0.08, 4.0  # a subject's light: against its peak, and against the surround's spread
_MARGIN = 0.18  # of the subject, for its faint parts
_LEAST_CONTRAST, _MOST_AREA = 10.0, 0.4
FEWEST_PIXELS = 64**2  # on fewer, a subject cannot be told from clutter


def find_subject(light: Tensor) -> Box | None:
    """The box around what stands out of the dark in C x H x W light. None for a scene that fills the frame."""
    if math.prod(size := size_of(light)) < FEWEST_PIXELS:
        return None
    small = within(size, _PIXELS)
    side = math.sqrt(math.prod(small))
    glow = cosine_blur(shrink(light[None].float(), small).amax(1).cpu(), _BLUR * side)[0]
    surround, clutter, peak = glow.flatten().quantile(torch.tensor([0.5, 0.8, 0.999]))
    if not peak - surround > _LEAST_CONTRAST * (clutter - surround) or surround > 0.2 * peak:
        return None
    lit = (glow - surround - max(_FAINTEST * (peak - surround), _ABOVE_CLUTTER * (clutter - surround))).relu()
    spans = []
    for profile in (lit.sum(1), lit.sum(0)):
        first, last = (int((profile.cumsum(0) < share * lit.sum()).sum()) for share in (0.005, 0.995))
        margin = round(_MARGIN * (last - first) + 2 * _BLUR * side)
        start = max(first - margin, 0)
        spans.append((start, min(last + 1 + margin, len(profile)) - start))
    (top, height), (left, width) = spans
    return scale_box((top, left, height, width), small, size) if height * width < _MOST_AREA * side**2 else None
