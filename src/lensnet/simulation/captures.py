"""The one simulator: a camera applied to scenes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import from_cosine
from lensnet.optics.resampling import bin_pixels, resize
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
        steps = 2**self.bits - 1
        return ((counted + self.read_noise * torch.randn_like(light)).clamp(0, 1) * steps).round() / steps


class Simulator:
    """With no `sensor`, captures have the noise that calibration measured of the camera."""

    @torch.no_grad()
    def __init__(self, camera: Camera, sensor: Sensor | None = None) -> None:
        self.camera, self.sensor, self.operator = camera, sensor, camera.operator()

    @torch.no_grad()
    def __call__(self, scenes: Tensor) -> Tensor:
        """N x C x H x W captures, as the camera's files would hold them."""
        camera, framing, binning = self.camera, self.camera.framing, self.camera.layout.binning
        measurements = self.measure(camera.to_light(camera.to_field(camera.shrink(scenes))))
        captures = resize(camera.record(measurements), framing.sensor)
        if self.sensor:
            return self.sensor.record(framing.to_capture(captures))
        # The camera is modelled on binned pixels, so the noise between those is still missing.
        deviation = (camera.noise_floor().mean() * camera.growth(measurements)).sqrt() * camera.exposure * binning
        noise = torch.randn_like(captures) * deviation
        return framing.to_capture(captures + noise - resize(bin_pixels(noise, binning), framing.sensor))

    @torch.no_grad()
    def measure(self, light: Tensor) -> Tensor:
        camera, measurements = self.camera, self.operator(light)
        if self.sensor:
            return measurements
        # `camera.noise` holds as much model error as suits the inverse on average. Real captures scatter about that.
        floor, scatter = camera.noise_floor(), (0.7 + torch.randn(len(light), 1, 1, 1)).exp().to(light.device)
        variance = (floor + (camera.noise - floor).relu() * scatter) * camera.growth(measurements)
        return measurements + from_cosine(torch.randn(measurements.shape).to(light.device) * variance.sqrt())
