"""Light that reaches the sensor from beyond the field of a calibrated camera."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import (
    cosine_blur,
    from_cosine,
    size_of,
    smooth_spectrum,
    to_cosine,
)
from lensnet.optics.framing import padded
from lensnet.optics.surround import Surround
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.noise import error_share
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import Prior

# These were chosen on DiffuserCam captures with simulated objects beside the screen.
_ROUNDS = (15, 3.0), (12, 2.0), (25, 2.0)  # to find the light, outline it and measure it: steps, and a factor on noise
_FAINTEST = 0.08, 0.15  # of white, and of the brightest: fainter light outside is the camera's own error
_PEDESTAL = 0.05  # of the mean: light that falls evenly on the sensor
_PSF_ERROR = 0.5  # out there, against that of one measured PSF


class StrayLight:
    def __init__(self, inverse: Deconvolver) -> None:
        camera, prior, channels = inverse.camera, inverse.prior, inverse.framing.channels
        self.operator = Surround.of(camera, inverse.operator(), prior.support)
        box, size = self.operator.box, self.operator.sizes[0]
        power = F.interpolate(prior.power.log()[None], size, mode="bilinear")[0].exp()
        mean = padded(prior.mean.expand(channels, *camera.field), box, size)
        self.prior, self.noise = Prior(prior.weights, mean, power, power.new_ones(1, 1, 1)), camera.noise
        grey = replace(self.operator, inner=inverse.grey_operator())
        self.responses = Preconditioner(channels, size).to(power).responses(grey)

    def find(self, measurement: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of one measurement: the light of objects outside, even light, and cosine coefficients that nothing explains.

        Left free, the surround would take up some of the field's own light. So it is solved again where it is lit.
        """
        operator, light, pedestal = self.operator, None, torch.zeros_like(self.noise)
        pedestal[:, :2, :2] = measurement.new_tensor([[1, 0.05], [0.05, 0]])
        pedestal *= (_PEDESTAL * measurement.mean()) ** 2 * measurement[0].numel()
        preconditioner = Preconditioner(len(self.noise), operator.sizes[0]).to(measurement)
        weights = self.prior.weights.of("natural")
        for steps, factor in _ROUNDS:
            noise = factor * self.noise + pedestal
            if light is not None:
                operator = replace(operator, outside=operator.outside * _lit(operator.outside * light))
                signal = smooth_spectrum(to_cosine(operator.outer(operator.outside * light))[0].square())
                noise = noise + _PSF_ERROR * signal * error_share(size_of(noise), size_of(noise)).to(noise)
            preconditioner.fit(operator, noise, self.prior.precision(), self.responses)
            solver = ConjugateGradients(
                operator,
                measurement,
                light,
                noise=noise,
                prior=self.prior,
                weights=weights,
                precondition=preconditioner,
            )
            for _ in range(steps):
                solver.step()
            light = solver.estimate
        room = solver.residual * pedestal / noise
        return operator.outer(operator.outside * solver.estimate), from_cosine(room), solver.residual - room


def _lit(light: Tensor) -> Tensor:
    glow = cosine_blur(light.mean(1), 2.05)
    return F.max_pool2d((glow > max(_FAINTEST[0], _FAINTEST[1] * float(glow.max()))).float(), 3, 1, 1)
