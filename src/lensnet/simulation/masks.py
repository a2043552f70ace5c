"""PSFs of masks that do not exist."""

import torch
from torch import Tensor

from lensnet.optics.fourier import Size, circular_blur
from lensnet.optics.resampling import pixel_centres


def diffuser_psf(size: Size) -> Tensor:
    """1 x H x W caustics of unit sum: rays through a smooth random surface, behind an aperture of 0.6 of the sensor."""
    rays = 4  # for each pixel and axis
    aperture = round(0.6 * size[0]), round(0.6 * size[1])
    fine = rays * aperture[0], rays * aperture[1]
    surface = circular_blur(torch.randn(fine), rays * max(min(aperture) / 18, 1.5))
    slopes = torch.stack(torch.gradient(surface))
    curvature = torch.gradient(slopes[0], dim=0)[0].std()
    margins = torch.tensor([(whole - part) / 2 for whole, part in zip(size, aperture, strict=True)])[:, None, None]
    rows, columns = ((pixel_centres(fine) + 1.2 * slopes / curvature) / rays + margins).long()
    hits = rows.clamp(0, size[0] - 1) * size[1] + columns.clamp(0, size[1] - 1)
    psf = torch.bincount(hits.flatten(), minlength=size[0] * size[1]).view(1, *size).float()
    return psf / psf.sum()
