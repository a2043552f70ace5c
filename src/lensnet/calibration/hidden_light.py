"""Light that reached the camera but that a stored scene does not show."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.camera import Camera
from lensnet.optics.operators import Gain
from lensnet.optics.tone import KNOTS
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import Prior, PriorWeights

_STEPS = 2  # more would take up the camera's own errors too
_WEIGHTS = PriorWeights(spectrum=1.0, tv=0.0, sparsity=0.0, negative=1e-6)  # it may be less than the scene's, too


@torch.no_grad()
def hidden_light(camera: Camera, inverse: Deconvolver, pictures: Tensor, residuals: Tensor) -> Tensor:
    """The light, where N pictures are clipped or end, that best explains what is left of their measurements.

    `inverse` lends its noise, prior and preconditioner, and may be of an earlier fit than `camera`.
    """
    prior, beyond = inverse.prior, torch.ones(1, *camera.field)
    camera.visible(beyond).zero_()
    clipped = (pictures - KNOTS[-4]).relu() / (1 - KNOTS[-4])
    freedom = prior.support * F.max_pool2d(torch.maximum(clipped, beyond), 3, stride=1, padding=1)
    solver = ConjugateGradients(
        camera.operator() @ Gain(freedom),
        residuals,
        noise=inverse.camera.noise,
        prior=Prior(_WEIGHTS, torch.zeros(1, 1, 1), prior.power, prior.support),
        weights=_WEIGHTS,
        precondition=cast(Preconditioner, inverse.preconditioner),
    )
    for _ in range(_STEPS):
        solver.step()
    return freedom * solver.estimate
