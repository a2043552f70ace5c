"""Where one pattern lies in each of several C x H x W pictures of a point source."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lensnet.optics.fourier import cosine_filter, cosine_frequencies, fast_length, size_of
from lensnet.optics.framing import crop
from lensnet.optics.resampling import radial_offsets, shrink, within

_INSPECTED_PICTURES, _INSPECTED_PIXELS = 16, 40_000
# A correlation of detail. Across the DiffuserCam's field it is over 0.9, and between unlike patterns about 0.1.
_SAME_PATTERN = 0.4
LEAST_SPREAD = 0.1  # of the frame; the real stacks by depth drift by up to 0.03


def is_field(pictures: Sequence[Tensor]) -> bool:
    """Whether most show one pattern at places across the frame, and not the patterns of several depths."""
    some = inspected(pictures)
    if len(some) < 2 or len({picture.shape for picture in some}) > 1:
        return False
    size = within(size_of(some[0]), _INSPECTED_PIXELS)
    shifts = find_shifts([shrink(picture[None], size)[0] for picture in some]) / torch.tensor(size)
    found = shifts[~shifts[:, 0].isnan()]
    return 2 * len(found) > len(some) and bool(torch.pdist(found).quantile(0.5) > LEAST_SPREAD)


def inspected[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Those that `is_field` looks at, so that a long stack need not be read for it."""
    return items[:: max(math.ceil(len(items) / _INSPECTED_PICTURES), 1)]


def find_shifts(pictures: Sequence[Tensor]) -> Tensor:
    """N x 2 pixels down and right, against the most central pattern; NaN for a picture that is like no other."""
    size = size_of(pictures[0])
    frequencies = cosine_frequencies(size)  # neither the glow, of under 12 cycles a frame, nor the noise
    gains = torch.exp(-((frequencies / 0.3) ** 2)) - torch.exp(-((frequencies * math.sqrt(math.prod(size)) / 12) ** 2))
    details = torch.cat([cosine_filter(picture.mean(0, keepdim=True), gains) for picture in pictures])
    power = details.square().flatten(1)
    off_centre = (power @ radial_offsets(size).flatten(1).T).norm(dim=1) / power.sum(1)
    best = torch.full((len(pictures), 2), torch.nan)
    for first in off_centre.argsort().tolist():  # it may be a stray, such as a dark frame
        shifts, known = torch.full_like(best, torch.nan), [first]
        shifts[first] = 0
        for reference in known:  # it grows: far corners may overlap only with their neighbours
            for other in shifts[:, 0].isnan().nonzero().flatten().tolist():
                if (shift := _register(details[other], details[reference])) is not None:
                    shifts[other] = shifts[reference] + shift
                    known.append(other)
        if len(known) > max(int(best[:, 0].isfinite().sum()), 1):  # strays may be like each other
            best = shifts
        if 2 * len(known) >= len(pictures) and len(known) > 1:
            break
    return best


def overlaps(moved: Tensor, reference: Tensor, down: int, across: int) -> tuple[Tensor, Tensor]:
    """The parts of two images that show the same, if the first is the second moved so far."""
    shared = max(moved.shape[-2] - abs(down), 0), max(moved.shape[-1] - abs(across), 0)
    corners = (max(down, 0), max(across, 0)), (max(-down, 0), max(-across, 0))
    return crop(moved, (*corners[0], *shared)), crop(reference, (*corners[1], *shared))


def _register(moved: Tensor, reference: Tensor) -> Tensor | None:
    """The peak of two H x W images' cross-correlation, to a fraction of a pixel, if they are alike there."""
    fft_size = fast_length(2 * moved.shape[0]), fast_length(2 * moved.shape[1])
    spectra = torch.fft.rfft2(torch.stack([moved, reference]), fft_size)
    correlation = torch.fft.fftshift(torch.fft.irfft2(spectra[0] * spectra[1].conj(), fft_size))
    row, column = divmod(int(correlation.argmax()), fft_size[1])
    down, across = row - fft_size[0] // 2, column - fft_size[1] // 2
    first, second = overlaps(moved, reference, down, across)
    if min(first.shape) < 8 or not correlation[row, column] > _SAME_PATTERN * first.norm() * second.norm():
        return None
    lines = correlation[row - 1 : row + 2, column], correlation[row, column - 1 : column + 2]
    return torch.tensor([down, across]) + peak_offset(*torch.stack(lines).T)


def peak_offset(before: Tensor, peak: Tensor, after: Tensor) -> Tensor:
    """Where the parabola through three samples has its top, from the middle one."""
    return (before - after) / (2 * (before - 2 * peak + after)).clamp(max=-1e-30)
