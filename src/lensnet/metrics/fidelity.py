"""PSNR and SSIM, one value for each image."""

import torch
from torch import Tensor

_SSIM_RADIUS, _SSIM_SIGMA = 5, 1.5
_BLOCK = 256
SMALLEST_SSIM_SIDE = _SSIM_RADIUS + 1


def psnr(pictures: Tensor, truths: Tensor) -> Tensor:
    """At most 120 dB, so that an exact match leaves a mean finite."""
    return -10 * (pictures - truths).square().mean((1, 2, 3)).clamp(min=1e-12).log10()


def ssim(pictures: Tensor, truths: Tensor) -> Tensor:
    """Wang et al. 2004 with an 11 x 11 Gaussian window and mirrored edges: the value that torchmetrics gives.

    Written as matrix products, which on a CPU are many times faster than its convolution, backwards above all.
    """
    rows, columns = (_window_blocks(n, pictures) for n in pictures.shape[-2:])

    def local_mean(images: Tensor) -> Tensor:
        across = torch.cat([images[..., span] @ block.T for span, block in columns], dim=-1)
        return torch.cat([block @ across[..., span, :] for span, block in rows], dim=-2)

    mean, true_mean = local_mean(pictures), local_mean(truths)
    product, squares = mean * true_mean, mean**2 + true_mean**2
    covariance = local_mean(pictures * truths) - product
    variances = local_mean(pictures**2 + truths**2) - squares
    similarity = (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
    return similarity.mean((1, 2, 3))


def _window_blocks(length: int, like: Tensor) -> list[tuple[slice, Tensor]]:
    """The band of the matrix that smooths one axis, in blocks of rows, each with the columns that it spans."""
    offsets = torch.arange(-_SSIM_RADIUS, _SSIM_RADIUS + 1)
    weights = torch.softmax(-0.5 * (offsets / _SSIM_SIGMA) ** 2, dim=0)
    mirrored = length - 1 - (length - 1 - (torch.arange(length)[:, None] + offsets).abs()).abs()
    blocks = []
    for sources in mirrored.clamp(min=0).split(_BLOCK):
        first, stop = int(sources.min()), int(sources.max()) + 1
        block = torch.zeros(len(sources), stop - first).scatter_add_(1, sources - first, weights.expand(sources.shape))
        blocks.append((slice(first, stop), block.to(like)))
    return blocks
