"""The unrolled primal-dual network (Kingshott et al. 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lensnet.networks.blocks import require_halvings, use_channels_last
from lensnet.networks.unet import UNet
from lensnet.optics.fourier import Size, by_columns, fast_length, from_spectrum, size_of, to_spectrum
from lensnet.optics.point_source import psf_kernel
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range


@dataclass(frozen=True)
class UdnSettings:
    width: int = 5  # copies of the PSF, and channels of the primal and the dual variable
    depth: int = 10  # stages

    def __post_init__(self) -> None:
        require_range(self, 1, 64, "width", "depth")


def _update(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, 2 * inputs, 3, padding=1), nn.ReLU(True), nn.Conv2d(2 * inputs, outputs, 1))


class Udn(nn.Module):
    """Stages of `u += D(A x, u, y)` and `x += P(A' u, x)`, with x on a doubled frame and colours in the batch."""

    def __init__(self, size: Size, channels: int = 3, settings: UdnSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or UdnSettings()
        require_halvings(size, 4)
        width, self.fft_size = settings.width, (fast_length(2 * size[0]), fast_length(2 * size[1]))
        self.corner = (self.fft_size[0] - size[0]) // 2, (self.fft_size[1] - size[1]) // 2
        self.psfs = nn.Parameter(torch.zeros(channels, width, *size))  # at unit peak, which suits Adam's steps
        self.duals = nn.ModuleList(_update(2 * width + 1, width) for _ in range(settings.depth))
        self.primals = nn.ModuleList(_update(2 * width, width) for _ in range(settings.depth))
        widths = [2 * width << level for level in range(5)]
        unet = UNet(width, widths, widths[-2::-1], resampling="fixed", norm=nn.Identity)
        self.denoiser = nn.Sequential(unet, nn.Conv2d(widths[0], 1, 1))
        self._spectra = Precomputed[tuple[Tensor, Tensor]]()
        use_channels_last(self)

    def forward(self, captures: Tensor) -> Tensor:
        forward, backward = self._spectra.get(self, self._compute_spectra)
        sensor = size_of(captures)

        def convolve(images: Tensor, spectra: Tensor, size: Size) -> Tensor:
            by_colour = images.unflatten(0, captures.shape[:2])
            return from_spectrum(to_spectrum(by_colour, self.fft_size) * spectra, self.fft_size, size).flatten(0, 1)

        def stack(*parts: Tensor) -> Tensor:
            return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)

        measured = captures.flatten(0, 1)[:, None]
        dual = measured.new_zeros(measured.shape[0], self.settings.width, *sensor)
        primal = measured.new_zeros(measured.shape[0], self.settings.width, *self.fft_size)
        for dual_update, primal_update in zip(self.duals, self.primals, strict=True):
            dual = dual + dual_update(stack(convolve(primal, forward, sensor), dual, measured))
            primal = primal + primal_update(stack(convolve(dual, backward, self.fft_size), primal))
        top, left = self.corner
        primal = primal[..., top : top + sensor[0], left : left + sensor[1]]
        return (primal[:, :1] + self.denoiser(primal)).sigmoid().reshape(captures.shape)

    @torch.no_grad()
    def start_from(self, psf: Tensor) -> None:
        self.psfs.copy_(psf[:, None] / psf.max())

    def psf(self) -> Tensor:
        return self.psfs.mean(1)

    def _compute_spectra(self) -> tuple[Tensor, Tensor]:
        (height, width), (top, left) = size_of(self.psfs), self.corner
        psfs = self.psfs / self.psfs.abs().sum((2, 3), keepdim=True).clamp(min=1e-12)
        spectra = by_columns(torch.fft.rfft2(psf_kernel(psfs, self.fft_size, (height // 2 + top, width // 2 + left))))
        return spectra, spectra.conj().resolve_conj()
