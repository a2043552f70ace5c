"""The most probable scene under a calibrated camera, with no network."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import from_cosine, to_cosine
from lensnet.optics.operators import CameraOperator
from lensnet.precomputed import Precomputed
from lensnet.solvers.preconditioner import Preconditioner

_EDGE = 0.02  # a step in light above which the penalty on it grows linearly
_NEGATIVE_PENALTY = 100.0


@dataclass(frozen=True)
class InverseSettings:
    smoothness: float = 0.1  # weight of the scenes' own spectrum as a Gaussian prior
    flatness: float = 2.0  # weight of total variation
    iterations: int = 14


class CalibratedInverse(nn.Module):
    """Light `x = lit . z` that minimises `|A x - y|^2 / noise + smoothness |z - mean|^2 / power + flatness TV(z)`.

    Negative light is penalised too. The method is preconditioned nonlinear conjugate gradients; each step's length
    minimises a quadratic bound, so it costs one application of the camera and one of its adjoint.
    """

    def __init__(self, camera: Camera, settings: InverseSettings) -> None:
        super().__init__()
        self.camera, self.settings = camera, settings
        self.preconditioner = Preconditioner(camera.framing.channels, camera.field)
        self._constants = Precomputed[tuple[CameraOperator, Tensor]]()

    def forward(self, captures: Tensor) -> Tensor:
        camera = self.camera
        operator, positions = self._constants.get(self, lambda: (camera.operator(), camera.scene_positions()))
        light = self.solve(operator, camera.measure(captures), self.settings.iterations)
        return camera.to_scene(camera.to_picture(light).clamp(0, 1), positions)

    def psf(self) -> Tensor:
        return self.camera.point_image()

    def prior_precision(self) -> Tensor:
        """Both priors as one inverse variance per cosine coefficient, where light changes gently."""
        rows, columns = (2 - 2 * torch.cos(torch.pi * torch.arange(n) / n) for n in self.camera.field)
        curvature = (rows[:, None] + columns) / (2 * _EDGE)
        return self.settings.smoothness / self.camera.light_power + self.settings.flatness * curvature

    def solve(self, operator: CameraOperator, measurements: Tensor, iterations: int) -> Tensor:
        camera = self.camera
        prior = self.settings.smoothness / camera.light_power
        light = measurements.new_zeros(*measurements.shape[:2], *camera.field)
        # Both residuals are kept as cosine coefficients, in which their weights are diagonal.
        misfit, offset = to_cosine(measurements), to_cosine(camera.mean_light - light)
        direction, last_pull, last_progress = light, light, light.new_ones(())
        for _ in range(iterations):
            down, across = _differences(light)
            stiffness = self.settings.flatness * ((down**2 + across**2).mean(1, keepdim=True) + _EDGE**2).rsqrt()
            negative = _NEGATIVE_PENALTY * (light < 0)
            pull = camera.lit * operator.adjoint(from_cosine(misfit / camera.noise)) + from_cosine(prior * offset)
            pull += _divergence(stiffness * down, stiffness * across) - negative * light

            step = self.preconditioner(pull)
            progress = _dot(pull, step)
            direction = step + ((progress - _dot(last_pull, step)) / last_progress).relu() * direction
            last_pull, last_progress = pull, progress.clamp(min=1e-20)

            response, change = to_cosine(operator(camera.lit * direction)), to_cosine(direction)
            down, across = _differences(direction)
            curvature = _dot(response, response / camera.noise) + _dot(change, prior * change)
            curvature += _dot(negative, direction**2) + _dot(stiffness, down**2 + across**2)
            length = _dot(pull, direction) / curvature.clamp(min=1e-20)
            light, misfit, offset = light + length * direction, misfit - length * response, offset - length * change
        return camera.lit * light


def _differences(images: Tensor) -> tuple[Tensor, Tensor]:
    return F.pad(images.diff(dim=2), (0, 0, 0, 1)), F.pad(images.diff(dim=3), (0, 1))


def _divergence(down: Tensor, across: Tensor) -> Tensor:
    return down - down.roll(1, 2) + across - across.roll(1, 3)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2, 3), keepdim=True)
