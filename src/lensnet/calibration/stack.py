"""Reads pairs into two tensors of bounded size, leaving out those that are damaged or badly exposed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.data.pairs import Pair, Pairs, digest
from lensnet.errors import ImageError, PairsError
from lensnet.io.prefetch import prefetch
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import (
    bin_pixels,
    binned_size,
    binning_for,
    match_channels,
    resize,
    to_array,
    to_tensor,
    usual_channels,
    within,
)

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
    digests: set[int]  # of the captures that were kept


def read_pair(pair: Pair) -> tuple[Tensor, Tensor] | str:
    """Its capture and scene as batches of one, or why it cannot be read."""
    try:
        capture, scene = pair.read()
    except ImageError as error:
        return str(error).removesuffix(".")
    if capture.shape[2] != scene.shape[2] and {capture.shape[2], scene.shape[2]} != {1, 3}:
        return f"{pair.name} has {capture.shape[2]} bands in its capture and {scene.shape[2]} in its scene"
    return to_tensor(capture)[None], to_tensor(scene)[None]


def read_stack(pairs: Pairs, most_pixels: int) -> Stack:
    first = next((images for images in map(read_pair, pairs.items) if not isinstance(images, str)), None)
    if first is None:
        raise ImageError(f"{read_pair(pairs.items[0])}.")
    capture_size, scene_size = size_of(first[0]), size_of(first[1])
    if min(*capture_size, *scene_size) < _SMALLEST_SIDE:
        raise PairsError(f"{pairs.source} has images of under {_SMALLEST_SIDE} pixels a side. Give larger frames.")
    binning, small = (
        binning_for(capture_size, most_pixels),
        within(scene_size, most_pixels),
    )
    bands = usual_channels(first[0].shape[1])
    captures = torch.empty(len(pairs), bands, *binned_size(capture_size, binning))
    scenes = torch.empty(len(pairs), bands, *small)
    kept: list[Pair] = []
    faults, sizes, digests = {}, set(), set()
    for pair, images in zip(pairs.items, prefetch(read_pair, pairs.items), strict=True):
        if isinstance(images, str):
            faults[pair.name] = images
            continue
        capture, scene = images
        if size_of(capture) != capture_size:
            raise PairsError(
                "{} is {}x{}, but the first capture is {}x{}. ".format(pair.capture, *size_of(capture), *capture_size)
                + "Remove the odd one, or, if lensless/ holds the photographs, exchange the swapped folders."
            )
        if capture.shape[1] != bands and (capture.shape[1], bands) != (1, 3):
            faults[pair.name] = f"the capture has {capture.shape[1]} bands, where others have {first[0].shape[1]}"
            continue
        sizes.add(size_of(scene))
        if fault := exposure_fault(capture, scene):
            faults[pair.name] = fault
            continue
        captures[len(kept)] = bin_pixels(capture, binning)[0]
        scenes[len(kept)] = resize(scene, small)[0].clamp(0, 1)
        kept.append(pair)
        digests.add(digest(to_array(capture[0])))

    captures, scenes = captures[: len(kept)], scenes[: len(kept)]
    channels = 1 if bands == 3 and (_is_grey(captures) or _is_grey(scenes)) else bands
    captures, scenes = match_channels(captures, channels), match_channels(scenes, channels)
    return Stack(
        pairs.having(kept), captures, scenes, faults, capture_size, scene_size, len(sizes) > 1, binning, digests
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
