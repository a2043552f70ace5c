"""LensNet (Bai, Yin, Dong, Zhang, Pun and Chen, IJCAI 2025)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lensnet.errors import ImageError
from lensnet.networks.blocks import (
    CodedMaskSimulator,
    SpatialAmplification,
    SpatialCompression,
    Stage,
    WienerFusion,
    require_halvings,
    use_channels_last,
)
from lensnet.networks.unet import plain_block
from lensnet.optics.fourier import Size, size_of
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range


@dataclass(frozen=True)
class LensNetSettings:
    """The defaults are the paper's."""

    width: int = 64
    depth: int = 4  # poolings, and Wiener skips
    reconstruction_blocks: bool = True
    fixed_psf: bool = False  # the PSF stays as `start_from` gave it

    def __post_init__(self) -> None:
        require_range(self, 1, 256, "width")
        require_range(self, 1, 6, "depth")


class LensNet(nn.Module):
    """An encoder-decoder whose skips are Wiener-deconvolved with kernels made from a learned PSF.

    The output is clamped to [0, 1] in evaluation mode only: in training a clamp would silence the pixels most in error.
    """

    def __init__(self, size: Size, channels: int = 3, settings: LensNetSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or LensNetSettings()
        require_halvings(size, settings.depth)
        widths = [settings.width << level for level in range(settings.depth)]
        self.encoder = SpatialCompression(channels, [*widths, widths[-1]], self.stage)
        self.mask = CodedMaskSimulator((channels, *size), widths, self.stage)
        self.mask.psf.requires_grad_(not settings.fixed_psf)
        self.fusions = nn.ModuleList(WienerFusion() for _ in widths)
        self.decoder = SpatialAmplification(widths, self.stage)
        self.head = nn.Conv2d(settings.width, channels, 1)
        self._filters = Precomputed[list[Tensor]]()
        use_channels_last(self)

    def stage(self, inputs: int, middle: int, outputs: int) -> nn.Module:
        return Stage(inputs, middle, outputs, self.settings.reconstruction_blocks)

    def forward(self, captures: Tensor) -> Tensor:
        if size_of(captures) != size_of(self.mask.psf):
            raise ImageError(f"This LensNet takes frames of {size_of(self.mask.psf)}, not {size_of(captures)}.")
        *skips, coarsest = self.encoder(captures.contiguous(memory_format=torch.channels_last))
        filters = self._filters.get(self, self._compute_filters)
        skips = [fusion(skip, gains) for fusion, skip, gains in zip(self.fusions, skips, filters, strict=True)]
        scenes = self.head(self.decoder(coarsest, skips)).float()
        return scenes if self.training else scenes.clamp(0, 1)

    @torch.no_grad()
    def start_from(self, psf: Tensor) -> None:
        """Replace the random PSF by a C x H x W one that is centred on the frame."""
        self.mask.psf.copy_(psf / (psf.norm() if self.settings.fixed_psf else psf.max()))
        self.mask.scale.fill_(1)

    def psf(self) -> Tensor:
        return (self.mask.psf * self.mask.scale)[0]

    def _compute_filters(self) -> list[Tensor]:
        device = self.mask.psf.device.type
        # Outside training they are computed once, so less precision would save nothing.
        with torch.autocast(device, torch.bfloat16, enabled=self.training and torch.is_autocast_enabled(device)):
            kernels = self.mask()
        return [fusion.filter(level) for fusion, level in zip(self.fusions, kernels, strict=True)]  # type: ignore[operator]


class Mwdn(LensNet):
    """The multi-Wiener deconvolution network (Li et al. 2023): the same layout with plain blocks and a measured PSF."""

    def __init__(self, size: Size, channels: int = 3, settings: LensNetSettings | None = None) -> None:
        super().__init__(size, channels, settings or LensNetSettings(reconstruction_blocks=False, fixed_psf=True))

    def stage(self, inputs: int, middle: int, outputs: int) -> nn.Module:
        return plain_block([inputs, middle, outputs])
