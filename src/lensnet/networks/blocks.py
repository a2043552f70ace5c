"""The building blocks of LensNet (Bai et al. 2025), under the paper's names."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.errors import SettingsError
from lensnet.networks.strips import image_by_image, in_planes, in_strips
from lensnet.networks.unet import side_by_side
from lensnet.optics.fourier import Size, by_columns, circular_filter, size_of
from lensnet.optics.operators import Convolution
from lensnet.optics.resampling import centre

MakeStage = Callable[[int, int, int], nn.Module]  # of input, middle and output channels


def use_channels_last(network: nn.Module) -> None:
    """Lay out the convolutions' weights as the fast kernels want them."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)


def require_halvings(size: Size, count: int) -> None:
    if min(size) >> count == 0:
        raise SettingsError(
            f"A frame of {size[0]}x{size[1]} cannot be halved {count} times. Lower depth, if it has one."
        )


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _gate(features: Tensor) -> Tensor:
    first, second = features.chunk(2, dim=1)
    return first * second


class ReconstructionBlock(nn.Module):
    """ReCB: `y = x + beta . spatial(x)`, then `y + gamma . pointwise(y)`.

    `spatial` is norm, 1x1, depthwise 3x3, gate, channel attention (equations 6 and 7), 1x1. `pointwise` is norm, 1x1,
    gate, 1x1. Beta and gamma scale the weights of the last 1x1, which saves scaling every pixel.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        wide = 2 * channels
        depthwise = nn.Conv2d(wide, wide, 3, padding=1, groups=wide)
        self.spatial = nn.Sequential(ChannelNorm(channels), nn.Conv2d(channels, wide, 1), depthwise)
        self.pointwise = nn.Sequential(ChannelNorm(channels), nn.Conv2d(channels, wide, 1))
        self.attention, self.spatial_out, self.pointwise_out = (nn.Conv2d(channels, channels, 1) for _ in range(3))
        self.beta = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.gamma = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        gated = in_strips(lambda strip: _gate(self.spatial(strip)), features, reach=1)
        attention = self.attention(gated.mean((2, 3), keepdim=True))
        spatial_out, pointwise_out = (
            (layer.weight * scale.transpose(0, 1), layer.get_parameter("bias") * scale.flatten())
            for layer, scale in ((self.spatial_out, self.beta), (self.pointwise_out, self.gamma))
        )

        def residuals(strip: Tensor, gated_strip: Tensor) -> Tensor:
            strip = F.conv2d(gated_strip * attention, *spatial_out).add_(strip)
            return F.conv2d(_gate(self.pointwise(strip)), *pointwise_out).add_(strip)

        return in_strips(residuals, features, gated)


class _Convolution(nn.Sequential):
    """3x3 over its inputs side by side, norm and GELU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Conv2d(inputs, outputs, 3, padding=1), ChannelNorm(outputs), nn.GELU())

    def forward(self, *parts: Tensor) -> Tensor:
        return in_strips(lambda *strips: nn.Sequential.forward(self, side_by_side(strips)), *parts, reach=1)


class Stage(nn.Module):
    def __init__(self, inputs: int, middle: int, outputs: int, reconstruction_block: bool) -> None:
        super().__init__()
        self.middle = middle
        self.enter = _Convolution(inputs, middle)
        self.block = ReconstructionBlock(middle) if reconstruction_block else nn.Identity()
        self.leave = _Convolution(middle, outputs)

    def forward(self, *parts: Tensor) -> Tensor:
        return image_by_image(lambda *own: self.leave(self.block(self.enter(*own))), parts, self.middle)


class SpatialCompression(nn.Module):
    """SCM, the encoder: features at each of `widths`, every one at half the size of the last."""

    def __init__(self, channels: int, widths: list[int], stage: MakeStage) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            stage(inputs, width, width) for inputs, width in zip([channels, *widths], widths, strict=False)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        levels: list[Tensor] = []
        for stage in self.stages:
            levels.append(stage(F.avg_pool2d(levels[-1], 2) if levels else images))
        return levels


class SpatialAmplification(nn.Module):
    """SAM, the decoder, from the coarsest features up through the skips."""

    def __init__(self, widths: list[int], stage: MakeStage) -> None:
        super().__init__()
        stages = (
            stage(2 * width, width, outputs) for width, outputs in zip(widths, [widths[0], *widths], strict=False)
        )
        self.stages = nn.ModuleList(reversed(list(stages)))

    def forward(self, features: Tensor, skips: list[Tensor]) -> Tensor:
        for stage, skip in zip(self.stages, reversed(skips), strict=True):
            features = F.interpolate(features, scale_factor=2, mode="bilinear", align_corners=True)
            features = stage(skip, centre(features, size_of(skip)))
        return features


class CodedMaskSimulator(nn.Module):
    """CMS: a learnable PSF, and an encoder that makes of it one kernel for each feature channel at each scale."""

    def __init__(self, shape: tuple[int, int, int], widths: list[int], stage: MakeStage) -> None:
        super().__init__()
        self.psf = nn.Parameter(torch.rand(1, *shape))
        self.scale = nn.Parameter(torch.tensor([0.001]))
        self.encoder = SpatialCompression(shape[0], widths, stage)

    def forward(self) -> list[Tensor]:
        return self.encoder((self.psf * self.scale).contiguous(memory_format=torch.channels_last))


def _filter_planes(planes: Tensor, gains: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return circular_filter(planes, gains)
    size = size_of(planes)  # the same product, with the operator's cheaper gradient
    return Convolution(gains, size, size, size)(planes)


class WienerFusion(nn.Module):
    """WNFB, equations 4 and 5: `ifftshift(irfft2(conj(K) rfft2(features) / (|K|^2 + delta)))` for each channel."""

    delta_sign: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.log_delta = nn.Parameter(torch.tensor(math.log(0.01)))
        # Only an imported checkpoint can have -1 here: the authors' training lets delta cross zero.
        self.register_buffer("delta_sign", torch.ones(()))

    def filter(self, kernels: Tensor) -> Tensor:
        """The gains for `forward`. Shifting the kernels one way shifts the result the other, which saves its shift."""
        spectra = torch.fft.rfft2(torch.fft.fftshift(kernels.float(), dim=(2, 3)))
        power = spectra.real**2 + spectra.imag**2
        return by_columns(spectra.conj() / (power + self.delta_sign * self.log_delta.exp()))

    def forward(self, features: Tensor, gains: Tensor) -> Tensor:
        return in_planes(_filter_planes, features, gains)
