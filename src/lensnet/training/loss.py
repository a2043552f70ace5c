"""Equation 8 of the paper: MSE + 0.2 (1 - SSIM) + 0.2 LPIPS."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.metrics.fidelity import ssim
from lensnet.metrics.lpips import Lpips

_TYPICAL_ERROR = 0.005


@dataclass(frozen=True)
class Loss:
    ssim_weight: float = 0.2
    lpips_weight: float = 0.2
    lpips: Lpips | None = None
    logarithmic: bool = False  # of each image's MSE, as PSNR is: easy images then count as much as hard ones

    def __call__(self, pictures: Tensor, truths: Tensor) -> Tensor:
        # Past a bound that the truth is at, a pixel will be clamped right. All others keep their gradient.
        pictures = torch.where((truths >= 1) & (pictures > 1) | (truths <= 0) & (pictures < 0), truths, pictures)
        loss = (pictures - truths).square().mean((1, 2, 3))
        if self.logarithmic:
            loss = _TYPICAL_ERROR * torch.log1p(loss / (0.1 * _TYPICAL_ERROR))
        if self.ssim_weight:
            loss = loss + self.ssim_weight * (1 - ssim(pictures, truths))
        if self.lpips is not None:
            loss = loss + self.lpips_weight * self.lpips(pictures, truths)
        return loss.mean()
