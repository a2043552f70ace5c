"""The light that a drawn mask casts on a sensor, by scalar diffraction. Lengths are in metres."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.optics.fourier import Size, fast_length, size_of

MOST_SAMPLES = 8192**2  # of a wave; half as many take 1.4 GB

Lengths = tuple[float, float]  # down and across


@dataclass(frozen=True)
class Mask:
    """Cells on a grid, with nothing but darkness around them."""

    cells: Tensor  # C x H x W: the complex amplitude that each passes, at each wavelength
    wavelengths: tuple[float, ...]
    pitch: Lengths
    fill: float = 1.0  # the open share of a cell's side

    @classmethod
    def of_heights(cls, heights: Tensor, index: float, wavelengths: tuple[float, ...], pitch: Lengths) -> "Mask":
        """A thin, clear plate in air, from its 1 x H x W thickness."""
        delays = 2 * math.pi * (index - 1) * (heights - heights.min()) / torch.tensor(wavelengths)[:, None, None]
        return cls(torch.polar(torch.ones_like(delays), delays), wavelengths, pitch)

    @classmethod
    def of_lcd(cls, values: Tensor, stripes: str, wavelengths: tuple[float, ...], pitch: float) -> "Mask":
        """From 1 x H x W sub-pixels or 3 x H x W pixels. Each stripe passes one colour, in an order like `bgr-rows`."""
        order, axis = stripes[:3], 1 if stripes.endswith("rows") else 2
        values = values.repeat_interleave(3, axis) if len(values) == 3 else values
        stripe = torch.arange(values.shape[axis]) % 3
        passes = torch.stack([stripe == order.index(colour) for colour in "rgb"]).unsqueeze(3 - axis)
        return cls(values * passes, wavelengths, (pitch / 3, pitch) if axis == 1 else (pitch, pitch / 3))

    @property
    def extent(self) -> Lengths:
        return self.cells.shape[1] * self.pitch[0], self.cells.shape[2] * self.pitch[1]


def propagate(wave: Tensor, step: Lengths, wavelength: float, distance: float, travel: Lengths) -> Tensor:
    """An H x W wave, further on: the band-limited angular spectrum (Matsushima and Shimobaba 2009).

    Plane waves that would go further sideways than `travel` are dropped, since they would wrap around.
    """
    down, across = (
        wavelength * torch.fft.fftfreq(n, d, dtype=torch.float64) for n, d in zip(wave.shape, step, strict=True)
    )
    spectrum = torch.fft.fft2(wave)
    for rows, sines in zip(spectrum.split(256), down[:, None].split(256), strict=True):  # double precision is large
        cosines = (1 - sines**2 - across**2).relu().sqrt()
        kept = (distance * sines.abs() < travel[0] * cosines) & (distance * across.abs() < travel[1] * cosines)
        rows *= torch.polar(kept.float(), (2 * math.pi * (distance / wavelength * cosines).frac()).float())
    return torch.fft.ifft2(spectrum)


def mask_psf(mask: Mask, distance: float, pixel: float, size: Size, scene_distance: float = math.inf) -> Tensor:
    """C x H x W intensity on a sensor that is centred behind the mask, against that of the light on the mask.

    A near point casts the enlarged pattern of a distant one at a shorter distance (Fresnel's scaling theorem).
    """
    magnification = 1 + distance / scene_distance
    distance, pixel = distance / magnification, pixel / magnification
    # Samples resolve the pixels, and the fringes along an edge, whose width is the Fresnel scale.
    finest = min(pixel / 2, math.sqrt(min(mask.wavelengths) * distance) / 8)
    finest = max(finest, min(mask.wavelengths) / 2)  # finer waves do not propagate
    down, across = (
        _Axis.of(cells, pitch, pixels * pixel, finest, distance, max(mask.wavelengths))
        for cells, pitch, pixels in zip(size_of(mask.cells), mask.pitch, size, strict=True)
    )
    if down.count * across.count > MOST_SAMPLES:
        raise SettingsError(
            "A mask of {:.3g} x {:.3g} mm ".format(*(1e3 * length for length in mask.extent))
            + f"needs {down.count}x{across.count} samples here, over the limit of {MOST_SAMPLES // 10**6} million. "
            "Check that the lengths are in metres, or give a smaller --size or a part of the mask."
        )
    axes = down, across
    cells = [axis.cover(mask.cells.shape[1 + n], mask.pitch[n], mask.fill) for n, axis in enumerate(axes)]
    pixels = [axis.cover(count, pixel).t() * axis.step / pixel for axis, count in zip(axes, size, strict=True)]
    planes = []
    for plane, wavelength in zip(mask.cells.to(torch.complex64), mask.wavelengths, strict=True):
        wave = propagate(
            _map(cells, plane), (down.step, across.step), wavelength, distance, (down.travel, across.travel)
        )
        planes.append(_map(pixels, wave.abs().square_()))
    return torch.stack(planes) / magnification**2


@dataclass(frozen=True)
class _Axis:
    """The wave's samples along one axis. Each cell of the mask holds a whole number of them."""

    count: int
    step: float
    middle: float  # of mask and sensor, in samples
    travel: float

    @classmethod
    def of(cls, cells: int, pitch: float, sensor: float, finest: float, distance: float, wavelength: float) -> "_Axis":
        samples = math.ceil(pitch / finest)
        step, reach = pitch / samples, (cells * pitch + sensor) / 2
        steepest = math.asin(min(wavelength / (2 * step), 1))
        # The band's edge rings for a few Fresnel scales, which must lie beyond the sensor.
        travel = min(reach, distance * math.tan(steepest)) + 4 * math.sqrt(wavelength * distance)
        count = math.ceil(max(travel + max(reach, travel), cells * pitch, sensor) / step) + 1
        count = fast_length(count) if count < MOST_SAMPLES else count
        return cls(count, step, count // 2 + cells * samples % 2 / 2, travel)

    def cover(self, count: int, pitch: float, fill: float = 1.0) -> Tensor:
        """The share of each sample (rows) that lies in each of a centred row of openings (columns); sparse."""
        centres = self.middle + (torch.arange(count, dtype=torch.float64) - (count - 1) / 2) * pitch / self.step
        half, starts = fill * pitch / self.step / 2, torch.arange(self.count)[:, None]
        shares = ((centres + half).float() - starts).clamp_(0, 1) - ((centres - half).float() - starts).clamp_(0, 1)
        return shares.to_sparse()


def _map(matrices: list[Tensor], plane: Tensor) -> Tensor:
    rows, columns = (matrix.to(plane.dtype) for matrix in matrices)
    return rows @ (columns @ plane.T).T
