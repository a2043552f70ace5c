"""Runs layers on a few rows, channels or images at a time, so that temporaries cost no page faults."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_STRIP_BYTES = 3 << 20
_MOST_KEPT_VALUES = 8_000_000  # in one feature map of a batch


def _works_in_pieces(features: Tensor) -> bool:
    """Training keeps its temporaries anyway, and other devices gain nothing."""
    eager = not (torch.is_grad_enabled() or torch.compiler.is_compiling())
    return eager and features.is_cpu and features.nbytes > 2 * _STRIP_BYTES


def in_strips(layers: Callable[..., Tensor], *inputs: Tensor, reach: int = 0) -> Tensor:
    """`layers(*inputs)`, for layers that keep the frame's size and look `reach` rows up and down."""
    if not _works_in_pieces(inputs[0]):
        return layers(*inputs)
    height = inputs[0].shape[2]
    rows = max(math.ceil(height / math.ceil(inputs[0].nbytes / _STRIP_BYTES)), 16 * reach)
    for top in range(0, height, rows):
        first = max(top - reach, 0)
        strip = layers(*(part[:, :, first : top + rows + reach] for part in inputs))
        if top == 0:
            shape = *strip.shape[:2], height, strip.shape[3]
            whole = torch.empty(shape, dtype=strip.dtype, memory_format=torch.channels_last)
        whole[:, :, top : top + rows] = strip[:, :, top - first : top - first + rows]
    return whole


def image_by_image(layers: Callable[..., Tensor], inputs: Sequence[Tensor], channels: int) -> Tensor:
    """`layers(*inputs)`, for layers of this many `channels` that take each image alone.

    In training on a CPU, large maps are computed again for the backward pass. That is faster than getting fresh memory
    to keep them in.
    """
    if not (torch.is_grad_enabled() and inputs[0].is_cpu) or inputs[0][:, 0].numel() * channels < _MOST_KEPT_VALUES:
        return layers(*inputs)
    images = zip(*(part.split(1) for part in inputs), strict=True)
    return torch.cat([checkpoint(layers, *image, use_reentrant=False) for image in images])


def in_planes(operation: Callable[[Tensor, Tensor], Tensor], features: Tensor, weights: Tensor) -> Tensor:
    """`operation(features, weights)` in float32, for one that takes each channel alone. Channels stay last."""
    if not _works_in_pieces(features):
        return operation(features.float(), weights).to(features.dtype, memory_format=torch.channels_last)
    planes, result = torch.empty(features.shape, dtype=features.dtype), torch.empty_like(features)
    # A change of layout is three times faster in blocks that fit the cache.
    for target, rows in zip(planes.split(8, 2), features.split(8, 2), strict=True):
        target.copy_(rows)
    count = max(_STRIP_BYTES // (8 * planes[:, 0].numel()), 2)
    for some, own in zip(planes.split(count, 1), weights.split(count, 1), strict=True):
        some.copy_(operation(some.float(), own))
    for target, some in zip(result.split(16, 1), planes.split(16, 1), strict=True):
        target.copy_(some)
    return result
