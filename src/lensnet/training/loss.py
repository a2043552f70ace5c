"""The losses of all networks. The defaults, with an LPIPS backbone, are equation 8 of the LensNet paper."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from lensnet.metrics.fidelity import ssim
from lensnet.metrics.lpips import Features, Lpips
from lensnet.networks.gan import Discriminator
from lensnet.training.settings import TrainingSettings

_TYPICAL_ERROR = 0.005


class Loss(nn.Module):
    def __init__(self, settings: TrainingSettings) -> None:
        super().__init__()
        self.settings = settings
        self.lpips = Lpips(settings.lpips) if settings.lpips != "none" else None
        self.features = Features("vgg", depth=4) if settings.feature_weight else None

    def forward(self, pictures: Tensor, truths: Tensor) -> Tensor:
        settings = self.settings
        # Past a bound that the truth is at, a pixel will be clamped right. All others keep their gradient.
        pictures = torch.where((truths >= 1) & (pictures > 1) | (truths <= 0) & (pictures < 0), truths, pictures)
        loss = (pictures - truths).square().mean((1, 2, 3))
        if settings.error == "log-mse":  # as PSNR is: easy images then count as much as hard ones
            loss = _TYPICAL_ERROR * torch.log1p(loss / (0.1 * _TYPICAL_ERROR))
        if settings.ssim_weight:
            loss = loss + settings.ssim_weight * (1 - ssim(pictures, truths))
        if self.lpips is not None:
            loss = loss + settings.lpips_weight * self.lpips(pictures, truths)
        if self.features is not None:  # relu2_2 and relu4_3
            for ours, true in zip(self.features(pictures)[1::2], self.features(truths)[1::2], strict=True):
                loss = loss + settings.feature_weight * F.mse_loss(ours, true)
        return loss.mean()


def adversarial_losses(discriminator: Discriminator, pictures: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """The generator's and the discriminator's. Each has a gradient for its own network alone."""
    frozen = {name: weight.detach() for name, weight in discriminator.named_parameters()}
    fooling = F.softplus(-functional_call(discriminator, frozen, pictures)).mean()
    made, true = discriminator(torch.cat([pictures.detach(), truths])).chunk(2)
    return fooling, F.softplus(made).mean() + F.softplus(-true).mean()
