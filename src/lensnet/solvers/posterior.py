"""The most probable light under coloured noise, a Gaussian prior and total variation."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from lensnet.optics.fourier import from_cosine, to_cosine
from lensnet.solvers.calculus import differences, divergence, dot
from lensnet.solvers.iteration import LinearMap

NEGATIVE_PENALTY = 100.0


@dataclass(frozen=True)
class Beliefs:
    """Spectra are over cosine coefficients, in which both the noise and the scenes are close to independent."""

    noise: Tensor  # variance, on the sensor
    precision: Tensor  # inverse variance of light, on the field
    mean: Tensor | float
    flatness: float  # weight of total variation
    edge: float  # a step in light above which the penalty on it grows linearly


class PosteriorDescent:
    """Minimises `|A x - y|^2 / noise + precision |x - mean|^2 + flatness TV(x)`, with a penalty on negative light.

    The method is preconditioned nonlinear conjugate gradients. Each step's length minimises a quadratic bound, so a
    step costs one application of the camera and one of its adjoint.
    """

    def __init__(
        self,
        operator: LinearMap,
        measurements: Tensor,
        beliefs: Beliefs,
        precondition: Callable[[Tensor], Tensor],
        start: Tensor | None = None,
    ) -> None:
        self.operator, self.beliefs, self.precondition = operator, beliefs, precondition
        zero = measurements.new_zeros(*measurements.shape[:2], *beliefs.precision.shape[-2:])
        self.estimate = zero if start is None else start
        # Residuals, pulls and steps are kept as cosine coefficients.
        self.misfit = to_cosine(measurements if start is None else measurements - operator(start))
        self.offset = to_cosine(beliefs.mean - self.estimate)
        self.change, self.pull, self.progress = zero, zero, zero.new_ones(())

    def step(self) -> None:
        light, beliefs = self.estimate, self.beliefs
        down, across = differences(light)
        stiffness = beliefs.flatness * ((down**2 + across**2).mean(1, keepdim=True) + beliefs.edge**2).rsqrt()
        negative = NEGATIVE_PENALTY * (light < 0)
        pull = self.operator.adjoint(from_cosine(self.misfit / beliefs.noise))
        pull = to_cosine(pull + divergence(stiffness * down, stiffness * across) - negative * light)
        pull = pull + beliefs.precision * self.offset

        step = self.precondition(pull)
        progress = dot(pull, step)
        change = step + ((progress - dot(self.pull, step)) / self.progress).relu() * self.change
        self.change, self.pull, self.progress = change, pull, progress.clamp(min=1e-20)

        direction = from_cosine(change)
        response = to_cosine(self.operator(direction))
        down, across = differences(direction)
        curvature = dot(response, response / beliefs.noise) + dot(change, beliefs.precision * change)
        curvature = curvature + dot(negative, direction**2) + dot(stiffness, down**2 + across**2)
        length = dot(pull, change) / curvature.clamp(min=1e-20)
        self.estimate = light + length * direction
        self.misfit, self.offset = self.misfit - length * response, self.offset - length * change
