"""The Wiener filter, from one PSF."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.fourier import by_columns, fast_length, fourier_frequencies, from_spectrum, size_of, to_spectrum
from lensnet.optics.matrix_spectrum import MatrixSpectrum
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
        self.gains = nn.Parameter(torch.view_as_real(gains), requires_grad=False)
        self.register_buffer(
            "taper", torch.from_numpy(np.outer(*map(_taper, (height, width), canvas))).to(power), persistent=False
        )

    def forward(self, captures: Tensor) -> Tensor:
        spectrum: Any
        if torch.compiler.is_exporting():
            spectrum = MatrixSpectrum.of_extended(captures, *map(_extension, size_of(captures), self.canvas))
        else:
            spectrum = to_spectrum(F.pad(captures.float(), self.padding, mode="replicate") * self.taper, self.canvas)
        return from_spectrum(spectrum * torch.view_as_complex(self.gains), self.canvas, size_of(captures))


def _taper(length: int, canvas: int) -> np.ndarray:
    from_edge = np.minimum(np.arange(canvas), np.arange(canvas)[::-1])
    return np.sin(np.pi / 2 * np.minimum(from_edge / max((canvas - length) // 2, 1), 1)) ** 2


def _extension(length: int, canvas: int) -> np.ndarray:
    """Padding and taper along one axis, as a matrix."""
    sources = (np.arange(canvas) - (canvas - length) // 2).clip(0, length - 1)
    return np.eye(length)[sources] * _taper(length, canvas)[:, None]
