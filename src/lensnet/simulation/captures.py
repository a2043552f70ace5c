"""Captures of known scenes, through a calibrated camera or a bare PSF."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import from_cosine
from lensnet.optics.operators import CameraOperator
from lensnet.optics.resampling import bin_pixels, resize, spread
from lensnet.optics.tone import KNOTS
from lensnet.settings import require_range


@dataclass(frozen=True)
class Sensor:
    """Noise is a standard deviation, as a fraction of full scale."""

    shot_noise: float = 0.002  # at full scale
    read_noise: float = 0.0002
    bits: int = 12

    def __post_init__(self) -> None:
        require_range(self, 0, 1, "shot_noise", "read_noise")
        require_range(self, 1, 16, "bits")

    def record(self, light: Tensor) -> Tensor:
        counted = (
            torch.poisson(light.relu() / self.shot_noise**2) * self.shot_noise**2 if self.shot_noise > 1e-4 else light
        )
        return self.quantise(counted + self.read_noise * torch.randn_like(light))

    def quantise(self, values: Tensor) -> Tensor:
        return (values.clamp(0, 1) * (2**self.bits - 1)).round() / (2**self.bits - 1)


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


@torch.no_grad()
def simulate_captures(camera: Camera, scenes: Tensor) -> Tensor:
    """As the camera's files would hold them, with its own noise."""
    measurements = simulate_measurements(camera, camera.operator(), camera.to_field(camera.shrink(scenes)))
    captures, binning = resize(camera.record(measurements), camera.framing.sensor), camera.layout.binning
    # The camera is modelled on binned pixels, so the noise between those is still missing.
    growth = camera.noise_growth[0] + camera.noise_growth[1] * measurements.mean((1, 2, 3), keepdim=True).relu()
    noise = torch.randn_like(captures) * (camera.noise_floor().mean() * growth).sqrt() * camera.exposure * binning
    return camera.framing.to_capture(captures + noise - resize(bin_pixels(noise, binning), camera.framing.sensor))
