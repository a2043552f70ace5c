"""The Wiener filter."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.fourier import (
    Size,
    by_columns,
    fast_length,
    fourier_frequencies,
    from_spectrum,
    size_of,
    to_spectrum,
)
from lensnet.optics.point_source import psf_kernel


class Wiener(nn.Module):
    """`conj(H) Y / (|H|^2 + lambda)`, for a C x H x W PSF on a frame of the captures' size.

    Lambda is in proportion to the PSF's mean power and grows with frequency, so it has no absolute scale. The capture's
    edges are continued and faded out, since a jump there would ring through the picture. The result covers `field`, in
    which the PSF's point lay at `centre`: by default the captures' frame and its middle.
    """

    def __init__(self, psf: Tensor, strength: float = 1.0, centre: Size | None = None, field: Size | None = None):
        super().__init__()
        self.field = field or size_of(psf)
        height, width = (fast_length(max(1.5 * own, n)) for own, n in zip(size_of(psf), self.field, strict=True))
        self.fft_size = height, width
        self.gains = nn.Parameter(psf.new_empty(len(psf), width // 2 + 1, height, 2).transpose(1, 2), False)
        if not psf.is_meta:
            self.fit(psf, strength, centre)

    @torch.no_grad()
    def fit(self, psf: Tensor, strength: float = 1.0, centre: Size | None = None) -> None:
        # The PSF also moves the picture from the middle of the padded frame to its corner.
        kernel = psf_kernel(psf, self.fft_size, centre).roll(_margins(size_of(psf), self.fft_size), (1, 2))
        spectrum = torch.fft.rfft2(kernel)
        power = spectrum.abs().square()
        growth = 0.3 + (fourier_frequencies(self.fft_size).to(power) * max(size_of(psf)) / 24) ** 2
        gains = by_columns(spectrum.conj() / (power + 0.6 * strength * power.mean() * growth))
        self.gains.data = torch.view_as_real(gains)

    def forward(self, captures: Tensor) -> Tensor:
        size = size_of(captures)
        top, left = _margins(size, self.fft_size)
        padding = left, self.fft_size[1] - size[1] - left, top, self.fft_size[0] - size[0] - top
        padded = F.pad(captures.float(), padding, mode="replicate").mul_(_window(size, self.fft_size, captures.device))
        spectrum = to_spectrum(padded, self.fft_size)
        return from_spectrum(spectrum * torch.view_as_complex(self.gains), self.fft_size, self.field)


def _margins(size: Size, fft_size: Size) -> Size:
    return (fft_size[0] - size[0]) // 2, (fft_size[1] - size[1]) // 2


@lru_cache(maxsize=4)
def _window(size: Size, fft_size: Size, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # the cached window may later serve autograd
        return torch.from_numpy(np.outer(*map(_taper, size, fft_size))).float().to(device)


def _taper(length: int, padded: int) -> np.ndarray:
    from_edge = np.minimum(np.arange(padded), np.arange(padded)[::-1])
    return np.sin(np.pi / 2 * np.minimum(from_edge / max((padded - length) // 2, 1), 1)) ** 2
