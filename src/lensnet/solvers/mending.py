"""Makes a measurement like those that a camera was calibrated on, in focus, stray light and noise.

A calibrated inverse, and still more a network, trusts each measurement as far as it could trust the pairs.
"""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from lensnet.optics.display import find_exposure
from lensnet.optics.fourier import cosine_frequencies, from_cosine, smooth_spectrum
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.novelty import FINE, Novelty
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.refocus import Refocus
from lensnet.solvers.stray_light import StrayLight

# Of the light, where the meters are well past their limit and where they are near it: less is the camera's own error.
_LEAST_STRAY, _WELL_PAST = (0.02, 0.12), 1.5
_CLEARLY = 1.5  # the factor by which the meters fall when even light is truly there and is taken out
_FRAMES_BETWEEN = 25  # of a video, after one whose distance or stray light was solved for
_UNEXPLAINED = 2.0  # times the limit of stray light
_OUTLIER = 8.0  # median residuals


@dataclass
class Mender:
    """For one capture, or for the frames of one video."""

    inverse: Deconvolver
    stray: Tensor | None = None
    error: Tensor | float = 0.0  # coarse, as the PSF is less well known so far out
    wait: int = 0
    scale: float = 1.0  # of the PSF, at the scene's distance
    frames: int = 0

    def __call__(self, measurement: Tensor, name: str) -> tuple[Tensor, dict[str, str]]:
        """Also each change that it made, with a sentence on it."""
        if self.frames % _FRAMES_BETWEEN == 0:
            self.scale = self.inverse.kept(Refocus).find_scale(measurement)
        self.frames += 1
        if self.scale == 1:
            return self._cleaned(measurement, name)
        measurement, changes = self._cleaned(self.inverse.kept(Refocus).undone(measurement, self.scale), name)
        sentence = (
            f"{name} shows a scene {'nearer' if self.scale > 1 else 'further'} than the model's, and was refocused."
        )
        return measurement, {"refocused to another distance": sentence} | changes

    def _cleaned(self, measurement: Tensor, name: str) -> tuple[Tensor, dict[str, str]]:
        camera, novelty, self.wait = self.inverse.camera, cast(Novelty, self.inverse.novelty), max(self.wait - 1, 0)
        has_stray_light = bool(novelty.stray(measurement) > 1)
        if not has_stray_light and novelty.noise(camera, measurement).max() <= 1:
            return measurement, {}
        # The field's light beyond white is solved as if it were exposed down, and its noise with it.
        exposure: Tensor | float = 1.0
        if not (self.inverse.exposes or has_stray_light):
            exposure = find_exposure(camera, self._solved(measurement, 6).estimate * self.inverse.prior.support)
        mended, changes = self._mended(measurement / exposure, novelty, name)
        return mended * exposure, changes

    def _mended(self, measurement: Tensor, novelty: Novelty, name: str) -> tuple[Tensor, dict[str, str]]:
        changes = {}
        given, noisy, scatter = measurement, bool(novelty.noise(self.inverse.camera, measurement).max() > 1), 1.0
        if noisy:  # noise scatters the meters of stray light too
            measurement, residual = self._less_hot_pixels(measurement)
            finest = (residual[0, 0].square() / self.inverse.camera.noise[0])[self._frequencies() > 0.3]
            scatter = max(float(finest.mean().sqrt()), 1)
        has_hot_pixels = measurement is not given
        if (strangeness := float(novelty.stray(measurement)) / scatter) > 1:
            if not self.wait:
                self._find_stray_light(measurement, _LEAST_STRAY[strangeness < _WELL_PAST])
            if (
                self.stray is not None
                and (rest := float(novelty.stray(measurement - self.stray)) / scatter) < strangeness
            ):
                measurement, strangeness = measurement - self.stray - self.error, rest
                changes["rid of light from beyond the model's field"] = (
                    f"{name} holds light from the room, or from beyond the field that the model was made on. "
                    "That light was left out of the picture."
                )
        quieter = self._less_noise(measurement) if noisy else None
        if strangeness > _UNEXPLAINED:
            changes["badly explained by the model"] = (
                f"{name} is badly explained by the model, so its picture may be wrong. Check that the mask has not "
                "moved, that the capture is linear and unclipped, and that the scene is at the usual distance."
            )
        elif has_hot_pixels or quieter is not None:
            changes["rid of more noise than the model knows"] = (
                f"{name} has hot pixels, noise or compression that the model's captures had not. They were suppressed, "
                "which may cost detail."
            )
        return measurement if quieter is None else quieter, changes

    def _find_stray_light(self, measurement: Tensor, least: float) -> None:
        stray, even, unexplained = self.inverse.kept(StrayLight).find(measurement)
        meter = cast(Novelty, self.inverse.novelty).stray
        # Some even light is found in any capture, and the model knows that much.
        if meter(measurement - stray) > max(1, _CLEARLY * float(meter(measurement - stray - even))):
            stray = stray + even
        self.stray = stray if stray.abs().mean() > least * measurement.abs().mean() else None
        self.wait, self.error = _FRAMES_BETWEEN, from_cosine(unexplained * (1 - self._frequencies() / FINE).relu())

    def _less_hot_pixels(self, measurement: Tensor) -> tuple[Tensor, Tensor]:
        """Also the last residual. The solver takes up a part of each pixel's excess, so it takes a few rounds."""
        for _ in range(4):
            pixels = from_cosine(residual := self._solved(measurement, 6).residual)
            if not (hot := pixels > _OUTLIER * pixels.abs().flatten(2).median(2).values[..., None, None]).any():
                break
            measurement = measurement - hot * pixels
        return measurement, residual

    def _less_noise(self, measurement: Tensor) -> Tensor | None:
        """What the solver leaves unexplained is cut down to its usual size. None if it is no larger."""
        camera, frequencies, residual = self.inverse.camera, self._frequencies(), self._solved(measurement, 6).residual
        excess = (smooth_spectrum(residual[0].square()) - 1.3 * camera.growth(measurement)[0] * camera.noise).relu()
        # The solver takes coarse noise for light, so there it is taken to be white.
        edge = (frequencies - FINE).abs() < FINE / 3
        excess = torch.where(frequencies > FINE, excess, excess[:, edge].mean(1)[:, None, None])
        if (excess / camera.noise).mean((1, 2)).max() < 0.5:
            return None
        noise = camera.noise + excess
        residual = self._solved(measurement, 14, noise).residual
        return measurement - from_cosine(residual * (1 - (camera.noise / noise).sqrt()))

    def _solved(self, measurement: Tensor, steps: int, noise: Tensor | None = None) -> ConjugateGradients:
        """Under the camera's own noise, unless another is given."""
        inverse, operator = self.inverse, self.inverse.kept(Deconvolver.operator)
        if noise is None:
            return inverse.first_steps(operator, measurement, steps)
        precondition = Preconditioner(len(noise), inverse.camera.field).to(noise)
        precondition.fit(operator, noise, inverse.prior.precision(), inverse.kept(_responses))
        return inverse.first_steps(operator, measurement, steps, (noise, precondition))

    def _frequencies(self) -> Tensor:
        return cosine_frequencies(self.inverse.camera.sensor).to(self.inverse.camera.noise)


def _responses(inverse: Deconvolver) -> Tensor:
    return cast(Preconditioner, inverse.preconditioner).responses(inverse.grey_operator())
