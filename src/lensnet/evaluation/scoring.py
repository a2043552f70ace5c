"""Compares pictures with their scenes."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import torch
from torch import Tensor

from lensnet.budget import Progress, Reporter
from lensnet.calibration.field_of_view import picture_region
from lensnet.data.pairs import Pair, Pairs, images_by_stem, list_some
from lensnet.errors import PairsError, SettingsError
from lensnet.evaluation.scores import ImageScores, Protocol, Score, Scores
from lensnet.io.images import read_image
from lensnet.io.prefetch import prefetch
from lensnet.metrics.fidelity import SMALLEST_SSIM_SIDE, psnr, ssim
from lensnet.metrics.lpips import Lpips
from lensnet.model import Model
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, crop
from lensnet.optics.resampling import match_channels, resize, to_tensor

_REGION_PAIRS = 32

Comparison = tuple[Tensor, Tensor]  # a picture and its scene, each 1 x C x H x W


def reconstructed(model: Model, pairs: Pairs) -> Iterator[Comparison]:
    for pair, (capture, scene) in zip(pairs.items, pairs.read(), strict=True):
        picture, truth = to_tensor(model.reconstruct(capture, str(pair.capture_path)))[None], to_tensor(scene)[None]
        if model.framing.scenes_vary_in_size:
            truth = resize(truth, size_of(picture))
        yield picture, match_channels(truth, picture.shape[1])


def predicted(folder: Path, pairs: Pairs) -> Iterator[Comparison]:
    if not folder.is_dir():
        raise PairsError(f"{folder} is not a folder. Give one that holds a picture for each pair.")
    files = images_by_stem(folder)
    if missing := [pair.name for pair in pairs.items if pair.name not in files]:
        raise PairsError(f"{folder} has no picture for {list_some(missing)}. Name each picture as its capture.")

    def read(pair: Pair) -> Comparison:
        picture, truth = to_tensor(read_image(files[pair.name]))[None], to_tensor(pair.read_scene())[None]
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
) -> Scores:
    """Without a `region`, it is found from the scenes alone, so that every method gets the same one."""

    def compare(picture: Tensor, truth: Tensor) -> Score:
        distance = float(lpips(picture.to(lpips.shift), truth.to(lpips.shift))) if lpips else None
        return Score(float(psnr(picture, truth)), float(ssim(picture, truth)), distance)

    source = "given" if region else "found from the scenes"
    images = []
    for pair, (picture, truth) in zip(pairs.items, comparisons, strict=True):
        size = size_of(truth)
        if size_of(picture) != size:
            raise PairsError(
                "{} is {}x{}, but its reconstruction is {}x{}. ".format(pair.scene_path, *size, *size_of(picture))
                + "Score against scenes like those that the model was made from."
            )
        region = region or _find_region(pairs, size)
        _check_region(region, size, pair)
        picture, truth = picture.clamp(0, 1), truth.clamp(0, 1)
        frame = compare(picture, truth)
        inside = frame if region == (0, 0, *size) else compare(crop(picture, region), crop(truth, region))
        images.append(ImageScores(pair.name, frame, inside))
        report(Progress("Scoring", len(images) / len(pairs)))
    return Scores(method, Protocol(region or (0, 0, 0, 0), source, lpips.backbone if lpips else None), images)


def _find_region(pairs: Pairs, size: Size) -> Box:
    scenes = prefetch(Pair.read_scene, pairs.spread(_REGION_PAIRS).items)
    brightest = reduce(torch.maximum, (resize(to_tensor(scene)[None], size)[0].amax(0) for scene in scenes))
    return picture_region(brightest)


def _check_region(region: Box, size: Size, pair: Pair) -> None:
    top, left, height, width = region
    if (
        min(top, left) < 0
        or min(height, width) < SMALLEST_SSIM_SIDE
        or top + height > size[0]
        or left + width > size[1]
    ):
        raise SettingsError(
            f"The region {region} does not fit {pair.scene_path}, which is {size[0]}x{size[1]}. "
            f"Give top, left, height and width inside it, at least {SMALLEST_SSIM_SIDE} pixels a side."
        )
