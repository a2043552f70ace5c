"""Moving N x C x H x W images between pixel grids."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, mix_channels, size_of

MOST_PIXELS = 200_000  # larger frames are binned by default, which keeps a solve within a second


def to_tensor(images: np.ndarray) -> Tensor:
    """... x H x W x C to ... x C x H x W."""
    return torch.from_numpy(images).movedim(-1, -3)


def to_array(images: Tensor) -> np.ndarray:
    return images.detach().movedim(-3, -1).float().contiguous().cpu().numpy()


def resize(images: Tensor, size: Size) -> Tensor:
    if size_of(images) == size:
        return images
    if torch.compiler.is_exporting():
        rows, columns = (_resizing_matrix(old, new) for old, new in zip(size_of(images), size, strict=True))
        return rows @ (images @ columns.T)
    return F.interpolate(images, size, mode="bicubic", antialias=True)


def _resizing_matrix(old: int, new: int) -> Tensor:
    """Keys's cubic, stretched when shrinking: the weights of PyTorch's antialiased resize, which ONNX lacks."""
    distance = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - np.arange(old)) / max(old / new, 1)
    near, far = np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance)
    weights = np.where(distance < 1, near, far * (distance < 2))
    return torch.from_numpy((weights / weights.sum(1, keepdims=True)).astype(np.float32))


def binning_for(size: Size, most_pixels: int) -> int:
    return math.ceil(math.sqrt(size[0] * size[1] / most_pixels))


def binned_size(size: Size, factor: int) -> Size:
    return size[0] // factor, size[1] // factor


def within(size: Size, most_pixels: int) -> Size:
    """The size under the least binning that leaves no more pixels."""
    return binned_size(size, binning_for(size, most_pixels))


def bin_pixels(images: Tensor, factor: int) -> Tensor:
    if factor > 2 and images.stride(-3) == 1:  # with the channels last, whole rows add up far faster than blocks
        rows = images[..., : images.shape[-2] // factor * factor, :].unflatten(-2, (-1, factor)).movedim(-4, -1)
        return F.avg_pool2d(rows.mean(-3).movedim(-1, -3), (1, factor))
    return F.avg_pool2d(images, factor) if factor > 1 else images


def shrink(images: Tensor, size: Size) -> Tensor:
    """As a sensor with fewer, larger pixels would have recorded them."""
    factor = max(images.shape[-2] // size[0], 1)
    if size_of(images) == (factor * size[0], factor * size[1]):
        return bin_pixels(images, factor)
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def is_same_frame(first: Size, second: Size) -> bool:
    """Whether both could be the same sensor's frame, as opposed to one with a few lines cut off."""
    small, large = sorted((first, second))
    factor = large[0] / small[0]
    return large == small or (
        factor > 1.2 and min(small) >= 8 and abs(large[1] / factor - small[1]) <= max(small[1] / small[0], 1)
    )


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


def to_bands(images: Tensor, channels: int) -> Tensor:
    """As `match_channels`, but RGB becomes a smooth spectrum over any other number of bands."""
    if images.shape[-3] != 3 or channels in (1, 3):
        return match_channels(images, channels)
    shares = 1 - (torch.linspace(0, 2, channels)[:, None] - torch.arange(3)).abs()
    return mix_channels(shares.relu().to(images), images)


def usual_channels(channels: int) -> int:
    """Of a camera with an image of so many: a grey one may be a colour camera's."""
    return 3 if channels == 1 else channels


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


def radial_offsets(size: Size, device: torch.device | None = None) -> Tensor:
    """2 x H x W, from the frame's centre, with the corners at a distance of 1."""
    half = torch.tensor(size, device=device)[:, None, None] / 2
    return (pixel_centres(size, device) - half) / half.norm()


def sample(images: Tensor, positions: Tensor) -> Tensor:
    """Bicubic values at 2 x H x W `positions` in the coordinates of `pixel_centres`. Edges extend outwards."""
    if images.is_mps:  # which has no bicubic sampling in some of the supported versions
        return sample(images.cpu(), positions.cpu()).to(images.device)
    height, width = size_of(images)
    grid = torch.stack([positions[1] * (2 / width) - 1, positions[0] * (2 / height) - 1], dim=-1)
    planes = F.grid_sample(images.flatten(0, 1)[None], grid[None], "bicubic", "border", align_corners=False)
    return planes[0].unflatten(0, images.shape[:2])
