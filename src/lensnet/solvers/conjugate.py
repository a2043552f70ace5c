"""The MAP estimate under coloured Gaussian noise, by preconditioned nonlinear conjugate gradients."""

from collections.abc import Callable

from torch import Tensor

from lensnet.optics.fourier import dot, from_cosine, to_cosine
from lensnet.optics.operators import Operator
from lensnet.solvers.prior import Prior, PriorWeights
from lensnet.solvers.total_variation import differences, divergence


class ConjugateGradients:
    """Minimises `|A x - y|^2 / 2 noise + spectrum |x - mean|^2 / 2 power + tv TV(x) + sparsity |x|_1`, with a
    quadratic penalty on negative light. Directions are Polak and Ribiere's.

    `noise` and `power` are variances of cosine coefficients, which are close to independent. Each step's length
    minimises the quadratic bound of iteratively reweighted least squares (IRLS), so a step costs one application of the
    operator and one of its adjoint.
    """

    def __init__(
        self,
        operator: Operator,
        measurements: Tensor,
        start: Tensor | None = None,
        *,
        noise: Tensor | None,
        prior: Prior,
        weights: PriorWeights,
        precondition: Callable[[Tensor], Tensor],
        local_tv: Tensor | float = 1.0,
    ) -> None:
        """With no `noise`, these are the normal equations: `operator` is `A' A / noise`, and y is `A' y / noise`."""
        self.operator, self.noise, self.weights, self.precondition = operator, noise, weights, precondition
        self.precision, self.tv = weights.spectrum / prior.power, weights.tv * local_tv
        zero = measurements.new_zeros(measurements.shape[0], *prior.power.shape)
        self.estimate = zero if start is None else start
        # Gradients, directions and a residual on the sensor are kept as cosine coefficients.
        residual = measurements if start is None else measurements - operator(start)
        self.residual = residual if noise is None else to_cosine(residual)
        self.offset = to_cosine(prior.mean - self.estimate)
        self.direction, self.descent, self.progress = zero, zero, zero.new_ones(())

    def step(self) -> None:
        light, weights, noise = self.estimate, self.weights, self.noise
        down, across = differences(light)
        inverse_steps = ((down**2 + across**2).mean(1, keepdim=True) + weights.edge**2).rsqrt()
        edge_weights = self.tv * inverse_steps
        if weights.concavity:
            edge_weights = edge_weights / (1 + weights.concavity / inverse_steps)
        pixel_weights = weights.negative * (light < 0)
        if weights.sparsity:
            pixel_weights = pixel_weights + weights.sparsity * (light > 0) / light.clamp(min=weights.edge)
        # The negative gradient.
        descent = self.residual if noise is None else self.operator.adjoint(from_cosine(self.residual / noise))
        descent = descent + divergence(edge_weights * down, edge_weights * across) - pixel_weights * light
        descent = to_cosine(descent)
        descent = descent + self.precision * self.offset

        step = self.precondition(descent)
        progress = dot(descent, step)
        direction = step + ((progress - dot(self.descent, step)) / self.progress).relu() * self.direction
        self.direction, self.descent, self.progress = direction, descent, progress.clamp(min=1e-20)

        change = from_cosine(direction)
        response = self.operator(change) if noise is None else to_cosine(self.operator(change))
        down, across = differences(change)
        curvature = dot(response, change if noise is None else response / noise) + dot(
            direction, self.precision * direction
        )
        curvature = curvature + dot(pixel_weights, change**2) + dot(edge_weights, down**2 + across**2)
        length = dot(descent, direction) / curvature.clamp(min=1e-20)
        self.estimate = light + length * change
        self.residual, self.offset = self.residual - length * response, self.offset - length * direction
