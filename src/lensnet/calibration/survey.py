"""Looks over a set of pairs for what goes wrong in collecting them, and mends it or names it."""

import math
import warnings
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import cast

import torch
from torch import Tensor

from lensnet.calibration.alignment import (
    Matcher,
    Placement,
    capture_thumbnails,
    find_channel_order,
    find_placement,
    fits_psf,
    scene_thumbnails,
)
from lensnet.calibration.field_of_view import picture_region
from lensnet.calibration.sample import Sample
from lensnet.calibration.screen import Screen
from lensnet.calibration.stack import Stack, exposure_fault, read_stack
from lensnet.data.layouts import open_pairs
from lensnet.data.pairs import Pair, Pairs, digest, readable
from lensnet.errors import LensnetWarning, PairsError, list_some
from lensnet.io.exif import exposure_tag
from lensnet.io.reading import Reader
from lensnet.models.fingerprint import learn_fingerprint
from lensnet.models.statistics import CaptureStatistics
from lensnet.models.units import learn_units
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import cosine_frequencies, size_of, to_cosine
from lensnet.optics.framing import Framing, turn
from lensnet.optics.point_source import imprint, is_dark
from lensnet.optics.resampling import MOST_PIXELS, bin_pixels, match_channels, resize, to_array, to_tensor
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.reconstructor import Reconstructor

FEWEST_PAIRS = 6
_SAMPLE_PAIRS = 192  # the most that are held in memory
_VALIDATION_PAIRS = 64  # of a published split
_SEARCH_PAIRS = 40
_IMPRINTED = 3.0  # standard deviations; a camera's own captures have over 10
_LAGS = (1, -1, 2, -2)


@dataclass
class Survey:
    sample: Sample
    training: Pairs  # those beyond the sample have yet to pass `admits`
    validation: Pairs
    matcher: Matcher | None  # none if the pairs are no convolution, or too few to check each other
    checked: frozenset[Pair]
    findings: list[str]
    left_out: dict[str, str] = field(default_factory=dict)  # the reason for each pair's name
    digests: set[int] = field(default_factory=set)  # of the captures that have been read and admitted
    simulated: bool = False

    @classmethod
    def of_simulated(cls, pairs: Pairs, framing: Framing, held_out: int = 12) -> "Survey":
        """These need no checks. The held-out ones are made now, so that any thread can read them."""
        images = [pair.read() for pair in pairs.items[:held_out]]
        captures, scenes = (torch.stack([to_tensor(image) for image in side]) for side in zip(*images, strict=True))
        validation, training = (
            open_pairs(images, reader=Reader("none", axes="YXC")),
            pairs.having(pairs.items[held_out:]),
        )
        sample = Sample(framing, framing.orient(captures), framing.to_grid(scenes), 0)
        return cls(sample, training, validation, None, frozenset(training.items), [], simulated=True)

    def statistics(self, camera: Camera) -> CaptureStatistics:
        captures, some = self.sample.framing.unarrange(self.sample.captures), self.validation.spread(8).items
        native = [to_tensor(image) for image in readable((pair.capture for pair in some), "YXC")]
        tags = [exposure_tag(pair.capture.label) for pair in (*some, *self.training.spread(16).items)]
        units = learn_units(captures, native, tags, float(camera.black.mean()))
        return CaptureStatistics(units, *learn_fingerprint(captures[:64]), torch.tensor(sorted(self.digests)))

    @property
    def notes(self) -> list[str]:
        reasons = dict.fromkeys(self.left_out.values())
        names = ([name for name, why in self.left_out.items() if why == reason] for reason in reasons)
        return self.findings + [f"Left out {list_some(some)}: {why}." for some, why in zip(names, reasons, strict=True)]

    def admits(self, pair: Pair, images: tuple[Tensor, Tensor] | str) -> bool:
        """Check what `read_pair` gave, so that a large set costs no pass of its own."""
        if pair in self.checked and not isinstance(images, str):
            return True
        if fault := images if isinstance(images, str) else self._fault(*images):
            if pair in self.checked:
                raise PairsError(f"{fault}. It changed during training.")
            self.left_out[pair.name] = fault
        elif not isinstance(images, str):
            self.digests.add(digest(to_array(images[0][0])))
        return not fault

    def _fault(self, capture: Tensor, scene: Tensor) -> str:
        framing = self.sample.framing
        if size_of(capture) != framing.capture_size:
            return "the capture has another size"
        if fault := exposure_fault(capture, scene):
            return fault
        matches = self.matcher is None or self.matcher.matches(
            capture_thumbnails(bin_pixels(capture, framing.binning)), scene_thumbnails(scene)
        )
        return "" if matches else _mismatch(capture[0])


def survey_pairs(
    pairs: Pairs, most_pixels: int = MOST_PIXELS, needs_convolution: bool = True, known: Reconstructor | None = None
) -> Survey:
    """What is `known` of the camera gives its PSF, beside which one pair will do."""
    fewest = FEWEST_PAIRS if known is None else 1
    _require_enough(pairs, len(pairs), fewest, {})
    stack, findings = read_stack(pairs.spread(_SAMPLE_PAIRS), most_pixels), []
    _require_enough(pairs, len(stack.pairs), fewest, stack.faults)
    psf = None if known is None else _stored_psf(known, stack)
    if psf is not None and len(stack.pairs) < FEWEST_PAIRS:
        return _survey_few(stack, psf)
    placement = _place(stack)
    if placement is None and (lag := _find_lag(pairs, most_pixels)):
        findings.append(
            f"The numbering is off by {abs(lag)}: each capture shows the scene {abs(lag)} "
            f"{'after' if lag > 0 else 'before'} its own. They were paired anew."
        )
        pairs = replace(pairs.shifted(lag), validation=())
        stack = read_stack(pairs.spread(_SAMPLE_PAIRS), most_pixels)
        placement = _place(stack)
    if placement or needs_convolution:  # the captures of other cameras may well be sharp
        _check_folders(stack)
    if placement is None:
        nothing = "the captures do not match the scenes as a convolution at any orientation, size or nearby numbering"
        if needs_convolution:
            raise PairsError(
                f"{pairs.source}: {nothing}. Check that files of one name belong together, that the scenes differ, and "
                "that the camera stood still. If the captures are very noisy, give more pairs; if the mask is "
                "separable, train flatnet with separable = true."
            )
        findings.append(f"The pairs were taken as they are, unchecked: {nothing}.")

    thumbnails = capture_thumbnails(stack.captures), scene_thumbnails(stack.scenes)
    matcher = Matcher(*thumbnails, placement) if placement else None
    matching = (matcher.scores > matcher.threshold).tolist() if matcher else [True] * len(stack.pairs)
    matching = [
        one and not (matcher and _is_black(capture)) for one, capture in zip(matching, stack.captures, strict=True)
    ]
    strangers = [pair.name for pair, matches in zip(stack.pairs.items, matching, strict=True) if not matches]
    if len(strangers) > len(matching) / 3:
        raise PairsError(
            f"{pairs.source}: {len(strangers)} of {len(matching)} captures do not match their scenes: "
            f"{list_some(strangers)}. Check whether the numbering slips, or the camera moved, at the first of them."
        )
    left_out = stack.faults | {
        pair.name: _mismatch(capture)
        for pair, capture in zip(stack.pairs.items, stack.captures, strict=True)
        if pair.name in strangers
    }
    good = [index for index, matches in enumerate(matching) if matches]
    if psf is not None and len(good) < FEWEST_PAIRS:
        return _survey_few(stack, psf)
    _require_enough(pairs, len(good), FEWEST_PAIRS, left_out)

    # Every run splits alike, so calibration never sees the validation pairs of a later training.
    order = [good[index] for index in torch.randperm(len(good), generator=torch.Generator().manual_seed(0))]
    held_out = min(max(2, len(good) // 12), 16)
    framing = _frame(stack, placement, good)
    sample = _sample(stack, framing, order, held_out, psf)
    if psf is not None and not _bears(stack.captures[order[:8]], psf):
        sample = replace(sample, psf=None)
        findings.append("The captures bear no trace of the given PSF, so it was not used.")
    validation = pairs.having(stack.pairs.items[index] for index in order[-held_out:])
    excluded = {pair.name for pair in validation.items} | left_out.keys()
    training = pairs.having(pair for pair in pairs.items if pair.name not in excluded)
    if pairs.validation:
        validation = pairs.having(pairs.validation).spread(_VALIDATION_PAIRS)
    findings += _describe(framing)
    return Survey(
        sample, training, validation, matcher, frozenset(stack.pairs.items), findings, left_out, stack.digests
    )


def _survey_few(stack: Stack, psf: Tensor) -> Survey:
    """Too few to check each other, or to hold any out. Each is checked against the PSF."""
    _check_folders(stack)
    pairs, thumbnails = stack.pairs, (capture_thumbnails(stack.captures), scene_thumbnails(stack.scenes))
    if (placement := find_placement(*thumbnails, pattern := capture_thumbnails(psf))) is None:
        raise PairsError(
            f"{pairs.source}: the PSF does not turn these scenes into their captures at any orientation or size. Check "
            f"that all are of one camera, and give a scene with more detail, or {FEWEST_PAIRS} pairs or more."
        )
    good = [index for index, pair in enumerate(zip(*thumbnails, strict=True)) if fits_psf(*pair, pattern, placement)]
    left_out = {
        pair.name: _mismatch(stack.captures[index]) for index, pair in enumerate(pairs.items) if index not in good
    }
    _require_enough(pairs, len(good), 1, left_out)
    framing, kept = _frame(stack, placement, good), pairs.having(pairs.items[index] for index in good)
    findings = [*_describe(framing), "There are too few pairs to hold any out, so these scores flatter the model."]
    sample = _sample(stack, framing, good, 0, psf)
    return Survey(sample, kept, kept, None, frozenset(kept.items), findings, stack.faults | left_out, stack.digests)


def _sample(stack: Stack, framing: Framing, order: list[int], held_out: int, psf: Tensor | None) -> Sample:
    scenes = torch.cat([framing.to_grid(stack.scenes[index : index + 1]) for index in order])
    screen = Screen.of(stack.pairs.collected, [stack.pairs.items[index].name for index in order], framing)
    psf = None if psf is None else turn(psf, framing.quarter_turns, framing.mirrored)
    return Sample(framing, framing.arrange(stack.captures[order]), scenes, held_out, screen, psf)


def central_psf(known: Reconstructor, capture: Tensor, binning: int) -> Tensor:
    """1 x C x H x W, as the file of a 1 x C x H x W capture would hold it, at any resolution."""
    with warnings.catch_warnings(action="ignore", category=LensnetWarning):  # they would speak of --binning
        plain = known.with_solver(SolverSettings("wiener", binning=binning)).suited_to(capture)
    plain.check(capture, "A capture")
    return plain.framing.unarrange(match_channels(cast(Tensor, plain.psf())[None], plain.framing.channels))


def _stored_psf(known: Reconstructor, stack: Stack) -> Tensor:
    psf = central_psf(known, to_tensor(stack.pairs.items[0].capture.read())[None], stack.binning)
    return resize(psf.mean(1, keepdim=True), size_of(stack.captures))


def _bears(captures: Tensor, psf: Tensor) -> bool:
    return fmean(imprint(psf[0], capture) for capture in captures) > _IMPRINTED


def _mismatch(capture: Tensor) -> str:
    return "the capture is black" if _is_black(capture) else "the capture does not match its scene"


def _is_black(capture: Tensor) -> bool:
    return is_dark(capture, lambda: None)


def _require_enough(pairs: Pairs, usable: int, fewest: int, faults: dict[str, str]) -> None:
    if usable < fewest:
        cause = "".join(f" In {name}, {fault}." for name, fault in list(faults.items())[:2])
        otherwise = ", or give the camera's PSF beside fewer" * (0 < usable < FEWEST_PAIRS)
        raise PairsError(f"{pairs.source} gives {usable} usable pairs.{cause} Collect at least {fewest}{otherwise}.")


def _check_folders(stack: Stack) -> None:
    def sharpness(images: Tensor) -> float:
        power = to_cosine(resize(images[:_SEARCH_PAIRS].mean(1, keepdim=True), (32, 32))).square().mean((0, 1))
        frequencies = cosine_frequencies((32, 32))
        return float(power[(frequencies > 0.1) & (frequencies < 0.3)].sum() / power[frequencies < 0.05].sum())

    if len(stack.pairs) and sharpness(stack.captures) > 3 * sharpness(stack.scenes):
        raise PairsError(
            f"{stack.pairs.source}: lensless/ holds sharp pictures and lensed/ holds blurs, "
            "so the folders are swapped. Exchange their names."
        )


def _place(stack: Stack) -> Placement | None:
    chosen = slice(None, None, math.ceil(len(stack.pairs) / _SEARCH_PAIRS))
    return find_placement(capture_thumbnails(stack.captures[chosen]), scene_thumbnails(stack.scenes[chosen]))


def _find_lag(pairs: Pairs, most_pixels: int) -> int:
    stacks = ((lag, read_stack(pairs.shifted(lag).spread(_SEARCH_PAIRS), most_pixels)) for lag in _LAGS)
    return next((lag for lag, stack in stacks if len(stack.pairs) >= FEWEST_PAIRS and _place(stack)), 0)


def _frame(stack: Stack, placement: Placement | None, good: list[int]) -> Framing:
    channels = stack.captures.shape[1]
    colours = (images.mean((2, 3))[good] for images in (stack.captures, stack.scenes))
    many = len(good) >= FEWEST_PAIRS  # fewer may all be dark in one place, or alike in colour
    region = picture_region(resize(stack.scenes.amax((0, 1))[None, None], stack.scene_size)[0, 0])
    framing = Framing(
        capture_size=stack.capture_size,
        scene_size=stack.scene_size,
        channels=channels,
        grid=size_of(stack.captures),
        region=region if many else (0, 0, *stack.scene_size),
        binning=stack.binning,
        channel_order=find_channel_order(*colours) if channels == 3 and many else (0, 1, 2),
        scenes_vary_in_size=stack.scenes_vary_in_size,
    )
    if placement is None:
        return framing
    framing = replace(framing, quarter_turns=placement.quarter_turns, mirrored=placement.mirrored)
    height, width = (extent * max(size_of(stack.captures)) for extent in placement.extent)
    # Scenes that all but fill the sensor's frame are taken to fill it; the camera's warp takes up the rest.
    near = 0.025 if len(good) > 2 else 0.05  # a pair or two show the size less surely
    fills = all(abs(found / side - 1) < near for found, side in zip((height, width), framing.sensor, strict=True))
    return replace(framing, grid=framing.sensor if fills else (round(height), round(width)))


def _describe(framing: Framing) -> list[str]:
    orientation = {
        (0, True): "flipped left to right",
        (2, True): "flipped upside down",
        (1, True): "flipped about a diagonal",
        (3, True): "flipped about a diagonal",
    }.get((framing.quarter_turns, framing.mirrored), f"turned by {90 * framing.quarter_turns} degrees")
    order = "".join("RGB"[framing.channel_order.index(channel)] for channel in range(3))
    height, width = (n * framing.binning for n in framing.grid)
    checks = [
        (framing.quarter_turns or framing.mirrored, f"The scenes are {orientation} against the captures."),
        (order != "RGB", f"The colour channels are swapped: where the scenes have RGB, the captures have {order}."),
        (framing.grid != framing.sensor, f"The scenes are at another size: one spans {height}x{width} sensor pixels."),
    ]
    notes = [f"{finding} The model allows for it." for applies, finding in checks if applies]
    if framing.scenes_vary_in_size:
        notes.append("The scenes differ in size. Each is stretched to {}x{}.".format(*framing.scene_size))
    if framing.binning > 1:
        notes.append(f"The captures are large, and are binned by {framing.binning}.")
    return notes
