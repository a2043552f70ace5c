"""All the cameras, and all the scenes, that a measured PSF might turn out to mean."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, by_columns, circular_blur, fourier_frequencies, mix_channels
from lensnet.optics.operators import polynomial_windows
from lensnet.optics.point_source import psf_convolution, psf_on_canvas
from lensnet.optics.resampling import match_channels, radial_offsets
from lensnet.simulation.captures import Sensor
from lensnet.simulation.photos import Photos
from lensnet.simulation.scenes import clouds, log_uniform, procedural_scene, random_index, random_view, uniform

_MARGIN = 0.05


class ImperfectCamera:
    """Each capture is taken by another camera: its PSF drifts across the field, and its sensor has other faults."""

    def __init__(self, psf: Tensor) -> None:
        self.ideal = ideal = psf_convolution(psf, margin=_MARGIN)
        self.windows, self.scale = polynomial_windows(ideal.field, 3), math.sqrt(math.prod(ideal.sensor))
        self.cycles = by_columns(fourier_frequencies(ideal.canvas) * self.scale)
        # How the PSF changes as the mask's pattern stretches or shears, per pixel of movement at the frame's edge.
        blurred = circular_blur(psf, 0.003 * self.scale)
        slopes = [slope * way for slope in torch.gradient(blurred, dim=(1, 2)) for way in radial_offsets(ideal.sensor)]
        middle = ideal.field[0] // 2, ideal.field[1] // 2
        self.strains = torch.fft.rfft2(psf_on_canvas(torch.stack(slopes), ideal.canvas, middle))

    def __call__(self, scenes: Tensor) -> Tensor:
        ideal, channels = self.ideal, scenes.shape[1]
        rows, columns = ((field - sensor) // 2 for field, sensor in zip(ideal.field, ideal.sensor, strict=True))
        light = F.pad(scenes, (columns, columns, rows, rows), mode="replicate") ** uniform(0.95, 1.25)
        light = light + uniform(0, 8) * (light - 0.93).relu()  # what is clipped in a picture is brighter in truth
        light = mix_channels(torch.eye(channels) + 0.02 * torch.randn(channels, channels), light)
        light = light / (1 + uniform(0.5, 4) * radial_offsets(ideal.field).square().sum(0))

        glow = uniform(0, 0.15)
        transfer = (1 - glow) * torch.exp(-((self.cycles / log_uniform(60, 400)) ** 2))
        transfer = transfer + glow * torch.exp(-((self.cycles / uniform(1, 4)) ** 2))
        weights = torch.randn(3, 4) * torch.tensor([[0.4], [1], [1]]) * uniform(0, 0.012) * self.scale
        spectra = torch.tensordot(weights.to(self.strains), self.strains, 1)
        spectra[0] += ideal.spectra[0]
        measured = replace(ideal, spectra=by_columns(spectra * transfer), windows=self.windows)(light)

        flat = (1 + 0.004 * torch.randn(ideal.sensor)) / (
            1 + uniform(0, 0.25) * radial_offsets(ideal.sensor).square().sum(0)
        )
        noise = log_uniform(0.001, 0.008)
        measured = 0.5 * measured * flat + uniform(0.001, 0.008) + 0.02 * noise * torch.randn(ideal.sensor[0], 1)
        return Sensor(noise, 0.1 * noise, bits=16).record(measured)


def varied_scene(size: Size, photos: Photos | None) -> Tensor:
    """A screen, a thing on black, or a view that fills the frame."""
    kind = uniform(0, 1)
    share = uniform(0.65, 1) if kind < 0.5 else uniform(0.25, 0.6) if kind < 0.65 else 1
    height, width = (max(min(round(length * share * uniform(0.9, 1.1)), length), 8) for length in size)
    if photos and uniform(0, 1) < 0.85:
        picture = match_channels(random_view(photos.draw(), (height, width)), 3)
    else:
        picture = procedural_scene((height, width))
    picture = picture ** log_uniform(0.9, 2)
    picture = (picture * uniform(0.95, 1.4) / picture.flatten()[::7].quantile(0.99).clamp(min=0.05)).clamp(0, 1)
    if 0.5 <= kind < 0.65:
        outline = 0.5 + 0.12 * clouds(1, (height, width), 2.5) - radial_offsets((height, width)).norm(dim=0)
        picture = picture * (outline * 60).sigmoid()
    scene = torch.zeros(3, *size)
    top, left = random_index(size[0] - height + 1), random_index(size[1] - width + 1)
    scene[:, top : top + height, left : left + width] = picture
    return scene
