"""First-order solvers of `|A x - y|^2 / 2` under a proximal prior, by default that light is not negative."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lensnet.optics.fourier import dot
from lensnet.optics.operators import Operator

Proximal = Callable[[Tensor, float], Tensor]  # of a point and a step length; it may overwrite the point


def non_negative(point: Tensor, step: float) -> Tensor:
    return point.relu_()


def safe_step(operator: Operator, measurements: Tensor) -> float:
    """Just under 1 / L, by power iteration. Light is positive, so the leading vector is close to a constant."""
    vector = operator.adjoint(torch.ones_like(measurements[:1]))
    for _ in range(4):
        vector = operator.adjoint(operator(vector / vector.norm(dim=(2, 3), keepdim=True).clamp(min=1e-20)))
    return 0.95 / float(vector.norm(dim=(2, 3)).max())


class GradientDescent:
    """`x <- prox(x - step A'(A x - y))`. `penalty` is the prior's value for each image, which `Apgd` needs."""

    def __init__(
        self,
        operator: Operator,
        measurements: Tensor,
        start: Tensor | None = None,
        *,
        step: float | None = None,
        proximal: Proximal = non_negative,
        penalty: Callable[[Tensor], Tensor | float] = lambda point: 0.0,
    ) -> None:
        self.operator, self.measurements, self.proximal, self.penalty = operator, measurements, proximal, penalty
        self.step_length = step or safe_step(operator, measurements)
        self.estimate = torch.zeros_like(operator.adjoint(measurements)) if start is None else start
        self.previous, self.weight = self.estimate, 1.0

    def step(self) -> None:
        self.previous, self.estimate = self.estimate, self.descend(self.estimate.lerp(self.previous, -self.momentum()))

    def momentum(self) -> float:
        return 0.0

    def residual(self, point: Tensor) -> Tensor:
        return self.operator(point) - self.measurements

    def descend(self, point: Tensor, residual: Tensor | None = None) -> Tensor:
        gradient = self.operator.adjoint(self.residual(point) if residual is None else residual)
        return self.proximal(torch.add(point, gradient, alpha=-self.step_length), self.step_length)


class Nesterov(GradientDescent):
    """The gradient is taken ahead of the estimate, at a constant momentum."""

    def momentum(self) -> float:
        return 0.9


class Fista(GradientDescent):
    """Beck and Teboulle 2009: the momentum grows as `(t - 1) / t'`, with `t' = (1 + sqrt(1 + 4 t^2)) / 2`."""

    def momentum(self) -> float:
        last, self.weight = self.weight, (1 + math.sqrt(1 + 4 * self.weight**2)) / 2
        return (last - 1) / self.weight


class Apgd(Fista):
    """Li and Lin 2015, algorithm 2: FISTA whose trial point must lower the objective below a running reference."""

    MEMORY, DECREASE = 0.8, 1e-5  # their eta and delta

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.trial = self.estimate
        residual, self.reference = self._assess(self.estimate)
        self.residuals = residual, residual, residual  # of the estimate, the trial and the previous estimate
        self.total_weight = 1.0

    def step(self) -> None:
        last_weight, momentum = self.weight, self.momentum()

        def extrapolate(estimate: Tensor, trial: Tensor, previous: Tensor) -> Tensor:
            return estimate.lerp(trial, last_weight / self.weight).add_(estimate - previous, alpha=momentum)

        point = extrapolate(self.estimate, self.trial, self.previous)
        self.trial = self.descend(point, extrapolate(*self.residuals))  # the residual is affine in the point
        trial_residual, value = self._assess(self.trial)
        best, residual, move = self.trial, trial_residual, self.trial - point
        doubtful = value > self.reference - self.DECREASE / self.step_length * dot(move, move)
        if doubtful.any():
            plain = self.descend(self.estimate, self.residuals[0])
            plain_residual, plain_value = self._assess(plain)
            better = doubtful & (plain_value < value)
            best, residual = torch.where(better, plain, best), torch.where(better, plain_residual, residual)
            value = torch.where(better, plain_value, value)
        self.previous, self.estimate = self.estimate, best
        self.residuals = residual, trial_residual, self.residuals[0]
        kept = self.MEMORY * self.total_weight
        self.reference, self.total_weight = (kept * self.reference + value) / (kept + 1), kept + 1

    def _assess(self, point: Tensor) -> tuple[Tensor, Tensor]:
        residual = self.residual(point)
        return residual, dot(residual, residual) / 2 + self.penalty(point)
