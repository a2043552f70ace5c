"""The most probable scene under a calibrated camera, with no network."""

from dataclasses import dataclass

from torch import Tensor, nn

from lensnet.optics.camera import Camera
from lensnet.optics.operators import CameraOperator
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range
from lensnet.solvers.calculus import roughness
from lensnet.solvers.posterior import Beliefs, PosteriorDescent
from lensnet.solvers.preconditioner import Preconditioner

_EDGE = 0.02


@dataclass(frozen=True)
class InverseSettings:
    smoothness: float = 0.1  # weight of the scenes' own spectrum as a Gaussian prior
    flatness: float = 2.0  # weight of total variation
    iterations: int = 14

    def __post_init__(self) -> None:
        require_range(self, 0, 1000, "smoothness", "flatness", "iterations")


@dataclass(frozen=True)
class _Lit:
    """The camera, for light that fades where the field shows no pictures."""

    operator: CameraOperator
    lit: Tensor

    def __call__(self, light: Tensor) -> Tensor:
        return self.operator(self.lit * light)

    def adjoint(self, measurement: Tensor) -> Tensor:
        return self.lit * self.operator.adjoint(measurement)


class CalibratedInverse(nn.Module):
    """`PosteriorDescent` under the noise and the scenes' statistics that calibration measured."""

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
        curvature = roughness(self.camera.field) / (2 * _EDGE)
        return self.settings.smoothness / self.camera.light_power + self.settings.flatness * curvature

    def solve(self, operator: CameraOperator, measurements: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """The light, and the cosine coefficients of the measurements that it leaves unexplained."""
        camera, settings = self.camera, self.settings
        beliefs = Beliefs(
            camera.noise, settings.smoothness / camera.light_power, camera.mean_light, settings.flatness, _EDGE
        )
        descent = PosteriorDescent(_Lit(operator, camera.lit), measurements, beliefs, self.preconditioner)
        for _ in range(iterations):
            descent.step()
        return camera.lit * descent.estimate, descent.misfit
