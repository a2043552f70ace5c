"""From a photograph of a point source to a convolution, and what can be wrong with the photograph."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, circular_filter, cosine_filter, cosine_frequencies, fast_length, size_of
from lensnet.optics.framing import Box
from lensnet.optics.operators import Convolution
from lensnet.optics.resampling import match_channels, shrink

_INSPECTED_PIXELS = 100_000


def clean_psf(image: Tensor, channels: int = 3) -> Tensor:
    """C x H x W less its floor, with unit sum in each channel. One channel serves for all where they agree."""
    values = image.flatten(1)
    psf = (image - values.kthvalue(max(values.shape[1] // 10, 1), dim=1).values[:, None, None]).relu()
    if len(psf) > 1:
        sums = psf.sum((1, 2))
        # The channels that a coloured source leaves dark hold only noise.
        psf = torch.where((sums > 0.1 * sums.max())[:, None, None], psf, psf[sums.argmax()])
        if channels == 1 or torch.corrcoef(psf.flatten(1)).min() > 0.95:
            psf = match_channels(psf, 1)
    return psf / psf.sum((1, 2), keepdim=True)


def psf_on_canvas(psf: Tensor, canvas: Size, centre: tuple[float, float] | None = None) -> Tensor:
    """With its `centre`, by default the pixel (H // 2, W // 2), moved to the canvas's first pixel."""
    height, width = size_of(psf)
    row, column = centre or (height // 2, width // 2)
    moved = F.pad(psf, (0, canvas[1] - width, 0, canvas[0] - height)).roll((-round(row), -round(column)), (-2, -1))
    if (row, column) == (round(row), round(column)):
        return moved
    down, across = torch.fft.fftfreq(canvas[0])[:, None], torch.fft.rfftfreq(canvas[1])
    phases = 2j * torch.pi * (down * (row - round(row)) + across * (column - round(column)))
    return circular_filter(moved, phases.exp().to(psf.device))


def psf_convolution(psf: Tensor, centre: tuple[float, float] | None = None, margin: float = 0.0) -> Convolution:
    """The linear convolution with a C x H x W PSF, cropped to a sensor of the PSF's size.

    Light comes from that frame, widened by `margin` of it on each side. The canvas is the least that does not wrap.
    """
    sensor = size_of(psf)
    middle = centre or (sensor[0] // 2, sensor[1] // 2)
    margins = [round(margin * length) for length in sensor]
    sides = []
    for length, point, extra, axes in zip(sensor, middle, margins, ((0, 2), (0, 1)), strict=True):
        reach = float(((psf.abs().amax(axes) > 0).nonzero() - point).abs().max())
        sides.append(fast_length(length + extra + max(reach, extra)))
    kernel = psf_on_canvas(psf, (sides[0], sides[1]), (middle[0] + margins[0], middle[1] + margins[1]))
    return Convolution.of(kernel[None], psf.new_ones(1, sensor[0] + 2 * margins[0], sensor[1] + 2 * margins[1]), sensor)


def psf_faults(image: Tensor) -> list[str]:
    """Sentences on a C x H x W photograph of a point source."""
    faults = []
    values = image[:, :: max(image.shape[1] // 1000, 1)].flatten()
    darkest, brightest = values.aminmax()
    clipped = int((values == brightest).sum())
    two_level = clipped + int((values == darkest).sum()) == len(values)  # a drawn mask
    if clipped > 8 and not two_level and (share := clipped * (brightest - darkest) / (values - darkest).sum()) > 0.01:
        faults.append(
            f"The PSF is saturated: {float(share):.0%} of its light is in clipped pixels. "
            "Take it again at a shorter exposure."
        )
    psf = _inspected(image)
    frequencies = cosine_frequencies(size_of(psf)) * math.sqrt(psf.numel())
    detail = cosine_filter(psf, (frequencies > 12).to(psf))
    if min(size_of(psf)) >= 32 and detail.norm() < 0.15 * psf.norm():
        faults.append(
            "The PSF is washed out: it is a glow with no sharp pattern, so no method can find detail with it. "
            "Use a smaller or more distant light, and move the mask until the pattern is in focus."
        )
    elif max(float(edge.mean()) for edge in (psf[:, 0], psf[:, -1], psf[..., 0], psf[..., -1])) > 0.7 * psf.mean():
        faults.append(
            "The PSF is cut off by the sensor's edge, so the picture will have streaks. "
            "Put an aperture on the mask, or centre the light."
        )
    return faults


def field_of_view(image: Tensor, size: Size) -> Box:
    """The part of a picture of `size` whose points put two thirds of their light on the sensor, along each axis."""
    psf = _inspected(image)[0]
    spans = []
    for profile, length in zip((psf.sum(1), psf.sum(0)), size, strict=True):
        first, last = (float((profile.cumsum(0) < share).float().mean()) for share in (1 / 3, 2 / 3))
        start, stop = max(0.5 - first, 0), min(1.5 - last, 1)
        spans.append((int(start * length), max(int((stop - start) * length), 1)))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def _inspected(image: Tensor) -> Tensor:
    height, width = size_of(image)
    factor = math.ceil(math.sqrt(height * width / _INSPECTED_PIXELS))
    return clean_psf(shrink(image[None], (height // factor, width // factor))[0], channels=1)
