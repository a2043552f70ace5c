"""From a photograph of a point source to a convolution, and what can be wrong with the photograph."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import ImageError
from lensnet.optics.fourier import (
    Size,
    circular_filter,
    cosine_filter,
    cosine_frequencies,
    fast_length,
    size_of,
    to_cosine,
)
from lensnet.optics.framing import Box
from lensnet.optics.operators import Convolution
from lensnet.optics.resampling import match_channels, shrink, within

_INSPECTED_PIXELS = 100_000


def clean_psf(image: Tensor, channels: int = 3, floor: bool = True) -> Tensor:
    """C x H x W less any `floor`, with unit sum in each channel. One channel serves for RGB that agree."""
    values = image.flatten(1)
    psf = (image - floor * values.kthvalue(max(values.shape[1] // 10, 1), dim=1).values[:, None, None]).relu()
    if not psf.any():
        raise ImageError("The PSF holds no light above its floor. Give a bright pattern on black, and check --dark.")
    if len(psf) > 1:
        sums = psf.sum((1, 2))
        # The channels that a coloured source leaves dark hold only noise. A faint band still shows the aperture.
        outlines = torch.corrcoef(F.adaptive_avg_pool2d(psf, 8).flatten(1))[sums.argmax()]
        is_lit = (sums > 0.1 * sums.max()) | ((outlines > 0.5) & (len(psf) != 3))
        psf = torch.where(is_lit[:, None, None], psf, psf[sums.argmax()])
        if channels != len(psf) or (channels == 3 and _agree(psf)):
            psf = match_channels(psf, 1)
    return psf / psf.sum((1, 2), keepdim=True)


def _agree(psf: Tensor) -> bool:
    """In their detail too, as the colours of real diffusers do, and not only in the outline of their aperture."""
    frequencies = cosine_frequencies(size_of(psf)).to(psf.device)
    detail = to_cosine(psf[:, None])[:, 0, (frequencies > 0.03) & (frequencies < 0.2)]
    return all(torch.corrcoef(values).min() > 0.95 for values in (psf.flatten(1), detail))


def are_unlike(psfs: Tensor) -> bool:
    """Whether the channels differ too much for their mean to stand for them."""
    return bool(psfs.mean(-3).square().mean() < 0.9 * psfs.square().mean())


def psf_kernel(psf: Tensor, fft_size: Size, centre: tuple[float, float] | None = None) -> Tensor:
    """With its `centre`, by default the pixel (H // 2, W // 2), moved to the FFT's first pixel."""
    height, width = size_of(psf)
    row, column = centre or (height // 2, width // 2)
    moved = F.pad(psf, (0, fft_size[1] - width, 0, fft_size[0] - height)).roll((-round(row), -round(column)), (-2, -1))
    if (row, column) == (round(row), round(column)):
        return moved
    down, across = torch.fft.fftfreq(fft_size[0])[:, None], torch.fft.rfftfreq(fft_size[1])
    phases = 2j * torch.pi * (down * (row - round(row)) + across * (column - round(column)))
    return circular_filter(moved, phases.exp().to(psf.device))


def psf_convolution(psf: Tensor, centre: tuple[float, float] | None = None, margin: float = 0.0) -> Convolution:
    """The linear convolution with a C x H x W PSF, cropped to a sensor of the PSF's size.

    Light comes from that frame, widened by `margin` of it on each side. The FFT is the least that does not wrap.
    """
    kernel, field = cropped_kernel(psf, centre, margin)
    return Convolution.of(kernel[None], field[2:], size_of(psf))


def cropped_kernel(psf: Tensor, centre: tuple[float, float] | None, margin: float) -> tuple[Tensor, Box]:
    """The kernel of `psf_convolution`, and its field as a box on the sensor's frame."""
    sensor = size_of(psf)
    middle = centre or (sensor[0] // 2, sensor[1] // 2)
    margins = [round(margin * length) for length in sensor]
    sides = []
    for length, point, extra, axes in zip(sensor, middle, margins, ((0, 2), (0, 1)), strict=True):
        reach = float(((psf.abs().amax(axes) > 0).nonzero() - point).abs().max())
        sides.append(fast_length(length + extra + max(reach, extra)))
    kernel = psf_kernel(psf, (sides[0], sides[1]), (middle[0] + margins[0], middle[1] + margins[1]))
    return kernel, (-margins[0], -margins[1], sensor[0] + 2 * margins[0], sensor[1] + 2 * margins[1])


def psf_faults(image: Tensor) -> list[str]:
    """Sentences on a C x H x W photograph of a point source."""
    faults = []
    step = max(min(size_of(image)) // 700, 1)
    values = image[:, ::step, ::step].flatten()
    darkest, brightest = values.aminmax()
    clipped = int((values == brightest).count_nonzero())
    two_level = clipped + int((values == darkest).count_nonzero()) == len(values)  # a drawn mask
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


def imprint(psf: Tensor, capture: Tensor) -> float:
    """By how many standard deviations a C x H x W capture's spectrum follows the speckle in that of a PSF of its frame.

    Each frequency of a capture is the PSF's times the scene's, so their powers rise and fall together at any shift.
    """
    size = within(size_of(capture), _INSPECTED_PIXELS)
    first, second = (speckle(shrink(image[None], size), 0, 0.75, 48)[0] for image in (psf, capture))
    return float(first @ second) * math.sqrt(len(first))


def speckle(images: Tensor, low: float, high: float, most_cycles: float = math.inf) -> Tensor:
    """For each of N images, as a unit vector: how its grey spectrum departs from its surroundings.

    It is read from `low` to `high` cycles a pixel, up to `most_cycles` a frame, and off the axes.
    """
    grey, (height, width) = images.mean(1, keepdim=True).cpu(), size_of(images)
    window = (torch.hann_window(height)[:, None] * torch.hann_window(width)).sqrt()
    down, across = torch.arange(height)[:, None] - height // 2, torch.arange(width) - width // 2
    cycles, frequencies = (down**2 + across**2).sqrt(), torch.hypot(down / height, across / width)
    telling = (down.abs() > 1) & (across > 1) & (cycles < most_cycles) & (frequencies > low) & (frequencies < high)
    spectra = torch.fft.fftshift(torch.fft.fft2((grey - grey.mean((2, 3), keepdim=True)) * window), (2, 3))
    power = spectra.real**2 + spectra.imag**2
    decades = (power + 1e-12 * power.amax((2, 3), keepdim=True) + 1e-30).log()
    surroundings = F.avg_pool2d(decades, (9, 1), 1, (4, 0), count_include_pad=False)
    surroundings = F.avg_pool2d(surroundings, (1, 9), 1, (0, 4), count_include_pad=False)
    return F.normalize((decades - surroundings)[:, 0, telling], dim=1)


def is_dark(capture: Tensor, psf: Callable[[], Tensor | None]) -> bool:
    """Whether a C x H x W capture holds only noise.

    Light shades across the sensor by more than the noise, as a sensor's own glow does not, or bears the PSF's imprint.
    """
    step = max(min(size_of(capture)) // 96, 1)
    grey = capture[:, ::step, ::step].mean(0, keepdim=True).cpu()
    small = F.adaptive_avg_pool2d(grey, min(*size_of(grey), 48))
    power = to_cosine(small)[0, 1:, 1:].square()  # row and column noise lie on the axes
    noise = grey.diff(n=2).std() / math.sqrt(6)
    if small.std() <= 1e-6 * small.abs().mean():
        return True
    # Real captures have over a thousand times the power at the coarsest frequencies; noise has the same.
    coarse, fine = power[:4, :4].mean(), power[len(power) // 2 :, len(power) // 2 :].mean()
    if (pattern := psf() if coarse < 10 * fine or small.std() < float(noise) else None) is None:
        return bool(coarse < 10 * fine)
    return imprint(pattern, capture) < 4


def _inspected(image: Tensor) -> Tensor:
    size = within(size_of(image), _INSPECTED_PIXELS)
    return clean_psf(shrink(image[None], size)[0], channels=1)
