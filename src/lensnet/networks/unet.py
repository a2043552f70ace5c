"""The U-Net that the baselines share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.fourier import size_of

Norm = Callable[[int], nn.Module]


class BatchNorm(nn.BatchNorm2d):
    """A batch of one small frame can come down to one pixel, which has no variance of its own."""

    def forward(self, features: Tensor) -> Tensor:
        if self.training and features.numel() == self.num_features:
            return F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(features)


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.to(parts[0].dtype) for part in parts], dim=1) if len(parts) > 1 else parts[0]


class _Block(nn.Sequential):
    def forward(self, *parts: Tensor) -> Tensor:
        return super().forward(side_by_side(parts))


def plain_block(widths: Sequence[int], norm: Norm = BatchNorm, stride: int = 1, bias: bool = True) -> nn.Module:
    """3x3, normalisation and ReLU from each width to the next. The first convolution has the `stride`."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, 3, 1 if layers else stride, padding=1, bias=bias)
        layers += [convolution, norm(outputs), nn.ReLU(inplace=True)]
    return _Block(*layers)


class UNet(nn.Module):
    """`learned` resampling is by strided and transposed convolutions; `fixed` is by max pooling and bilinearly."""

    def __init__(
        self,
        inputs: int,
        encoder: Sequence[int],
        decoder: Sequence[int],
        *,
        resampling: Literal["learned", "fixed"],
        norm: Norm = BatchNorm,
        bias: bool = True,
        centre_layers: int = 2,
        decoder_layers: int = 2,
    ) -> None:
        super().__init__()
        learned = resampling == "learned"
        self.encoders, self.ups, self.decoders = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level, width in enumerate(encoder):
            widths = [inputs, *[width] * (centre_layers if level == len(encoder) - 1 else 2)]
            block = plain_block(widths, norm, 2 if learned and level else 1, bias)
            self.encoders.append(
                block if learned or not level else nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), block)
            )
            inputs = width
        for skip, width in zip(reversed(encoder[:-1]), decoder, strict=True):
            up = nn.ConvTranspose2d(inputs, inputs, 2, 2) if learned else nn.Upsample(scale_factor=2, mode="bilinear")
            self.ups.append(up)
            self.decoders.append(plain_block([inputs + skip, *[width] * decoder_layers], norm, bias=bias))
            inputs = width

    def forward(self, images: Tensor) -> Tensor:
        features, skips = images.contiguous(memory_format=torch.channels_last), []
        for encoder in self.encoders:
            skips.append(features := encoder(features))
        for up, decoder, skip in zip(self.ups, self.decoders, reversed(skips[:-1]), strict=True):
            height, width = size_of(skip)
            features = decoder(skip, up(features)[..., :height, :width])
        return features


def pad_to_even(images: Tensor) -> Tensor:
    return F.pad(images, (0, images.shape[-1] % 2, 0, images.shape[-2] % 2), mode="replicate")
