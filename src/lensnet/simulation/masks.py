"""PSFs of masks that do not exist: 1 x H x W, of unit sum, behind an aperture of 0.6 of the sensor."""

from collections.abc import Callable

import torch
from torch import Tensor

from lensnet.optics.fourier import Size, circular_blur
from lensnet.optics.resampling import centre, pixel_centres


def diffuser_psf(size: Size) -> Tensor:
    """The caustics of rays through a smooth random surface."""
    rays = 4  # for each pixel and axis
    aperture = _aperture(size)
    fine = rays * aperture[0], rays * aperture[1]
    surface = circular_blur(torch.randn(fine), rays * max(min(aperture) / 18, 1.5))
    slopes = torch.stack(torch.gradient(surface))
    curvature = torch.gradient(slopes[0], dim=0)[0].std()
    margins = torch.tensor([(whole - part) / 2 for whole, part in zip(size, aperture, strict=True)])[:, None, None]
    rows, columns = ((pixel_centres(fine) + 1.2 * slopes / curvature) / rays + margins).long()
    hits = rows.clamp(0, size[0] - 1) * size[1] + columns.clamp(0, size[1] - 1)
    psf = torch.bincount(hits.flatten(), minlength=size[0] * size[1]).view(1, *size).float()
    return psf / psf.sum()


def contour_psf(size: Size) -> Tensor:
    """Thin contours of smooth noise, which PhlatCam's phase mask is designed to cast (Boominathan et al. 2020)."""
    noise = torch.randn(_aperture(size))
    scale = max(min(noise.shape) / 50, 1.2)
    terrain = circular_blur(noise, scale) - circular_blur(noise, 2 * scale)
    distance = terrain / torch.stack(torch.gradient(terrain)).norm(dim=0).clamp(min=1e-9)
    return _behind_aperture(torch.exp(-((distance / 0.6) ** 2)), size)


def random_aperture_psf(size: Size) -> Tensor:
    """The shadow of square cells, of which half are open."""
    height, width = _aperture(size)
    cell = max(min(height, width) // 48, 1)
    cells = (torch.rand(height, width) < 0.5).float()
    return _behind_aperture(cells[torch.arange(height) // cell][:, torch.arange(width) // cell], size)


def zone_plate_psf(size: Size) -> Tensor:
    """The shadow of a Fresnel zone plate whose outermost rings are two pixels wide."""
    side = min(_aperture(size))
    squared_radius = (pixel_centres((side, side)) - side / 2).square().sum(0)
    return _behind_aperture(
        (1 + torch.cos(torch.pi * squared_radius / (2 * side))) * (squared_radius < side**2 / 4), size
    )


def _aperture(size: Size) -> Size:
    return round(0.6 * size[0]), round(0.6 * size[1])


def _behind_aperture(pattern: Tensor, size: Size) -> Tensor:
    return centre(pattern[None], size) / pattern.sum()


MASKS: dict[str, Callable[[Size], Tensor]] = {
    "diffuser": diffuser_psf,
    "phlatcam": contour_psf,
    "random": random_aperture_psf,
    "fresnel": zone_plate_psf,
}
