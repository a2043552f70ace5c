"""A camera from its PSF and captures of unknown scenes: the PSF is changed until the scenes explain them best."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.budget import Budget, Progress, Reporter
from lensnet.calibration.loose_psf import LoosePsf
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import cosine_filter, size_of, to_cosine
from lensnet.optics.operators import Operator, polynomial_windows
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.noise import NoiseModel
from lensnet.solvers.prior import Prior, cycles_a_frame

# All of these were chosen on DiffuserCam captures, and checked on simulated cameras.
_STEPS, _BATCH, _LEARNING_RATE = 200, 4, 0.02
_REMAINING_ERROR = 0.5  # of what `auto` assumes of one PSF
_CAMERAS_SHADING = 0.4  # of the mean picture's, as an exponent: scenes are brighter in the middle too
_FEWEST_FOR_SHADING = 24  # captures; the mean of fewer is a picture of their own


@torch.no_grad()
def fit_blind(camera: Camera, measurements: Tensor, report: Reporter) -> tuple[Deconvolver, list[str]]:
    """`camera` is the one that `auto` makes of the PSF. Also returns notes."""
    fit, notes = _Fit(camera, measurements.mean(1, keepdim=True), report), []
    if (doubt := fit.doubt()) > 0.1:
        camera = fit.refitted(doubt, report).but(replace(camera.layout, psf_error=_REMAINING_ERROR))
    else:
        notes.append("The PSF already explains these captures, so it was kept as it is.")
    inverse = Deconvolver(camera, Prior.natural(camera.field, camera.sensor, camera.framing.channels), SolverSettings())
    if doubt > 0.1 and len(measurements) >= _FEWEST_FOR_SHADING:
        shading = _shading(camera.visible(fit.lights).mean((0, 1)), camera) ** (doubt * _CAMERAS_SHADING)
        camera.assumed_falloff = camera.to_field(shading[None, None])[0]
    return inverse.eval(), notes


class _Fit:
    """Of luminance alone. Each capture's light is kept, so that a few steps bring it up to date."""

    def __init__(self, camera: Camera, measurements: Tensor, report: Reporter) -> None:
        self.loose, self.measurements = LoosePsf(camera), measurements
        convolution = camera.but(psfs=camera.psfs.mean(1, keepdim=True)).convolution()
        self.noise, self.prior = NoiseModel(convolution, 1), Prior.natural(camera.field, camera.sensor, 1)
        lights, surprises = [], []
        for done, measurement in enumerate(measurements.split(1)):
            report(Progress("Solving", done / len(measurements)))
            solver = self._solve(convolution, measurement, None, 10)
            lights.append(solver.estimate)
            surprises.append(self._surprise(solver, measurement))
        self.lights, self.surprises = torch.cat(lights), torch.tensor(surprises)

    def doubt(self) -> float:
        """From 0, where the PSF explains the captures, to 1. Refitting an ideal camera would only learn its scenes.

        Held-out captures cannot tell: their misfit falls from that too.
        """
        misfit, relative = self.surprises.median(0).values
        return float(((misfit - 0.4) / 0.5).clamp(0, 1) * (relative - 1).clamp(0, 1))

    def refitted(self, doubt: float, report: Reporter) -> Camera:
        optimizer, count = torch.optim.Adam([self.loose.changes], betas=(0.8, 0.99)), len(self.measurements)
        steps = min(_STEPS, 8 * count // _BATCH)  # more passes over a few captures would learn those
        order = torch.cat([torch.randperm(count) for _ in range(math.ceil(steps * _BATCH / count))]).split(_BATCH)
        for step, done in enumerate(Budget(steps).fractions()):
            report(Progress("Calibrating", done))
            measurements = self.measurements[order[step]]
            with torch.enable_grad():
                convolution = self.loose.changed(grey=True).convolution()
                solver = self._solve(convolution, measurements, self.lights[order[step]], 5)
                errors = to_cosine(measurements - convolution(solver.estimate)).square() / solver.noise
                optimizer.zero_grad()
                errors.mean((1, 2, 3)).log().mean().backward()
            self.lights[order[step]] = solver.estimate
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * doubt * min((step + 1) / 5, 1, 2 * (1 - done))
            optimizer.step()
        return self.loose.changed(grey=False)

    @torch.no_grad()
    def _solve(self, operator: Operator, measurements: Tensor, start: Tensor | None, steps: int) -> ConjugateGradients:
        solver = self.noise.solver(operator, self.prior, self.prior.weights.of("natural"), 1.0, measurements, start)
        for _ in range(steps):
            solver.step()
        return solver

    def _surprise(self, solver: ConjugateGradients, measurement: Tensor) -> tuple[float, float]:
        """The misfit over what `auto` expects, and the same for a scene of the contrast that this capture shows."""
        floor, expected = self.noise.read(measurement)[0], self.noise.sensor_error
        cycles = cycles_a_frame(size_of(measurement), size_of(measurement))
        band = (expected > floor) & (cycles > 4)  # where the PSF's error should outweigh the sensor's noise
        misfit = float((solver.residual**2 / (floor + expected))[band].mean()) if band.any() else 0.0
        contrast = (to_cosine(measurement) ** 2 / self.noise.signal)[..., (cycles > 4) & (cycles < 25)]
        return misfit, misfit / float(contrast.mean())


def _shading(mean: Tensor, camera: Camera) -> Tensor:
    """A smooth fit to the lit part of the H x W mean picture, with its peak at 1."""
    mean = cosine_filter(mean[None], torch.exp(-((cycles_a_frame(camera.sensor, camera.sensor) / 20) ** 2)))[0]
    lit, terms = mean > 0.45 * mean.square().sum() / mean.sum(), polynomial_windows(camera.sensor, 6)
    fitted = torch.tensordot(torch.linalg.pinv(terms[:, lit].T) @ mean[lit].log(), terms, 1)
    return (fitted - fitted[lit].max()).exp().clamp(0.2, 1)
