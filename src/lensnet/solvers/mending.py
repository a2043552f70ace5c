"""Makes a measurement like those that a camera was calibrated on, if it holds stray light or more noise.

A calibrated inverse, and still more a network, trusts each measurement as far as it could trust the pairs.
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from lensnet.optics.fourier import cosine_frequencies, from_cosine, smooth_spectrum, to_cosine
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.novelty import FINE, Novelty
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.stray_light import StrayLight

_LEAST_STRAY = 0.02  # of the light; less is the camera's own error
_FRAMES_BETWEEN = 25  # of a video, after one whose stray light was solved for
_UNEXPLAINED = 1.5  # times the limit of stray light
_OUTLIER = 8.0  # median residuals


@dataclass
class Mender:
    """For one capture, or for the frames of one video."""

    inverse: Deconvolver
    stray: Tensor | None = None
    wait: int = 0

    def __call__(self, measurement: Tensor, name: str) -> tuple[Tensor, dict[str, str]]:
        """Also each change that it made, with a sentence on it."""
        changes, novelty, self.wait = {}, cast(Novelty, self.inverse.novelty), max(self.wait - 1, 0)
        if (strangeness := float(novelty.stray(measurement))) > 1:
            error = self._find_stray_light(measurement)
            if self.stray is not None and (rest := float(novelty.stray(measurement - self.stray))) < strangeness:
                measurement, strangeness = measurement - self.stray - error, rest
                changes["rid of light from beyond the model's field"] = (
                    f"{name} holds light from the room, or from beyond the field that the model was made on. "
                    "That light was left out of the picture."
                )
        badly = strangeness > _UNEXPLAINED
        noisy = novelty.noise(self.inverse.camera, measurement).max() > 1
        quieter = self._less_noise(measurement) if noisy else None
        if badly:
            changes["badly explained by the model"] = (
                f"The model explains {name} badly, so its picture may be wrong. Check that the mask has not moved, "
                "that the capture is linear and unclipped, and that the scene is at the usual distance."
            )
        elif quieter is not None:
            changes["rid of more noise than the model knows"] = (
                f"{name} has hot pixels, noise or compression that the model's captures had not. They were suppressed, "
                "which may cost detail."
            )
        return measurement if quieter is None else quieter, changes

    def _find_stray_light(self, measurement: Tensor) -> Tensor | float:
        """Keeps it, unless a frame's was found lately. Returns the coarse error that the PSF has so far out."""
        if self.wait:
            return 0.0
        stray, unexplained = self.inverse.kept(StrayLight).find(measurement)
        self.stray = stray if stray.abs().mean() > _LEAST_STRAY * measurement.abs().mean() else None
        self.wait = _FRAMES_BETWEEN
        return from_cosine(unexplained * (1 - self._frequencies() / FINE).relu())

    def _less_noise(self, measurement: Tensor) -> Tensor | None:
        """What the solver leaves unexplained is cut down to its usual size. None if it is no larger."""
        camera, frequencies, first = self.inverse.camera, self._frequencies(), measurement
        for _ in range(3):
            residual = self._residual(measurement, camera.noise, cast(Preconditioner, self.inverse.preconditioner), 6)
            pixels = from_cosine(residual)
            if not (hot := pixels > _OUTLIER * pixels.abs().flatten(2).median(2).values[..., None, None]).any():
                break
            measurement = measurement - hot * pixels
        excess = (smooth_spectrum(residual[0].square()) - 1.3 * camera.growth(measurement)[0] * camera.noise).relu()
        # The solver takes coarse noise for light, so there it is taken to be white.
        edge = (frequencies - FINE).abs() < FINE / 3
        excess = torch.where(frequencies > FINE, excess, excess[:, edge].mean(1)[:, None, None])
        if (excess / camera.noise).mean((1, 2)).max() < 0.5:
            return None if measurement is first else measurement
        noise, preconditioner = camera.noise + excess, Preconditioner(len(excess), camera.field)
        preconditioner.fit(
            self.inverse.operator(), noise, self.inverse.prior.precision(), self.inverse.kept(_responses)
        )
        residual = self._residual(measurement, noise, preconditioner, 14)
        return from_cosine(to_cosine(measurement) - residual * (1 - (camera.noise / noise).sqrt()))

    def _residual(self, measurement: Tensor, noise: Tensor, preconditioner: Preconditioner, steps: int) -> Tensor:
        operator, prior = self.inverse.kept(Deconvolver.operator), self.inverse.prior
        solver = ConjugateGradients(
            operator,
            measurement,
            noise=noise,
            prior=prior,
            weights=prior.weights.of("natural"),
            precondition=preconditioner,
        )
        for _ in range(steps):
            solver.step()
        return solver.residual

    def _frequencies(self) -> Tensor:
        return cosine_frequencies(self.inverse.camera.sensor).to(self.inverse.camera.noise)


def _responses(inverse: Deconvolver) -> Tensor:
    return cast(Preconditioner, inverse.preconditioner).responses(inverse.grey_operator())
