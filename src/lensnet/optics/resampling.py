"""Moving N x C x H x W images between pixel grids."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, size_of


def to_tensor(images: np.ndarray) -> Tensor:
    """... x H x W x C to ... x C x H x W."""
    return torch.from_numpy(images).movedim(-1, -3)


def to_array(images: Tensor) -> np.ndarray:
    return images.detach().movedim(-3, -1).float().contiguous().cpu().numpy()


def resize(images: Tensor, size: Size) -> Tensor:
    return images if size_of(images) == size else F.interpolate(images, size, mode="bicubic", antialias=True)


def bin_pixels(images: Tensor, factor: int) -> Tensor:
    return F.avg_pool2d(images, factor) if factor > 1 else images


def centre(images: Tensor, size: Size) -> Tensor:
    """Pad with zeros or crop, evenly on both sides. Going back to the first size undoes a padding."""
    rows, columns = (new - old for new, old in zip(size, size_of(images), strict=True))
    top, left = int(rows / 2), int(columns / 2)
    return F.pad(images, (left, columns - left, top, rows - top)) if rows or columns else images


def match_channels(images: Tensor, channels: int) -> Tensor:
    """Average colour to grey, or repeat grey as colour."""
    if images.shape[-3] == channels:
        return images
    return images.mean(-3, keepdim=True).expand(*images.shape[:-3], channels, -1, -1)


def spread(knots: Tensor, size: Size) -> Tensor:
    """Smooth C x H x W maps from a few values each, as two small matrix products."""
    rows, columns = (
        F.interpolate(torch.eye(few).to(knots)[None, None], (many, few), mode="bicubic", align_corners=True)[0, 0]
        for few, many in zip(size_of(knots), size, strict=True)
    )
    return rows @ knots @ columns.T


def pixel_centres(size: Size, device: torch.device | None = None) -> Tensor:
    """2 x H x W coordinates (row, column), where the first pixel covers 0 to 1."""
    return torch.stack(torch.meshgrid([torch.arange(n, device=device) + 0.5 for n in size], indexing="ij"))


def sample(images: Tensor, positions: Tensor) -> Tensor:
    """Bicubic values at 2 x H x W `positions` in the coordinates of `pixel_centres`. Edges extend outwards."""
    height, width = size_of(images)
    grid = torch.stack([positions[1] * (2 / width) - 1, positions[0] * (2 / height) - 1], dim=-1)
    planes = F.grid_sample(images.flatten(0, 1)[None], grid[None], "bicubic", "border", align_corners=False)
    return planes[0].unflatten(0, images.shape[:2])
