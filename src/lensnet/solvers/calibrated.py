"""The most probable scene under a calibrated camera, with no network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import from_cosine, to_cosine
from lensnet.optics.operators import CameraOperator
from lensnet.precomputed import Precomputed
from lensnet.solvers.calculus import differences, divergence, dot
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
        light, _ = self.solve(operator, camera.measure(captures), self.settings.iterations)
        return camera.to_scene(camera.to_picture(light).clamp(0, 1), positions)

    def psf(self) -> Tensor:
        return self.camera.point_image()

    def prior_precision(self) -> Tensor:
        """Both priors as one inverse variance per cosine coefficient, where light changes gently."""
        rows, columns = (2 - 2 * torch.cos(torch.pi * torch.arange(n) / n) for n in self.camera.field)
        curvature = (rows[:, None] + columns) / (2 * _EDGE)
        return self.settings.smoothness / self.camera.light_power + self.settings.flatness * curvature

    def solve(self, operator: CameraOperator, measurements: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """The light, and the cosine coefficients of the measurements that it leaves unexplained."""
        camera = self.camera
        prior = self.settings.smoothness / camera.light_power
        light = measurements.new_zeros(*measurements.shape[:2], *camera.field)
        # Residuals, pulls and steps are kept as cosine coefficients, in which their weights are diagonal.
        misfit, offset = to_cosine(measurements), to_cosine(camera.mean_light - light)
        change, last_pull, last_progress = light, light, light.new_ones(())
        for _ in range(iterations):
            down, across = differences(light)
            stiffness = self.settings.flatness * ((down**2 + across**2).mean(1, keepdim=True) + _EDGE**2).rsqrt()
            negative = _NEGATIVE_PENALTY * (light < 0)
            pull = camera.lit * operator.adjoint(from_cosine(misfit / camera.noise))
            pull = to_cosine(pull + divergence(stiffness * down, stiffness * across) - negative * light) + prior * offset

            step = self.preconditioner(pull)
            progress = dot(pull, step)
            change = step + ((progress - dot(last_pull, step)) / last_progress).relu() * change
            last_pull, last_progress = pull, progress.clamp(min=1e-20)

            direction = from_cosine(change)
            response = to_cosine(operator(camera.lit * direction))
            down, across = differences(direction)
            curvature = dot(response, response / camera.noise) + dot(change, prior * change)
            curvature = curvature + dot(negative, direction**2) + dot(stiffness, down**2 + across**2)
            length = dot(pull, change) / curvature.clamp(min=1e-20)
            light, misfit, offset = light + length * direction, misfit - length * response, offset - length * change
        return camera.lit * light, misfit
