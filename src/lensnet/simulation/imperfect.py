"""All the cameras, and all the scenes, that a measured PSF might turn out to mean."""

import math

import torch
from torch import Tensor

from lensnet.optics.aperture import Aperture
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, circular_blur, fourier_frequencies, size_of
from lensnet.optics.operators import polynomial_windows
from lensnet.optics.point_source import psf_kernel
from lensnet.optics.resampling import match_channels, radial_offsets
from lensnet.optics.separable import SeparableCamera
from lensnet.optics.tone import KNOTS
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.photos import Photos
from lensnet.simulation.scenes import clouds, log_uniform, procedural_scene, random_index, random_view, uniform


def perturbed(camera: Camera) -> Simulator:
    """A nominal camera with random faults, of the sizes that calibration finds in the DiffuserCam.

    Its aperture slides and its pattern drifts across the field, its screen has a tone curve, and its sensor has
    shading, dust and a black level.
    """
    if isinstance(camera, SeparableCamera):  # it was calibrated, so only its noise is unknown
        return Simulator(camera, Sensor(noise := log_uniform(0.002, 0.012), 0.1 * noise))
    channels, fft_size, side = camera.framing.channels, size_of(camera.psfs), math.sqrt(math.prod(camera.sensor))
    # How the PSF changes as the mask's pattern stretches or shears, per pixel of movement at the frame's edge.
    blurred, offsets = circular_blur(camera.point_image(), 0.003 * side), radial_offsets(camera.sensor)
    strains = torch.stack([slope * way for slope in torch.gradient(blurred, dim=(1, 2)) for way in offsets])
    weights = torch.randn(3, 4) * torch.tensor([[0.4], [1], [1]]) * uniform(0, 0.012) * side
    psfs = psf_kernel(torch.tensordot(weights, strains, 1), fft_size, camera.place())
    psfs[0] += camera.psfs[0]
    psfs[1:] += Aperture(camera.psfs[0].mean(0), side).slide()[:, None] * (uniform(-0.02, 0.02) * side)
    windows, falloff = polynomial_windows(camera.field, 3), camera.falloff
    if camera.windows.numel():  # its own change across the field stays
        psfs, windows = torch.cat([psfs, camera.psfs[1:]]), torch.cat([windows, camera.windows[1:]])
    cycles, glow = fourier_frequencies(fft_size) * side, uniform(0, 0.15)
    transfer = (1 - glow) * torch.exp(-((cycles / log_uniform(60, 400)) ** 2))
    transfer = transfer + glow * torch.exp(-((cycles / uniform(1, 4)) ** 2))

    knots, noise = torch.tensor(KNOTS).repeat(channels, 1), log_uniform(0.0005, 0.006)
    faulty = camera.but(
        psfs=torch.fft.irfft2(torch.fft.rfft2(psfs) * transfer, fft_size),
        windows=windows,
        knots=knots,
        tone=knots ** uniform(0.95, 1.25) + uniform(0, 8) * (knots - 0.93).relu(),  # what is clipped is brighter
        glare=torch.zeros(1, 1, 1),
        colour=torch.eye(channels) + 0.02 * torch.randn(channels, channels),
        falloff=falloff
        if falloff.numel()
        else 1 / (1 + uniform(0.5, 4) * radial_offsets(camera.field).square().sum(0, keepdim=True)),
        flat=(1 + 0.004 * torch.randn(1, *camera.sensor)) / (1 + uniform(0, 0.25) * offsets.square().sum(0)),
        black=uniform(0.001, 0.008) + 0.02 * noise * torch.randn(1, camera.sensor[0], 1),
        exposure=torch.tensor(0.5),
    )
    return Simulator(faulty, Sensor(noise, 0.1 * noise, bits=16))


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
