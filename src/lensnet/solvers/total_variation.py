"""Total variation of N x C x H x W images: its differences, and what each kind of solver needs of it."""

import torch
from torch import Tensor

from lensnet.optics.fourier import Size

_DUAL_STEPS = 5  # a proximal step moves an image so little that these settle it


def differences(images: Tensor) -> list[Tensor]:
    """Steps down and across, with none past the last row and column."""
    return [images.diff(dim=axis, append=images.narrow(axis, -1, 1)) for axis in (2, 3)]


def add_difference(total: Tensor, images: Tensor, axis: int, adjoint: bool = False, factor: float = 1) -> Tensor:
    """Adds the steps along one axis, or their adjoint, in place. These wrap round, so an FFT diagonalises them."""
    length = images.shape[axis]
    shift = 1 if adjoint else length - 1
    total.narrow(axis, shift, length - shift).add_(images.narrow(axis, 0, length - shift), alpha=factor)
    total.narrow(axis, 0, shift).add_(images.narrow(axis, length - shift, shift), alpha=factor)
    return total.sub_(images, alpha=factor)


def divergence(down: Tensor, across: Tensor) -> Tensor:
    """Minus the adjoint of `differences`."""
    return (down + across).sub_(down.roll(1, 2)).sub_(across.roll(1, 3))


def roughness(size: Size, periodic: bool = False) -> Tensor:
    """The squared norm of `differences` of each cosine wave or, if `periodic`, of each wave of an `rfft2`."""
    rows, columns = (2 - 2 * torch.cos((1 + periodic) * torch.pi * torch.arange(n) / n) for n in size)
    return rows[:, None] + columns[: size[1] // 2 + 1 if periodic else None]


def total_variation(images: Tensor) -> Tensor:
    """`|D x|_1` of each image."""
    down, across = differences(images)
    return (down.abs() + across.abs()).sum((1, 2, 3), keepdim=True)


def denoise(images: Tensor, weight: float, planes: int = 1, depth_share: float = 0.0) -> Tensor:
    """Minimises `|x - images|^2 / 2 + weight |D x|_1` over `x >= 0`, by dual projection (Beck and Teboulle 2009).

    In a volume, the steps from plane to plane have `depth_share` of the weight.
    """
    volume = images.unflatten(1, (planes, -1))
    limits = {axis: limit for axis, limit in {1: depth_share * weight, 3: weight, 4: weight}.items() if limit}
    light, duals = volume.relu(), dict[int, Tensor]()
    for _ in range(_DUAL_STEPS if weight else 0):
        for axis, limit in limits.items():  # the duals are kept 8 times too large, which saves a pass
            change = light.diff(dim=axis)
            duals[axis] = (change.add_(duals[axis]) if axis in duals else change).clamp_(-8 * limit, 8 * limit)
        light.copy_(volume)
        for axis, dual in duals.items():
            light.narrow(axis, 0, dual.shape[axis]).add_(dual, alpha=1 / 8)
            light.narrow(axis, 1, dual.shape[axis]).sub_(dual, alpha=1 / 8)
        light.relu_()
    return light.flatten(1, 2)
