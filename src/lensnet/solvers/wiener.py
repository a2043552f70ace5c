"""The Wiener filter, from one PSF."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.fourier import by_columns, fast_length, fourier_frequencies, from_spectrum, size_of, to_spectrum
from lensnet.optics.point_source import psf_on_canvas


class Wiener(nn.Module):
    """`conj(H) Y / (|H|^2 + lambda)`, for a C x H x W PSF on a frame of the captures' size.

    Lambda is in proportion to the PSF's mean power and grows with frequency, so it has no absolute scale. The capture's
    edges are continued and faded out, since a jump there would ring through the picture.
    """

    taper: Tensor

    def __init__(self, psf: Tensor, strength: float = 1.0, centre: tuple[float, float] | None = None) -> None:
        super().__init__()
        height, width = size_of(psf)
        self.canvas = canvas = fast_length(1.5 * height), fast_length(1.5 * width)
        top, left = (canvas[0] - height) // 2, (canvas[1] - width) // 2
        self.padding = (left, canvas[1] - width - left, top, canvas[0] - height - top)
        # The PSF also moves the picture from the middle of the canvas to its corner.
        spectrum = torch.fft.rfft2(psf_on_canvas(psf, canvas, centre).roll((top, left), (1, 2)))
        power = spectrum.abs().square()
        growth = 0.3 + (fourier_frequencies(canvas).to(power) * max(height, width) / 24) ** 2
        gains = by_columns(spectrum.conj() / (power + 0.6 * strength * power.mean() * growth))
        rows, columns = (
            torch.sin(torch.pi / 2 * (torch.minimum(index, index.flip(0)) / max(margin, 1)).clamp(max=1)) ** 2
            for index, margin in ((torch.arange(canvas[0]), top), (torch.arange(canvas[1]), left))
        )
        self.gains = nn.Parameter(torch.view_as_real(gains), requires_grad=False)
        self.register_buffer("taper", (rows[:, None] * columns).to(power), persistent=False)

    def forward(self, captures: Tensor) -> Tensor:
        extended = F.pad(captures.float(), self.padding, mode="replicate") * self.taper
        spectrum = to_spectrum(extended, self.canvas) * torch.view_as_complex(self.gains)
        return from_spectrum(spectrum, self.canvas, size_of(captures))
