"""LenslessGAN (Rego et al. 2021) as released, and the discriminator that it shares with FlatNet."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from lensnet.networks.blocks import require_halvings, use_channels_last
from lensnet.networks.unet import UNet
from lensnet.optics.fourier import Size
from lensnet.settings import require_range


@dataclass(frozen=True)
class GanSettings:
    width: int = 24

    def __post_init__(self) -> None:
        require_range(self, 1, 192, "width")


class LenslessGan(nn.Module):
    """A U-Net from capture to picture. It knows no optics."""

    def __init__(self, size: Size, channels: int = 3, settings: GanSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or GanSettings()
        require_halvings(size, 4)
        encoder, decoder = (
            [width * settings.width // GanSettings.width for width in published]
            for published in ((24, 64, 128, 256, 512, 512), (256, 128, 64, 24, 24))
        )
        self.unet = UNet(channels, encoder, decoder, resampling="fixed", bias=False, centre_layers=1, decoder_layers=3)
        self.head = nn.Conv2d(settings.width, channels, 1)
        use_channels_last(self)

    def forward(self, captures: Tensor) -> Tensor:
        return self.head(self.unet(captures)).float()


class Discriminator(nn.Sequential):
    """For each patch of a picture, the log-odds that it is a true scene."""

    def __init__(self, channels: int, width: int) -> None:
        widths = [channels, *(width << level for level in range(4))]
        super().__init__()
        for inputs, outputs in pairwise(widths):
            self.extend([nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.LeakyReLU(0.2)])
        self.append(nn.Conv2d(widths[-1], 1, 1))
        use_channels_last(self)
