"""What iterative solvers share. They step under their caller's control; stopping lives here."""

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from lensnet.optics.fourier import dot

_CHECK_EVERY = 5


class Solver(Protocol):
    @property
    def estimate(self) -> Tensor:
        """N x C x H x W. A later step does not change it."""

    def step(self) -> None: ...


def iterate(solver: Solver, most: int, tolerance: float = 1e-4) -> Iterator[tuple[int, Tensor]]:
    """Steps taken and the estimate, every few steps, until each image changes by less than `tolerance` a step.

    An image that has converged is held, so that its result does not depend on the rest of its batch.
    """
    estimate = solver.estimate
    converged = torch.zeros_like(estimate[:, :1, :1, :1], dtype=torch.bool)
    for count in range(1, most + 1):
        solver.step()
        if not tolerance:  # nothing then depends on the values, so the steps can be exported
            yield from [(count, solver.estimate)] * (count == most or count % _CHECK_EVERY == 0)
        elif count % _CHECK_EVERY == 0 or count == most:
            latest = torch.where(converged, estimate, solver.estimate) if converged.any() else solver.estimate
            change, estimate = latest - estimate, latest
            converged = dot(change, change) <= (_CHECK_EVERY * tolerance) ** 2 * dot(estimate, estimate)
            yield count, estimate
            if converged.all():
                return
