"""How captures lie to scenes.

Whatever the PSF, a convolution turns each frequency's phase by the same angle in every pair. Under the right
orientation and scale the phase differences therefore agree across pairs, and under any other they are random. Where
the PSF is known, so is that angle, bar a shift, and one pair is enough.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import turn
from lensnet.optics.resampling import resize

Orientations = tuple[tuple[int, bool], ...]  # quarter turns, and whether mirrored

_THUMBNAIL = 96
_ORIENTATIONS = tuple(itertools.product(range(4), (False, True)))
_EXTENTS = (0.12, 2.0)  # of a scene's side, in the sensor's longer side
_SEARCHES = ((8, 0.06), (16, 0.015), (28, 0.004))  # highest frequency in cycles a frame, and relative step in scale
_WITH_PSF = ((12, 0.04), *_SEARCHES[1:])  # one pair needs more frequencies to stand out
_MATCHING_CYCLES = 12
_CONVINCING = 8.0  # standard deviations; the best of all wrong guesses reaches about 5


@dataclass(frozen=True)
class Placement:
    quarter_turns: int
    mirrored: bool
    extent: tuple[float, float]  # a scene's height and width, in the sensor's longer side
    evidence: float  # standard deviations above chance


def capture_thumbnails(captures: Tensor) -> Tensor:
    factor = min(_THUMBNAIL / max(size_of(captures)), 1)
    height, width = (round(n * factor) for n in size_of(captures))
    return resize(captures.mean(1, keepdim=True), (height, width))[:, 0]


def scene_thumbnails(scenes: Tensor) -> Tensor:
    return resize(scenes.mean(1, keepdim=True), (_THUMBNAIL, _THUMBNAIL))[:, 0]


class _Background:
    """What the thumbnails of one side share whatever they show: a fixed pattern, and one that follows brightness."""

    def __init__(self, thumbnails: Tensor) -> None:
        self.mean = thumbnails.mean(0)
        brightness = self._brightness(thumbnails)
        self.slope = (brightness * thumbnails).sum(0) / brightness.square().sum().clamp(min=1e-20)

    def remove(self, thumbnails: Tensor) -> Tensor:
        return thumbnails - self.mean - self.slope * self._brightness(thumbnails)

    def _brightness(self, thumbnails: Tensor) -> Tensor:
        return (thumbnails - self.mean).mean((1, 2), keepdim=True)


def find_placement(captures: Tensor, scenes: Tensor, psf: Tensor | None = None) -> Placement | None:
    """Search all orientations and scales of these thumbnails, coarse to fine. None if no convolution explains them."""
    if psf is not None:  # a few pairs leave the orientation open until the finest frequencies
        each = (_coarse_to_fine(partial(_search, captures, scenes, psf), (way,), _WITH_PSF)[0] for way in _ORIENTATIONS)
        *_, rival, found = sorted(each, key=lambda placement: placement.evidence)
        return found if found.evidence > max(_CONVINCING, rival.evidence + 2) else None
    search = partial(_search, _Background(captures).remove(captures), _Background(scenes).remove(scenes), None)
    found, reached = _coarse_to_fine(search, _ORIENTATIONS, _SEARCHES)
    # Any linear camera follows a scene's mean and coarsest shading, but those agree in other orientations as well.
    others = tuple(way for way in _ORIENTATIONS if way != (found.quarter_turns, found.mirrored))
    rival = search(others, torch.tensor(found.extent[:1]), torch.tensor(found.extent[1:]), reached)
    return found if found.evidence > max(_CONVINCING, 2 * rival.evidence) else None


def _coarse_to_fine(
    search: Callable[..., Placement], orientations: Orientations, searches: tuple[tuple[int, float], ...]
) -> tuple[Placement, int]:
    """Also the highest frequency that told anything."""
    reached, step = searches[0]
    extents = torch.arange(math.log(_EXTENTS[0]), math.log(_EXTENTS[1]), step).exp()
    found = search(orientations, extents, extents, reached)
    for (_, last_step), (cycles, step) in itertools.pairwise(searches):
        nearby = (step * torch.arange(-round(last_step / step) - 1, round(last_step / step) + 2)).exp()
        orientation = ((found.quarter_turns, found.mirrored),)
        finer = search(orientation, found.extent[0] * nearby, found.extent[1] * nearby, cycles)
        if finer.evidence < 0.7 * found.evidence:  # these frequencies hold only noise
            break
        found, reached = finer, cycles
    return found, reached


def _search(
    captures: Tensor,
    scenes: Tensor,
    psf: Tensor | None,
    orientations: Orientations,
    heights: Tensor,
    widths: Tensor,
    cycles: int,
) -> Placement:
    cycles = _resolved(cycles, size_of(captures))

    def phases(images: Tensor) -> Tensor:
        return torch.stack([_capture_phases(turn(images, *way), cycles) for way in orientations]).permute(2, 1, 0)

    captured = phases(captures) if psf is None else phases(captures) * phases(psf).conj()
    frequencies, count = captured.shape[:2]

    def weigh(height: Tensor) -> Tensor:
        sums = _scene_phases(scenes, float(height), widths, cycles).conj().permute(2, 0, 1) @ captured
        if psf is not None:
            spectra = sums.new_zeros(2 * cycles + 1, cycles + 1, *sums.shape[1:])
            spectra[_telling(cycles)] = sums
            padded = F.pad(spectra.movedim((0, 1), (2, 3)), (0, 0, 0, cycles)).roll(-cycles, 2)
            by_shift = torch.fft.ifft2(padded, (3 * cycles + 1,) * 2, norm="forward").real
            return by_shift.amax((2, 3)) / math.sqrt(frequencies * count / 2)
        # At chance, the squared sum of N unit phases is about N: a little more, as two patterns were taken out.
        return (sums.abs().square().mean(0) / (count * (1 + 1.3 / (count - 2))) - 1) * math.sqrt(frequencies / 3)

    evidence = torch.stack([weigh(height) for height in heights])
    row, column, way = (int(index) for index in torch.unravel_index(evidence.argmax(), evidence.shape))
    return Placement(*orientations[way], (float(heights[row]), float(widths[column])), float(evidence.max()))


def fits_psf(capture: Tensor, scene: Tensor, psf: Tensor, placement: Placement) -> bool:
    """For the thumbnails of one pair. With nothing left to search, chance reaches less."""
    way, (height, width) = (placement.quarter_turns, placement.mirrored), torch.tensor(placement.extent)[:, None]
    evidence = (_search(capture[None], scene[None], psf, (way,), height, width, n).evidence for n, _ in _WITH_PSF)
    return max(evidence) > _CONVINCING - 2


class Matcher:
    """Scores single pairs by how well their phase differences agree with those of all the others."""

    def __init__(self, captures: Tensor, scenes: Tensor, placement: Placement) -> None:
        self.placement, self.backgrounds = placement, (_Background(captures), _Background(scenes))
        differences = self._differences(captures, scenes)
        self.consensus = differences.sum(0)
        self.scores = _agreement(differences, self.consensus - differences)
        self.threshold = 0.3 * float(self.scores.quantile(0.75))

    def matches(self, capture: Tensor, scene: Tensor) -> bool:
        """For the thumbnails of one further pair."""
        return bool(_agreement(self._differences(capture, scene), self.consensus) > self.threshold)

    def _differences(self, captures: Tensor, scenes: Tensor) -> Tensor:
        placement, cycles = self.placement, _resolved(_MATCHING_CYCLES, size_of(captures))
        captures = turn(self.backgrounds[0].remove(captures), placement.quarter_turns, placement.mirrored)
        shown = _scene_phases(
            self.backgrounds[1].remove(scenes), placement.extent[0], torch.tensor(placement.extent[1:]), cycles
        )
        return _capture_phases(captures, cycles) * shown[0].conj()


def find_channel_order(captures: Tensor, scenes: Tensor) -> tuple[int, ...]:
    """The order of the captures' channels in which their N x 3 mean colours follow the scenes'."""

    def hues(colours: Tensor) -> Tensor:
        colours = colours - colours.mean(0)
        colours = colours / colours.std(0).clamp(min=1e-9)
        return colours - colours.mean(1, keepdim=True)

    captured, shown = hues(captures), hues(scenes)
    if float(shown.std()) < 0.02:
        return (0, 1, 2)
    agreement = {
        order: float(F.cosine_similarity(captured[:, order].flatten(), shown.flatten(), dim=0))
        for order in itertools.permutations(range(3))
    }
    best = max(agreement, key=agreement.__getitem__)
    return best if agreement[best] > max(0.6, agreement[0, 1, 2] + 0.1) else (0, 1, 2)


def _agreement(differences: Tensor, consensus: Tensor) -> Tensor:
    return (differences * consensus.conj()).real.mean(-1) / consensus.abs().square().mean(-1).sqrt().clamp(min=1e-9)


def _resolved(cycles: int, size: Size) -> int:
    return min(cycles, max(size) // 3)


def _waves(cycles: Tensor, length: int, extents: Tensor) -> Tensor:
    """extents x cycles x length"""
    positions = extents[:, None, None] * ((torch.arange(length) + 0.5) / length - 0.5)
    return torch.exp(-2j * math.pi * cycles[:, None] * positions)


def _scene_phases(images: Tensor, height: float, widths: Tensor, cycles: int) -> Tensor:
    """widths x N x frequencies, for images that span `height` by each of `widths`."""
    down, across = torch.arange(-cycles, cycles + 1), torch.arange(cycles + 1)
    rows = _waves(down, images.shape[1], torch.tensor([height]))[0] @ images.to(torch.complex64)
    spectra = torch.einsum("nkx,wlx->wnkl", rows, _waves(across, images.shape[2], widths))
    return spectra[..., _telling(cycles)].sgn()


def _telling(cycles: int) -> Tensor:
    """The lowest frequencies agree under any placement, and half of the first column repeats the other half."""
    down, across = torch.arange(-cycles, cycles + 1)[:, None], torch.arange(cycles + 1)
    return (down**2 + across**2 > 4) & ((across > 0) | (down > 0))


def _capture_phases(captures: Tensor, cycles: int) -> Tensor:
    # A Laplacian commutes with the convolution, and stops the sensor's edge from leaking low frequencies into all.
    laplacian = captures.diff(n=2, dim=1)[:, :, 1:-1] + captures.diff(n=2, dim=2)[:, 1:-1]
    height, width = (n / max(size_of(captures)) for n in size_of(laplacian))
    return _scene_phases(laplacian, height, torch.tensor([width]), cycles)[0]
