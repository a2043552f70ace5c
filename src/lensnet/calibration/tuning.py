"""The two numbers of the inverse that only its results can settle."""

import math
import time
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from lensnet.metrics.fidelity import psnr
from lensnet.optics.camera import Camera
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import Prior

_MOST_PAIRS = 4
_OFFSET = 0.3  # of their mean: by how much the black of captures of unknown exposure may be off


@torch.no_grad()
def tune_inverse(camera: Camera, prior: Prior, measured: Tensor, pictures: Tensor, deadline: float) -> Deconvolver:
    """Choose, by the PSNR of held-out pairs, the weight of total variation and how much of the error is noise.

    Most of a capture's unexplained part is no noise: it is true light that the stored scene misstates, as where it is
    clipped. The inverse should follow that light, so `camera.noise` keeps the sensor's floor and a share of the rest.
    """
    error, floor, weights = camera.noise, camera.noise_floor(), prior.weights
    preconditioner = Preconditioner(camera.framing.channels, camera.field)
    inverse = Deconvolver(camera, prior, SolverSettings(), preconditioner)
    operator, responses = inverse.operator(), preconditioner.responses(inverse.grey_operator())

    def adopt(share_step: int, tv_step: int) -> Deconvolver:
        camera.noise = floor + (error - floor).relu() * min(0.04 * 4.0**share_step, 1)
        camera.noise[0, 0, 0] += (_OFFSET * camera.layout.level) ** 2 * error.numel()
        prior.weights = replace(weights, tv=weights.tv * 2.0**tv_step)
        preconditioner.fit(operator, camera.noise, prior.precision(), responses)
        return inverse

    @cache
    def score(*steps: int) -> float:
        adopt(*steps)
        *_, (_, light) = Deconvolver(camera, prior, SolverSettings(iterations=7), preconditioner).solve(
            measured[:_MOST_PAIRS]
        )
        return float(
            psnr(camera.visible(camera.to_picture(light)).clamp(0, 1), camera.visible(pictures[:_MOST_PAIRS])).mean()
        )

    best = (0, 0)
    for move in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        while time.monotonic() < deadline:
            step = (best[0] + move[0], best[1] + move[1])
            if not score(*step) > score(*best) + 0.1 or math.hypot(*step) > 4:
                break
            best = step
    return adopt(*best)
