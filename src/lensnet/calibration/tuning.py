"""The two numbers of the inverse that only its results can settle."""

import math
import time
from functools import cache

import torch
from torch import Tensor

from lensnet.metrics.fidelity import psnr
from lensnet.optics.camera import Camera
from lensnet.solvers.calibrated import CalibratedInverse, InverseSettings

_MOST_PAIRS = 4


@torch.no_grad()
def tune_inverse(camera: Camera, measured: Tensor, pictures: Tensor, deadline: float) -> CalibratedInverse:
    """Choose, by the PSNR of held-out pairs, the weight of total variation and how much of the error is noise.

    Most of a capture's unexplained part is no noise: it is true light that the stored scene misstates, as where it is
    clipped. The inverse should follow that light, so `camera.noise` keeps the sensor's floor and a share of the rest.
    """
    error, operator = camera.noise, camera.operator()
    floor = camera.noise_floor()

    inverse = CalibratedInverse(camera, InverseSettings())
    responses = inverse.preconditioner.responses(camera)

    def adopt(share_step: int, flatness_step: int) -> CalibratedInverse:
        camera.noise = floor + (error - floor).relu() * min(0.04 * 4.0**share_step, 1)
        inverse.settings = InverseSettings(flatness=InverseSettings.flatness * 2.0**flatness_step)
        inverse.preconditioner.fit(camera, inverse.prior_precision(), responses)
        return inverse

    @cache
    def score(*steps: int) -> float:
        light, _ = adopt(*steps).solve(operator, measured[:_MOST_PAIRS], iterations=7)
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
