"""A measured PSF with room to change, in itself and across the field."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.aperture import Aperture
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import by_columns, circular_blur, circular_filter, fourier_frequencies, size_of
from lensnet.optics.operators import Convolution, polynomial_windows

_TERMS, _RINGS = 3, 12
# These were chosen on DiffuserCam captures.
_GLOW = 0.012  # of the frame
_BRIGHT_PACE, _RIM_PACE = (0.7, 0.3, 0.3), (0.5, 0.7, 0.7)  # of each term


class LoosePsf:
    """`changes` of zero give the camera as it is. It is loosest on its aperture's rim, and where it is bright."""

    def __init__(self, camera: Camera, detail: float) -> None:
        """`camera` is grey. Changes finer than `detail` cycles a frame come more slowly."""
        self.camera, self.fft_size, side = camera, size_of(camera.psfs), math.sqrt(math.prod(camera.sensor))
        self.measured, psf = torch.fft.rfft2(camera.psfs[0]), camera.psfs[0, 0]
        rim = Aperture(psf, side).rim * psf.square().sum() / psf.sum()
        bright = circular_blur(psf**2, _GLOW * side).relu().sqrt()
        self.envelope = torch.stack([a * bright + b * rim for a, b in zip(_BRIGHT_PACE, _RIM_PACE, strict=True)])

        cycles = fourier_frequencies(self.fft_size) * side
        self.smoothing = side / 180 / (1 + (cycles / detail) ** 2)  # Adam's steps average out over fine pixels
        octaves = (1 + cycles / 3).log()
        self.rings = (1 - ((_RINGS - 1) * octaves / octaves.max() - torch.arange(_RINGS)[:, None, None]).abs()).relu()
        self.power = self._by_ring(self.measured, self.measured)
        self.windows = polynomial_windows(camera.field, _TERMS)
        self.changes = torch.zeros(_TERMS, *self.fft_size, requires_grad=True)

    def convolution(self) -> Convolution:
        """Left free, a fit would sharpen and grow the PSF so as to smooth and shrink the scenes.

        So in each ring of frequencies the changes hold nothing of the measured PSF, and the power stays as measured.
        """
        measured, power = self.measured, self.power
        changes = torch.fft.rfft2(self.envelope * circular_filter(self.changes, self.smoothing))
        changes = changes - measured * torch.tensordot(self._by_ring(changes, measured) / power, self.rings, 1)
        added = self.windows.square().mean((1, 2)) @ self._by_ring(changes, changes)
        spectra = changes + F.pad(measured, (0, 0) * 2 + (0, _TERMS - 1))
        spectra = spectra * torch.tensordot((1 + added / power).rsqrt(), self.rings, 1)
        return Convolution(
            by_columns(spectra[:, None]), self.fft_size, self.camera.field, self.camera.sensor, self.windows
        )

    def _by_ring(self, first: Tensor, second: Tensor) -> Tensor:
        return (first * second.conj()).real.flatten(1) @ self.rings.flatten(1).T
