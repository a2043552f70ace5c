"""PSFs by depth: making them from one, and what neighbouring planes have in common."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.optics.fourier import fourier_frequencies, size_of
from lensnet.optics.operators import Convolution, Operator, PlaneMix
from lensnet.optics.resampling import MOST_PIXELS, binning_for, pixel_centres, sample

_COMPARED_FREQUENCIES = 10_000
_DROPPED_POWER = 0.01  # an error of a tenth in amplitude, as a measured PSF has anyway
_SAME_PATTERN = 0.5  # correlation: a radial mask at 3 and 40 cm has 0.7, and far planes of a diffuser under 0.1
_MOST_RESCALING = 2.0  # beyond it, diffraction has long since changed the pattern


@dataclass(frozen=True)
class Distances:
    """From the mask, in any one unit; 0 where not given. A point at z casts its shadow enlarged by `1 + mask / z`."""

    mask_distance: float = 0.0  # to the sensor
    psf_distance: float = 0.0
    near: float = 0.0
    far: float = 0.0
    planes: int = 0
    focus: float = 0.0

    def __post_init__(self) -> None:
        if not (self.mask_distance > 0 and self.psf_distance > 0):
            raise SettingsError(
                "To rescale a PSF, give --mask-distance, from the mask to the sensor, and --psf-distance, from the "
                "point source to the mask, in one unit."
            )
        ranged = self.near or self.far or self.planes
        if not (0 < self.near < self.far and not self.focus if ranged else self.focus > 0):
            raise SettingsError("Give either --focus, or --near and a larger --far. All are above 0.")
        if self.planes and self.planes < 2:
            raise SettingsError(f"--planes is {self.planes}. Give 2 or more, or give --focus.")
        for distance in (self.near, self.far) if ranged else (self.focus,):
            if not 1 / _MOST_RESCALING <= (scale := self.scale(distance)) <= _MOST_RESCALING:
                raise SettingsError(f"At {distance:g} the PSF would be {scale:.2g} times its size. Check the units.")

    def scale(self, distance: float) -> float:
        """Of the pattern, against the measured one."""
        return (1 + self.mask_distance / distance) / (1 + self.mask_distance / self.psf_distance)

    def count(self, psf: Tensor) -> int:
        """By default the pattern's rim moves by one solved pixel from plane to plane."""
        if self.focus or self.planes:
            return self.planes or 1
        rim = math.sqrt(3 * _moment(psf, _offsets(psf).square()).sum())  # the corner of an even rectangle
        travel = rim * (self.scale(self.near) - self.scale(self.far)) / binning_for(size_of(psf), MOST_PIXELS)
        return math.ceil(travel) + 1

    def spaced(self, count: int) -> Tensor:
        """From near to far, in even steps of scale."""
        return 1 / torch.linspace(1 / (self.focus or self.near), 1 / (self.focus or self.far), count)


def rescale(psf: Tensor, scale: float) -> Tensor:
    """A clean C x H x W PSF about its centroid, so that the points along a ray through the aperture share a pixel."""
    return sample(psf[None], pixel_centres(size_of(psf)) + _offsets(psf) * (1 / scale - 1))[0].relu()


def _moment(psf: Tensor, values: Tensor) -> Tensor:
    weights = psf.sum(0).square()  # the square keeps a faint glow from counting
    return (weights * values).sum((1, 2), keepdim=True) / weights.sum()


def _offsets(psf: Tensor) -> Tensor:
    positions = pixel_centres(size_of(psf))
    return positions - _moment(psf, positions)


def drifts(psfs: Tensor) -> Tensor:
    """D x 2: by how many rows and columns each of D x C x H x W PSFs lies off the middle one.

    Where a PSF is its neighbour's pattern moved aside, a subject between the two would show twice.
    """
    size = torch.tensor(size_of(psfs))
    spectra = torch.fft.rfft2(psfs.mean(1))
    spectra *= fourier_frequencies(size_of(psfs)).sqrt()  # the aperture's glow matches at any shift
    images = torch.fft.irfft2(spectra, size_of(psfs)).flatten(1).norm(dim=1)
    matches = torch.fft.irfft2(spectra[1:] * spectra[:-1].conj(), size_of(psfs)).flatten(1)
    matches /= (images[1:] * images[:-1])[:, None]
    best, places = matches.max(1)
    steps = (torch.stack(torch.unravel_index(places, size_of(psfs)), 1) + size // 2) % size - size // 2
    moved = (best > _SAME_PATTERN) & (best > 2 * matches[:, 0])
    path = F.pad(steps * moved[:, None], (0, 0, 1, 0)).cumsum(0)
    return path - path[len(path) // 2]


def plane_products(convolution: Convolution) -> Tensor:
    """The D x D inner products of the planes' PSFs, with the fine detail raised to count as much as the glow."""
    power = convolution.power().mT.flatten()  # in the order of the spectra's memory
    chosen = torch.linspace(0, len(power) - 1, min(_COMPARED_FREQUENCIES, len(power))).long().to(power.device)
    whitened = convolution.spectra.mT.flatten(2)[..., chosen] * (power[chosen] + power.median() + 1e-20).rsqrt()
    rows = torch.view_as_real(whitened).flatten(1).cpu()
    return rows @ rows.T


def low_rank(convolution: Convolution, products: Tensor) -> Operator:
    """Nearly the same map with fewer FFTs: those of the PSFs' principal components along depth."""
    powers, components = torch.linalg.eigh(products)
    basis = components[:, powers.cumsum(0) > _DROPPED_POWER * powers.sum()].T.to(convolution.spectra.device)
    if len(basis) == convolution.planes:
        return convolution
    spectra = torch.tensordot(basis, torch.view_as_real(convolution.spectra.mT), 1)
    return replace(convolution, spectra=torch.view_as_complex(spectra).mT) @ PlaneMix(basis, convolution.field)
