"""Reads pairs into two tensors of bounded size, leaving out those that are badly exposed."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.data.pairs import Pair, Pairs
from lensnet.errors import PairsError
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import bin_pixels, match_channels, resize, to_tensor

_SMALLEST_SIDE = 16
_SATURATED_SHARE = 0.05


@dataclass(frozen=True)
class Stack:
    pairs: Pairs
    captures: Tensor
    scenes: Tensor
    faults: dict[str, str]
    capture_size: Size
    scene_size: Size
    scenes_vary_in_size: bool
    binning: int


def read_stack(pairs: Pairs, most_pixels: int) -> Stack:
    first_capture, first_scene = (to_tensor(image) for image in pairs.items[0].read())
    capture_size, scene_size = size_of(first_capture), size_of(first_scene)
    if min(*capture_size, *scene_size) < _SMALLEST_SIDE:
        raise PairsError(
            f"{pairs.items[0].capture_path} or its scene is under {_SMALLEST_SIDE} pixels a side. Give larger frames."
        )
    binning, shrinkage = (math.ceil(math.sqrt(math.prod(size) / most_pixels)) for size in (capture_size, scene_size))
    small = scene_size[0] // shrinkage, scene_size[1] // shrinkage
    captures = torch.empty(len(pairs), 3, *(n // binning for n in capture_size))
    scenes = torch.empty(len(pairs), 3, *small)
    kept: list[Pair] = []
    faults, sizes = {}, set()
    for pair, images in zip(pairs.items, pairs.read(), strict=True):
        capture, scene = (to_tensor(image)[None] for image in images)
        require_size(pair, capture, capture_size)
        sizes.add(size_of(scene))
        if fault := exposure_fault(capture, scene):
            faults[pair.name] = fault
            continue
        captures[len(kept)] = bin_pixels(capture, binning)[0]
        scenes[len(kept)] = resize(scene, small)[0].clamp(0, 1)
        kept.append(pair)

    captures, scenes = captures[: len(kept)], scenes[: len(kept)]
    channels = 1 if _is_grey(captures) or _is_grey(scenes) else 3
    captures, scenes = match_channels(captures, channels), match_channels(scenes, channels)
    return Stack(pairs.having(kept), captures, scenes, faults, capture_size, scene_size, len(sizes) > 1, binning)


def require_size(pair: Pair, capture: Tensor, size: Size) -> None:
    if size_of(capture) != size:
        raise PairsError(
            "{} is {}x{}, but other captures are {}x{}. ".format(pair.capture_path, *size_of(capture), *size)
            + "Remove it, or, if lensless/ holds the photographs, exchange the swapped folders."
        )


def exposure_fault(capture: Tensor, scene: Tensor) -> str:
    """Why a pair is of no use, or nothing. Levels are relative: files do not say how many bits they use."""
    values = capture[..., ::2, ::2].flatten()
    darkest, brightest = (float(value) for value in values.aminmax())
    if brightest == darkest:
        return "the capture is " + ("saturated" if brightest > 0.05 else "black")
    at_ceiling = int((values == brightest).sum())
    # A dim capture has few distinct values, and many pixels at each; a saturated one has them at the top alone.
    just_below = int(((values < brightest) & (values >= values[values < brightest].max())).sum())
    if at_ceiling > max(_SATURATED_SHARE * len(values), 4 * just_below):
        return "the capture is saturated"
    return "" if float(scene.max()) > 0 else "the scene is black"


def _is_grey(images: Tensor) -> bool:
    return all(torch.equal(image[0], image[1]) and torch.equal(image[0], image[2]) for image in images)
