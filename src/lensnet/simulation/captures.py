"""Captures of known scenes, through a calibrated camera or a bare PSF."""

from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.io.images import write_image
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import fast_length, from_cosine, size_of
from lensnet.optics.operators import CameraOperator, Convolution
from lensnet.optics.resampling import spread, to_array
from lensnet.optics.tone import KNOTS


@torch.no_grad()
def simulate_measurements(camera: Camera, operator: CameraOperator, pictures: Tensor) -> Tensor:
    """Light that departs a little from the pictures, and by an unknown amount where they are clipped, plus noise."""

    count, channels = pictures.shape[:2]

    def normal(*shape: int) -> Tensor:
        return torch.randn(count, *shape).to(pictures.device)

    light = camera.to_light(pictures)
    excess = ((light - camera.tone[:, -2, None, None]).relu() - (pictures - KNOTS[-2]).relu()).relu()
    light = light * (1 + 0.01 * spread(normal(channels, 4, 6), camera.field))
    measurements = operator(light + 0.6 * excess * spread(normal(1, 4, 6), camera.field).clamp(min=-1.6))

    # `camera.noise` holds as much model error as suits the inverse on average. Real captures scatter widely about that.
    floor, level = camera.noise_floor(), measurements.mean((1, 2, 3), keepdim=True).relu()
    variance = floor + (camera.noise - floor).relu() * (0.7 + normal(1, 1, 1)).exp()
    variance = variance * (camera.noise_growth[0] + camera.noise_growth[1] * level)
    return measurements + from_cosine(normal(channels, *camera.sensor) * variance.sqrt())


def capture_through(psf: Tensor, scenes: Tensor, noise: float) -> Tensor:
    """What an ideal 12-bit sensor records of N scenes through a C x H x W PSF that is centred on their frame.

    `noise` is the shot noise at full scale. Read noise is a tenth of it.
    """
    height, width = size_of(psf)
    canvas = fast_length(2 * height), fast_length(2 * width)
    psfs = F.pad(psf, (0, canvas[1] - width, 0, canvas[0] - height)).roll((-(height // 2), -(width // 2)), (1, 2))
    light = Convolution.of(psfs[None], torch.ones(1, height, width), (height, width))(scenes)
    noisy = light + noise * (light.relu() + 0.01).sqrt() * torch.randn_like(light)
    return (noisy.clamp(0, 1) * 4095).round() / 4095


def write_pairs(folder: Path, scenes: Iterable[tuple[str, Tensor]], psf: Tensor, noise: float) -> None:
    """Named C x H x W scenes and their captures, as `lensed/` and `lensless/`."""
    for name, scene in scenes:
        scene = (scene * 255).round() / 255  # the capture is of the scene as stored
        write_image(folder / "lensed" / f"{name}.png", to_array(scene))
        write_image(
            folder / "lensless" / f"{name}.png", to_array(capture_through(psf, scene[None], noise)[0]), deep=True
        )
