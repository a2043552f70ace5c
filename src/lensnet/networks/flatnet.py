"""TikNet and FlatNet (Khan et al. 2020): a linear inverse, then a U-Net."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.networks.blocks import require_halvings, use_channels_last
from lensnet.networks.framed import Framed
from lensnet.networks.unet import BatchNorm, Norm, UNet, pad_to_even
from lensnet.optics.fourier import Size
from lensnet.optics.separable import PLANES, Separable, SeparableCamera
from lensnet.settings import require_range
from lensnet.solvers.tikhonov import Tikhonov, to_colours
from lensnet.solvers.wiener import Wiener


@dataclass(frozen=True)
class TikNetSettings:
    width: int = 128

    def __post_init__(self) -> None:
        require_range(self, 1, 512, "width")


@dataclass(frozen=True)
class FlatNetSettings(TikNetSettings):
    separable: bool = False  # for FlatCam masks with no calibration file


def _enhancer(channels: int, width: int, norm: Norm) -> nn.Module:
    encoder, decoder = ([width * factor for factor in factors] for factors in ((1, 2, 4, 8, 8), (4, 2, 1, 1)))
    unet = UNet(channels, encoder, decoder, resampling="learned", norm=norm)
    enhancer = nn.Sequential(unet, nn.Conv2d(width, channels, 3, padding=1))
    use_channels_last(enhancer)
    return enhancer


class _Filter(nn.Module):
    """The Wiener filter of the padded and windowed capture."""

    def __init__(self, size: Size, channels: int) -> None:
        super().__init__()
        self.wiener = Wiener(torch.ones(channels, *size))

    def forward(self, captures: Tensor) -> Tensor:
        return self.wiener(captures)

    def start_from(self, psf: Tensor) -> None:
        self.wiener.fit(psf)


class _Separable(nn.Module):
    """`LeakyReLU(L' Y R)`. L and R start as the Tikhonov inverses of the PSF's best separable approximation."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.left, self.right = (nn.Parameter(torch.zeros(length, length)) for length in size)

    def forward(self, captures: Tensor) -> Tensor:
        with torch.autocast(captures.device.type, enabled=False):
            return F.leaky_relu(self.left.T @ captures @ self.right)

    def start_from(self, psf: Tensor) -> None:
        down, _, across = torch.linalg.svd(psf.mean(0), full_matrices=False)
        for weights, profile in ((self.left, down[:, 0]), (self.right, across[0])):
            length, profile = len(profile), profile / profile.sum()
            offsets = torch.arange(length)[:, None] - torch.arange(length) + length // 2
            blur = profile[offsets.clamp(0, length - 1)] * ((offsets >= 0) & (offsets < length))
            ridge = 0.05 * profile.square().sum() * torch.eye(length)
            weights.copy_(torch.linalg.solve(blur.T @ blur + ridge, blur.T).T)


class _MaskTikhonov(Tikhonov):
    def start_from_mask(self, mask: Separable, ridge: float) -> None:
        self.fit(mask)


class _MaskMatrices(nn.Module):
    """`LeakyReLU(L' Y R)` in each plane of a mosaic. L and R start as the Tikhonov inverses of the mask's matrices."""

    unit: Tensor  # L and R are kept near 1, which suits Adam's steps

    def __init__(self, field: Size, sensor: Size) -> None:
        super().__init__()
        self.left, self.right = (
            nn.Parameter(torch.zeros(len(PLANES), *side)) for side in zip(sensor, field, strict=True)
        )
        self.register_buffer("unit", torch.ones(()))

    def forward(self, measurements: Tensor) -> Tensor:
        with torch.autocast(measurements.device.type, enabled=False):
            return F.leaky_relu(self.unit * to_colours(Separable(self.left, self.right).adjoint(measurements)))

    def start_from_mask(self, mask: Separable, ridge: float) -> None:
        """Each side takes the `ridge` of the whole, against the other side's mean power."""
        for weights, own, other in ((self.left, mask.left, mask.right), (self.right, mask.right, mask.left)):
            gram, power = own.double().mT @ own.double(), float(other.square().sum(1).mean())
            inverse = torch.linalg.solve(gram + ridge / power * torch.eye(gram.shape[1]), own.double().mT).mT
            weights.copy_(inverse / inverse.std())
            self.unit *= float(inverse.std())


class _InverseThenUNet(nn.Module):
    kernel: Tensor
    inverse: Any
    mask_inverse: Callable[[Size, Size], nn.Module]  # its inverse on a `SeparableCamera`

    def __init__(self, size: Size, channels: int, inverse: _Filter | _Separable) -> None:
        super().__init__()
        self.inverse = inverse
        self.register_buffer("kernel", torch.zeros(channels, *size))

    @torch.no_grad()
    def start_from(self, psf: Tensor) -> None:
        self.kernel.copy_(psf / psf.sum((1, 2), keepdim=True))
        self.inverse.start_from(self.kernel)

    def psf(self) -> Tensor:
        return self.kernel


class TikNet(_InverseThenUNet):
    """A fixed Tikhonov inverse, then a U-Net."""

    mask_inverse = _MaskTikhonov

    def __init__(self, size: Size, channels: int = 3, settings: TikNetSettings | None = None) -> None:
        super().__init__(size, channels, _Filter(size, channels))
        self.settings = settings = settings or TikNetSettings()
        require_halvings(size, 4)
        self.enhancer = _enhancer(channels, settings.width, BatchNorm)

    def forward(self, captures: Tensor) -> Tensor:
        return self.enhancer(self.inverse(captures)).float().sigmoid()


class FlatNet(_InverseThenUNet):
    """A trainable inverse with a trainable gain, then a U-Net on 2x2 blocks of its result."""

    mask_inverse = _MaskMatrices

    def __init__(self, size: Size, channels: int = 3, settings: FlatNetSettings | None = None) -> None:
        settings = settings or FlatNetSettings()
        super().__init__(size, channels, _Separable(size) if settings.separable else _Filter(size, channels))
        self.settings = settings
        require_halvings(size, 4)
        self.inverse.requires_grad_(True)
        self.gain = nn.Parameter(torch.ones(channels, 1, 1))
        self.enhancer = _enhancer(
            4 * channels, settings.width, lambda width: nn.GroupNorm(math.gcd(width, 32) // 4 or 1, width)
        )

    @torch.no_grad()
    def start_from_pairs(self, captures: Tensor, scenes: Tensor) -> None:
        """For a separable mask with no PSF: L and R by alternating ridge regression of scenes on captures."""
        inverse, captures, scenes = cast(_Separable, self.inverse), captures.flatten(0, 1), scenes.flatten(0, 1)

        def regress(inputs: Tensor, targets: Tensor) -> Tensor:
            inputs, targets = inputs.flatten(0, 1).double(), targets.flatten(0, 1).double()
            gram = inputs.T @ inputs
            return torch.linalg.solve(
                gram + 1e-6 * gram.diagonal().mean() * torch.eye(len(gram)), inputs.T @ targets
            ).float()

        nn.init.eye_(inverse.right)
        for _ in range(10):
            inverse.left.copy_(regress((captures @ inverse.right).mT, scenes.mT))
            inverse.right.copy_(regress(inverse.left.T @ captures, scenes))

    def forward(self, captures: Tensor) -> Tensor:
        light = self.gain * self.inverse(captures)
        pictures = F.pixel_shuffle(self.enhancer(F.pixel_unshuffle(pad_to_even(light), 2)).float(), 2).sigmoid()
        return pictures[..., : light.shape[2], : light.shape[3]]


class SeparableFramed(Framed):
    """TikNet or FlatNet on the camera of their paper, whose measurements are larger than its pictures."""

    camera: SeparableCamera

    def __init__(self, method: Any, camera: SeparableCamera, **settings: Any) -> None:
        super().__init__(method, camera, **settings)
        method.inverse = method.mask_inverse(camera.field, camera.sensor)

    def check(self, capture: Tensor, name: str) -> None:
        self.camera.check(capture, name)

    def is_dark(self, measurement: Tensor) -> bool:
        return not measurement.any()

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        yield 1.0, self.restore(measurements)

    def prepare(self, captures: Tensor) -> Tensor:
        return self.camera.preprocess(captures)[0]

    def target(self, scenes: Tensor) -> Tensor:
        return self.framing.to_grid(scenes)

    def psf(self) -> Tensor:
        return self.camera.point_image()
