"""Finite differences and inner products of N x C x H x W images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size


def differences(images: Tensor) -> tuple[Tensor, Tensor]:
    """Steps down and across, with none past the last row and column."""
    return (
        F.pad(images[:, :, 1:] - images[:, :, :-1], (0, 0, 0, 1)),
        F.pad(images[..., 1:] - images[..., :-1], (0, 1)),
    )


def divergence(down: Tensor, across: Tensor) -> Tensor:
    """Minus the adjoint of `differences`."""
    return down - down.roll(1, 2) + across - across.roll(1, 3)


def roughness(size: Size) -> Tensor:
    """The squared norm of `differences` of each cosine wave."""
    rows, columns = (2 - 2 * torch.cos(torch.pi * torch.arange(n) / n) for n in size)
    return rows[:, None] + columns


def dot(first: Tensor, second: Tensor) -> Tensor:
    """One value for each image."""
    return (first * second).sum((1, 2, 3), keepdim=True)
