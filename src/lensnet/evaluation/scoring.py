"""Compares pictures with their scenes."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import torch
from torch import Tensor

from lensnet.budget import Progress, Reporter
from lensnet.calibration.field_of_view import picture_region
from lensnet.data.folders import by_stem, stored_file
from lensnet.data.pairs import Pair, Pairs, scene_reader
from lensnet.errors import PairsError, SettingsError, list_some
from lensnet.evaluation.scores import ImageScores, Protocol, Score, Scores
from lensnet.io.prefetch import prefetch
from lensnet.metrics.fidelity import SMALLEST_SSIM_SIDE, psnr, ssim
from lensnet.metrics.lpips import Lpips
from lensnet.models.model import Model
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, crop, lies_within, scale_box
from lensnet.optics.resampling import match_channels, resize, to_tensor

_REGION_PAIRS = 32

Comparison = tuple[Tensor, Tensor]  # a picture and its scene, each 1 x C x H x W


def reconstructed(model: Model, pairs: Pairs) -> Iterator[Comparison]:
    for pair, (capture, scene) in zip(pairs.items, pairs.read(), strict=True):
        picture, truth = to_tensor(model.reconstruct(capture, str(pair.capture)))[None], to_tensor(scene)[None]
        if model.framing.scenes_vary_in_size:
            truth = resize(truth, size_of(picture))
        yield picture, match_channels(truth, picture.shape[1])


def mean_psnr(model: Model, pairs: Pairs) -> float:
    return float(torch.cat([psnr(picture, truth) for picture, truth in reconstructed(model, pairs)]).mean())


def predicted(folder: Path, pairs: Pairs) -> Iterator[Comparison]:
    if not folder.is_dir():
        raise PairsError(f"{folder} is not a folder. Give one that holds a picture for each pair.")
    files = by_stem(folder)
    if missing := [pair.name for pair in pairs.items if pair.name not in files]:
        raise PairsError(f"{folder} has no picture for {list_some(missing)}. Name each picture as its capture.")

    read_picture = scene_reader([stored_file(files[pair.name]) for pair in pairs.items])

    def read(pair: Pair) -> Comparison:
        picture, truth = (
            to_tensor(read_picture(stored_file(files[pair.name])))[None],
            to_tensor(pair.read_scene())[None],
        )
        channels = max(picture.shape[1], truth.shape[1])
        return match_channels(picture, channels), match_channels(truth, channels)

    return prefetch(read, pairs.items)


@torch.no_grad()
def score(
    comparisons: Iterator[Comparison],
    pairs: Pairs,
    method: str,
    region: Box | None,
    lpips: Lpips | None,
    report: Reporter,
    fit_gain: bool = False,
) -> Scores:
    """Without a `region`, it is the published one or is found from the scenes, so every method gets the same."""

    def compare(picture: Tensor, truth: Tensor) -> Score:
        distance = float(lpips(picture, truth)) if lpips else None
        return Score(float(psnr(picture, truth)), float(ssim(picture, truth)), distance)

    source = "given" if region else "published" if pairs.region else "found from the scenes"
    images = []
    for pair, (picture, truth) in zip(pairs.items, comparisons, strict=True):
        size = size_of(truth)
        if size_of(picture) != size:
            raise PairsError(
                "{} is {}x{}, but its reconstruction is {}x{}. ".format(pair.scene, *size, *size_of(picture))
                + "Score against scenes like those that the model was made from."
            )
        region = region or (scale_box(*pairs.region, size) if pairs.region else _find_region(pairs, size))
        _check_region(region, size, pair)
        if fit_gain:
            ours, true = crop(picture, region), crop(truth, region)
            picture = picture * (ours * true).sum() / ours.square().sum().clamp(min=1e-20)
        picture, truth = picture.clamp(0, 1), truth.clamp(0, 1)
        frame = compare(picture, truth)
        inside = frame if region == (0, 0, *size) else compare(crop(picture, region), crop(truth, region))
        images.append(ImageScores(pair.name, frame, inside))
        report(Progress("Scoring", len(images) / len(pairs)))
    scaling = "times one gain fitted on the region, clamped to [0, 1], range 1" if fit_gain else Protocol.scaling
    return Scores(method, Protocol(region or (0, 0, 0, 0), source, lpips.backbone if lpips else None, scaling), images)


def _find_region(pairs: Pairs, size: Size) -> Box:
    scenes = prefetch(Pair.read_scene, pairs.spread(_REGION_PAIRS).items)
    brightest = reduce(torch.maximum, (resize(to_tensor(scene)[None], size)[0].amax(0) for scene in scenes))
    return picture_region(brightest)


def _check_region(region: Box, size: Size, pair: Pair) -> None:
    if not lies_within(region, size) or min(region[2:]) < SMALLEST_SSIM_SIDE:
        raise SettingsError(
            f"The region {region} does not fit {pair.scene}, which is {size[0]}x{size[1]}. "
            f"Give top, left, height and width inside it, at least {SMALLEST_SSIM_SIDE} pixels a side."
        )
