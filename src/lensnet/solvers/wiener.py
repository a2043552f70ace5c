"""The Wiener filter, from one PSF."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.fourier import circular_filter, fast_length, fourier_frequencies, size_of
from lensnet.optics.resampling import centre


class Wiener(nn.Module):
    """`conj(H) Y / (|H|^2 + lambda)`, for a C x H x W PSF centred on a frame of the captures' size.

    Lambda is in proportion to the PSF's mean power and grows with frequency, so it has no absolute scale. The capture's
    edges are continued and faded out, since a jump there would ring through the picture.
    """

    kernel: Tensor
    gains: Tensor  # for each of the PSF's channels, then for their mean
    taper: Tensor

    def __init__(self, psf: Tensor, strength: float = 0.3, expose: bool = False) -> None:
        """`expose` scales each picture so that its highlights are white."""
        super().__init__()
        self.expose = expose
        height, width = size_of(psf)
        canvas = fast_length(1.5 * height), fast_length(1.5 * width)
        top, left = (canvas[0] - height) // 2, (canvas[1] - width) // 2
        self.padding = (left, canvas[1] - width - left, top, canvas[0] - height - top)
        spectrum = torch.fft.rfft2(centre(psf, canvas).roll((-top - height // 2, -left - width // 2), (1, 2)))
        spectrum = torch.cat([spectrum, spectrum.mean(0, keepdim=True)])
        power = spectrum.abs().square()
        regulariser = strength * power.mean() * (0.3 + (fourier_frequencies(canvas) * max(height, width) / 24) ** 2)
        rows, columns = (
            torch.sin(torch.pi / 2 * (torch.minimum(index, index.flip(0)) / max(margin, 1)).clamp(max=1)) ** 2
            for index, margin in ((torch.arange(canvas[0]), top), (torch.arange(canvas[1]), left))
        )
        self.register_buffer("kernel", psf)
        self.register_buffer("gains", spectrum.conj() / (power + regulariser))
        self.register_buffer("taper", rows[:, None] * columns)

    def forward(self, captures: Tensor) -> Tensor:
        gains = self.gains[:-1] if len(self.kernel) == captures.shape[1] else self.gains[-1]
        extended = F.pad(captures, self.padding, mode="replicate") * self.taper
        pictures = centre(circular_filter(extended, gains), size_of(captures))
        if self.expose:
            values = pictures.flatten(1)
            white = values.kthvalue(max(int(0.998 * values.shape[1]), 1), dim=1).values
            pictures = pictures / white.clamp(min=1e-12)[:, None, None, None]
        return pictures

    def psf(self) -> Tensor:
        return self.kernel


def clean_psf(image: Tensor) -> Tensor:
    """A photograph of a point source, less its floor, with unit sum in the mean channel."""
    values = image.flatten(1)
    psf = (image - values.kthvalue(max(values.shape[1] // 10, 1), dim=1).values[:, None, None]).relu()
    return psf / psf.mean(0).sum()
