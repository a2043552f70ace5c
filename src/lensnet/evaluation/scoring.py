"""Compares pictures with their scenes."""

import itertools
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from lensnet.budget import Progress, Reporter, silent
from lensnet.calibration.field_of_view import picture_region
from lensnet.data.folders import by_stem, read_picture, stored_file
from lensnet.data.pairs import Pair, Pairs, as_picture, digest, readable
from lensnet.errors import ImageError, LensnetWarning, PairsError, SettingsError, attempt, list_some, note
from lensnet.evaluation.placing import MOST_VIEWS, find_box, placed
from lensnet.evaluation.scores import ImageScores, Protocol, Score, Scores
from lensnet.io.pixels import Image
from lensnet.io.prefetch import prefetch
from lensnet.io.reading import naming_faults
from lensnet.metrics.fidelity import SMALLEST_SSIM_SIDE, psnr, ssim
from lensnet.metrics.lpips import Lpips
from lensnet.models.model import Continuity, Model
from lensnet.optics.fourier import Size, dot, size_of
from lensnet.optics.framing import Box, crop, lies_within, scale_box
from lensnet.optics.resampling import match_channels, resize, to_tensor

_REGION_PAIRS, _WHITE_PAIRS = 32, 8
FROM_PICTURES = "found from the pictures"
_SEEN = "among the pairs that the model was made from"


@dataclass(frozen=True)
class Comparison:
    picture: Tensor  # 1 x C x H x W, as is the truth
    truth: Tensor
    remarks: set[str] = field(default_factory=set)  # all that was done to the capture or the picture, for the protocol
    seconds: float = 0.0


Comparisons = Iterable[tuple[Pair, Comparison | ImageError]]


def reconstructed(model: Model, pairs: Pairs) -> Comparisons:
    seen = set(model.statistics.digests.tolist() if model.statistics else ())
    shown = {"left as linear light"} if model.display.linear else set()
    if model.display.gamma != 1:
        shown.add(f"given a gamma of {model.display.gamma:g}")

    def compare(pair: Pair, capture: Image, scene: Image) -> Comparison:
        start, past = time.perf_counter(), Continuity(still=True)
        picture = to_tensor(model.reconstruct(capture, Path(pair.capture.label), past=past))[None]
        seconds, truth = time.perf_counter() - start, to_tensor(scene)[None]
        truth = resize(truth, size_of(picture)) if model.framing.scenes_vary_in_size else truth
        remarks = past.changes | shown | ({_SEEN} if seen and digest(capture) in seen else set())
        return Comparison(picture, match_channels(truth, picture.shape[1]), remarks, seconds)

    return _compare_all(pairs, Pair.read, compare)


def predicted(folder: Path, pairs: Pairs, axes: str = "") -> Comparisons:
    if not folder.is_dir():
        raise PairsError(f"{folder} is not a folder. Give one that holds a picture for each pair.")
    files = {name: stored_file(path, partial(read_picture, axes=axes)) for name, path in by_stem(folder).items()}
    if missing := [pair.name for pair in pairs.items if pair.name not in files]:
        raise PairsError(f"{folder} has no picture for {list_some(missing)}. Name each picture as its capture.")

    def read(pair: Pair) -> Image:
        with naming_faults(stored := files[pair.name]):
            return as_picture(stored.read(), stored.label, stored.axes or axes)

    # Means tell counts from fractions. Peaks would not: a method may overshoot white by far.
    some = (attempt(read, pair) for pair in pairs.spread(_WHITE_PAIRS).items)
    level = max((float(one.mean()) for one in some if not isinstance(one, ImageError)), default=0)
    white = 1 if level <= 2 else 255 if level <= 255 else 65535
    remarks = {f"taken as counts, and divided by {white}"} if white > 1 else set()

    def compare(pair: Pair, *images: Image) -> Comparison:
        channels = max(image.shape[2] for image in images)
        picture, truth = (match_channels(to_tensor(image)[None], channels) for image in images)
        return Comparison(picture / white, truth, remarks)

    return _compare_all(pairs, lambda pair: (read(pair), pair.scene.read()), compare)


def _compare_all(pairs: Pairs, read: Callable[[Pair], tuple], compare: Callable[..., Comparison]) -> Comparisons:
    """Reading runs ahead of comparing. A pair that is damaged stops no other, unless all are."""
    faults = 0
    for pair, images in zip(pairs.items, prefetch(partial(attempt, read), pairs.items), strict=True):
        made = images if isinstance(images, ImageError) else attempt(compare, pair, *images)
        if isinstance(made, ImageError):
            faults += 1
            if faults == len(pairs):
                raise made
        yield pair, made


def with_fitted_gain(pictures: Tensor, truths: Tensor, region: Box | None = None) -> Tensor:
    """Each picture times its least-squares gain on the region."""
    ours, true = (crop(images, region) if region else images for images in (pictures, truths))
    return pictures * dot(ours, true) / dot(ours, ours).clamp(min=1e-20)


def mean_psnr(model: Model, pairs: Pairs) -> float:
    """A model that exposes each picture is forgiven its level."""
    with warnings.catch_warnings(action="ignore", category=LensnetWarning):
        made = ((one.picture, one.truth) for _, one in reconstructed(model, pairs) if isinstance(one, Comparison))
        fitted = ((with_fitted_gain(a, b).clamp(0, 1) if model.module.exposes else a, b) for a, b in made)
        return fmean(float(psnr(*images)) for images in fitted)


def held_out_scores(model: Model, pairs: Pairs) -> Scores:
    """As `mean_psnr`, in full."""
    with warnings.catch_warnings(action="ignore", category=LensnetWarning):
        region, fit_gain = model.framing.region, model.module.exposes
        return score(reconstructed(model, pairs), pairs, model.method, region, None, silent, fit_gain)


@torch.no_grad()
def score(
    comparisons: Comparisons,
    pairs: Pairs,
    method: str,
    region: Box | None,
    lpips: Lpips | None,
    report: Reporter,
    fit_gain: bool = False,
) -> Scores:
    """Without a `region`, it is the published one or is found: from the scenes, or where they lie in the pictures."""

    def compare(picture: Tensor, truth: Tensor) -> Score:
        distance = float(lpips(picture, truth)) if lpips else None
        return Score(float(psnr(picture, truth)), float(ssim(picture, truth)), distance)

    source = "given" if region else "published" if pairs.region else "found from the scenes"
    images, left_out, remarks = [], {}, Counter[str]()
    comparisons = iter(comparisons)
    first = list(itertools.islice(comparisons, MOST_VIEWS))
    if screen := _screen(first, region):
        region, source = screen, "given" if region else FROM_PICTURES
    for done, (pair, made) in enumerate(itertools.chain(first, comparisons), 1):
        report(Progress("Scoring", done / len(pairs)))
        if isinstance(made, ImageError):
            left_out[pair.name] = str(made)
            note(f"{pair.name} was not scored. {made}")
            continue
        picture, truth, size = made.picture, made.truth, size_of(made.picture)
        if size_of(truth) != size and not screen:
            raise PairsError(
                "{} is {}x{}, but its reconstruction is {}x{}. ".format(pair.scene, *size_of(truth), *size)
                + "Give scenes that all have their pictures' size, or that are all photographs of other sizes."
            )
        region = region or _own_region(pairs, size)
        if not lies_within(region, size) or min(region[2:]) < SMALLEST_SSIM_SIDE:
            raise SettingsError(
                f"The region {region} does not fit the picture of {pair.name}, which is {size[0]}x{size[1]}. "
                f"Give top, left, height and width inside it, at least {SMALLEST_SSIM_SIDE} pixels a side."
            )
        if screen:
            truth = placed(truth, screen, size)
            remarks["compared with a photograph stretched over the region, on black"] += 1
        if fit_gain:
            picture = with_fitted_gain(picture, truth, region)
        picture, truth = picture.clamp(0, 1), truth.clamp(0, 1)
        frame = compare(picture, truth)
        inside = frame if region == (0, 0, *size) else compare(crop(picture, region), crop(truth, region))
        images.append(ImageScores(pair.name, frame, inside))
        remarks.update(made.remarks)
    if remarks[_SEEN]:
        note(f"{remarks[_SEEN]} of {len(images)} pairs are {_SEEN}, so the scores flatter it. Score other pairs.")
    told = [f"{count} of {len(images)} were {remark}" for remark, count in sorted(remarks.items())]
    if left_out:
        told.append(f"{len(left_out)} of {len(pairs)} pairs could not be scored: {list_some([*left_out])}")
    scaling = "times one gain fitted on the region, clamped to [0, 1], range 1" if fit_gain else Protocol.scaling
    protocol = Protocol(region or (0, 0, 0, 0), source, lpips.backbone if lpips else None, scaling, remarks=tuple(told))
    return Scores(method, protocol, images, left_out)


def _screen(comparisons: Comparisons, region: Box | None) -> Box | None:
    """Where scenes that have another size than their pictures lie in them."""
    views = [(one.picture, one.truth) for _, one in comparisons if isinstance(one, Comparison)]
    if all(size_of(picture) == size_of(truth) for picture, truth in views):
        return None
    return find_box(views, region) if not region or lies_within(region, size_of(views[0][0])) else region


def _own_region(pairs: Pairs, size: Size) -> Box:
    if pairs.region:
        return scale_box(*pairs.region, size)
    scenes = readable((pair.scene for pair in pairs.spread(_REGION_PAIRS).items), "YXC")
    return picture_region(reduce(torch.maximum, (resize(to_tensor(one)[None], size)[0].amax(0) for one in scenes)))
