"""The whole fit: a camera that grows for as long as held-out pairs gain from it."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from lensnet.budget import Budget, Progress, Reporter, share_of_time, silent
from lensnet.calibration.first_fit import first_camera
from lensnet.calibration.hidden_light import hidden_light
from lensnet.calibration.misfit import Misfit, relative_errors
from lensnet.calibration.placed_psf import placed_psf
from lensnet.calibration.refinement import CameraParameters, descend, pixel_gains
from lensnet.calibration.sample import Sample
from lensnet.calibration.screen import SCREEN_GAMMA, ambient_meter
from lensnet.calibration.statistics import fit_output_correction, measure_noise, measure_scenes
from lensnet.calibration.survey import Survey
from lensnet.calibration.tuning import tune_inverse
from lensnet.optics.camera import Camera, aligned
from lensnet.optics.resampling import bin_pixels, resize, shrink
from lensnet.optics.tone import KNOTS
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.novelty import Novelty
from lensnet.solvers.prior import Prior

_CHUNK = 8
# The median departure of the pairs' gains. Real pairs at one exposure have 0.05, and 0.065 on a very coarse sensor.
_SUSPECT, _STEADY = 0.06, 0.08
_ROUGH = 0.2  # the relative error that one PSF leaves of the DiffuserCam's captures
_TOO_ROUGH, _FEWEST_FOR_ROUGH = 0.6, 3  # of that, and pairs: a fit to fewer makes such a camera worse than its PSF
_STRAIGHT = 0.9  # the power of a sensor's curve; the DiffuserCam's is 0.95
_SRGB_GAIN = 0.2  # in held-out misfit
_CLEAR_GAIN = 0.05  # in held-out misfit; at one exposure it is under half of this


@dataclass(frozen=True)
class _Stage:
    terms: int
    steps: int
    least_gain: float  # in held-out misfit: cheap stages get the benefit of the doubt, the dear one must earn its place
    pace: float = 1.0


_STAGES = (_Stage(1, 80, -0.02), _Stage(3, 120, -0.01), _Stage(6, 120, 0.007))
_FEW_STAGES = (_Stage(1, 40, 0), _Stage(3, 80, 0))
_ROUND_STEPS, _ROUND_PACE = 120, 0.35


def fit_camera(survey: Survey, deadline: float = math.inf, report: Reporter = silent, rounds: int = 0) -> Deconvolver:
    """Each of `rounds` fits the camera further, to the light that was really shown."""
    report(Progress("Calibrating", 0))
    if not survey.sample.held_out:
        return _fit_to_few(survey.sample, deadline)
    sample = survey.sample
    fit = _first_stage(sample, deadline, srgb=False)
    # A gamma bends a linear fit's sensor curve, or passes for an exposure that varies.
    suspect = fit.exposure_varies or fit.gain_scatter() > _SUSPECT or fit.camera.sensor_power < _STRAIGHT
    if (suspect or sample.screen.gamma != 1) and sample.captures.max() <= 1:
        alike = replace(sample, screen=replace(sample.screen, gamma=SCREEN_GAMMA))  # scenes that are encoded too
        encoded = _first_stage(alike, deadline, srgb=True)
        if fit.free_misfit(fit) - fit.free_misfit(encoded) > _SRGB_GAIN:
            fit = encoded
            survey.findings.append("The captures are gamma-encoded, as a webcam's are. The model allows for it.")
    if fit.exposure_varies:
        survey.findings.append(
            "The captures' exposure varies, so each pair was given its own gain and offset. "
            "The model takes captures at any level, and exposes each picture for its highlights."
        )
    for done, stage in enumerate(_STAGES[1:], 1):
        report(Progress("Calibrating", done / (len(_STAGES) + 1 + rounds)))
        if not fit.grow(stage, share_of_time(deadline, 1 / (len(_STAGES) - done))):
            break
    for done in fit.polish(rounds, deadline):
        report(Progress("Calibrating", (len(_STAGES) + done) / (len(_STAGES) + 1 + rounds)))
    return fit.finished(deadline)


def _first_stage(sample: Sample, deadline: float, srgb: bool) -> "_Fit":
    """With a gain and an offset for each pair, if that is known or seen to be needed."""
    fit = _Fit(sample, exposure_varies=False, srgb=srgb)
    fit.grow(_STAGES[0], share_of_time(deadline, 1 / len(_STAGES)))
    if not (automatic := sample.screen.automatic_exposure) and fit.gain_scatter() <= _STEADY:
        return fit
    free = _Fit(fit.levelled_sample(), exposure_varies=True, srgb=srgb)
    free.grow(_STAGES[0], share_of_time(deadline, 1 / len(_STAGES)))
    return free if automatic or fit.score(fit.parameters) - fit.free_misfit(free) > _CLEAR_GAIN else fit


def _fit_to_few(sample: Sample, deadline: float) -> Deconvolver:
    """No pair is left to measure the error on, so it is taken to be that of one PSF, and scenes to be any."""
    fit = _Fit(sample, exposure_varies=sample.screen.automatic_exposure)
    first, pairs = copy.deepcopy(fit.camera), len(sample.captures)
    for done, stage in enumerate(_FEW_STAGES):
        fit.grow(stage, share_of_time(deadline, 1 / (len(_FEW_STAGES) - done)))
    camera = fit.finished_camera()
    prior = Prior.natural(camera.field, camera.sensor, camera.framing.channels)
    if pairs < _FEWEST_FOR_ROUGH and fit.roughness > _TOO_ROUGH:
        return Deconvolver(placed_psf(first, camera, pairs), prior, SolverSettings())
    camera.noise_growth = torch.tensor([1.0, 0.0])
    camera.layout = replace(camera.layout, psf_error=max(fit.roughness, 0.2) ** 2)
    inverse = Deconvolver(camera, prior, SolverSettings())
    inverse.settle_noise(camera.preprocess(camera.framing.to_capture(sample.captures))[0])
    return inverse


class _Fit:
    def __init__(self, sample: Sample, exposure_varies: bool, srgb: bool = False) -> None:
        self.sample, self.exposure_varies, self.camera = sample, exposure_varies, first_camera(sample, srgb)
        self.scenes = resize(sample.scenes, self.camera.grid).clamp(0, 1)
        self.captures = bin_pixels(sample.captures, self.camera.layout.binning)
        self.parameters = CameraParameters(self.camera, sample.fitted.stop, not exposure_varies, sample.screen.gamma)
        self.stages = 0

    def grow(self, stage: _Stage, deadline: float) -> bool:
        """Whether the held-out pairs gained from this stage. If not, it is dropped."""
        camera, fitted = self.camera, self.sample.fitted
        some = slice(min(32, fitted.stop))
        residuals, captures = self._residuals(self.parameters, some), self.captures[some]
        # A camera that errs little would only be shaken by whole steps.
        self.roughness = min(float(relative_errors(captures + residuals, captures)[:, 2:5].median()) / _ROUGH, 1)
        self.misfit = Misfit(residuals, self.roughness)
        if not self.stages:
            self.parameters = min(self.parameters, self.parameters.with_vignetting(), key=self.score)
            self.parameters = self._with_pixel_gains()
        candidate = copy.deepcopy(self.parameters)
        candidate.terms, candidate.dispersive = stage.terms, self.stages > 0 and camera.framing.channels > 1

        def loss(batch: Tensor) -> Tensor:
            light = candidate.shown_light(camera, self.scenes[batch], batch)
            residuals = self._compare(camera.record(camera.operator()(light)), self.captures[batch])
            return self.misfit(residuals).mean() + candidate.penalty(batch)

        schedule = Budget(stage.steps, deadline).fractions()
        descend(candidate, camera, loss, fitted.stop, schedule, stage.pace * self.roughness)
        gained = self.score(candidate) < self.score(self.parameters) - stage.least_gain
        self.parameters, self.stages = candidate if gained else self.parameters, self.stages + 1
        if self.exposure_varies:
            self.captures = aligned(self.captures, self._predict(self.parameters, slice(None)))
        return gained

    def polish(self, rounds: int, deadline: float) -> Iterator[int]:
        """By turns, take the light that the scenes hide out of the captures, and fit on. Yields each round's number."""
        captures, stage = self.captures, _Stage(self.parameters.terms, _ROUND_STEPS, 0, _ROUND_PACE)
        inverse = cache(lambda: self._inverse(-math.inf))
        for done in range(rounds):
            if time.monotonic() > deadline:
                break
            yield done
            self.captures = self._less_hidden_light(captures, inverse())
            self.parameters.changes["highlights"].data.zero_()  # they were a rough guess at the same light
            if not self.grow(stage, share_of_time(deadline, 1 / (rounds - done))):
                break
        self.captures = captures

    @torch.no_grad()
    def _less_hidden_light(self, captures: Tensor, inverse: Deconvolver) -> Tensor:
        self.parameters.write(camera := self.camera)
        operator, chunks = camera.operator(), []
        for scenes, measured in zip(self.scenes.split(_CHUNK), self._linear(captures).split(_CHUNK), strict=True):
            pictures = camera.to_field(scenes)
            light = hidden_light(camera, inverse, pictures, measured - operator(camera.to_light(pictures)))
            chunks.append(camera.record(measured - operator(light)))
        return torch.cat(chunks)

    def gain_scatter(self) -> float:
        """Among the half of the pairs whose scenes are least clipped, as the others misstate their light."""
        predicted, captures = self._predict(self.parameters, slice(48)), self.captures[:48]
        gains = (aligned(predicted, captures).std((1, 2, 3)) / predicted.std((1, 2, 3))).log()
        clipped = (self.scenes[:48] > KNOTS[-2]).sum((1, 2, 3))
        gains = gains[clipped <= clipped.median()]
        return float((gains - gains.quantile(0.5)).abs().quantile(0.5))

    def free_misfit(self, other: "_Fit") -> float:
        """This fit's measure of another's held-out misfit, under a gain and an offset for each pair."""
        captures = self.captures[self.sample.unseen]
        predicted = shrink(other._predict(other.parameters, self.sample.unseen), self.camera.sensor)
        return float(self.misfit(aligned(predicted, captures) - captures).mean())

    def levelled_sample(self) -> Sample:
        """With each capture at the level that its scene predicts."""
        predicted, captures = self._predict(self.parameters, slice(None)), self.sample.captures
        return replace(self.sample, captures=aligned(captures, resize(predicted, self.camera.framing.sensor)))

    @torch.no_grad()
    def finished_camera(self) -> Camera:
        self._with_pixel_gains().write(self.camera)
        camera = self.camera.but(**{name: tensor.clone() for name, tensor in self.camera.state_dict().items()})
        camera.psfs = camera.psfs.expand(-1, camera.framing.channels, -1, -1).contiguous()
        if self.exposure_varies:
            light = camera.with_ambient(self._linear(self.captures[-48:]))
            camera.layout = replace(camera.layout, level=float(light.mean((1, 2, 3)).median()))
        return camera

    @torch.no_grad()
    def finished(self, deadline: float) -> Deconvolver:
        inverse, screen = self._inverse(deadline), self.sample.screen
        camera = inverse.camera
        some = slice(-48 if screen.frames is not None else -1, None)  # only averaged captures need them
        predicted = self._linear(torch.cat([camera.predict(chunk) for chunk in self.scenes[some].split(_CHUNK)]))
        inverse.novelty = Novelty(camera.framing.channels, camera.sensor)
        inverse.novelty.fit(camera, inverse.prior, screen.in_single_frames(self._linear(self.captures), predicted))
        return inverse

    @torch.no_grad()
    def _inverse(self, deadline: float) -> Deconvolver:
        camera, sample = self.finished_camera(), self.sample
        predicted = torch.cat([camera.predict(chunk) for chunk in self.scenes[-48:].split(_CHUNK)])
        natural = sample.screen.natural(sample.scenes[sample.fitted])[:64]
        shrunk, predicted = resize(natural, camera.grid).clamp(0, 1), self._linear(predicted)
        measured = sample.screen.in_single_frames(self._linear(self.captures[-48:]), predicted)
        prior, unseen = measure_scenes(camera, shrunk), sample.unseen
        measure_noise(camera, predicted, measured, unseen)
        fit_output_correction(camera, shrunk, natural)
        if self.exposure_varies and camera.ambient.numel():
            camera.ambient_meter = ambient_meter(camera, prior)
        pictures, trials = camera.to_field(self.scenes[unseen]), measured[unseen]
        if sample.screen.patterns is not None:  # natural scenes under the real errors
            pictures, errors = camera.to_field(shrunk[:4]), (measured - predicted)[-4:]
            trials = camera.operator()(camera.to_light(pictures)) + errors
        return tune_inverse(camera, prior, trials, pictures, deadline)

    @torch.no_grad()
    def _predict(self, parameters: CameraParameters, pairs: slice) -> Tensor:
        parameters.write(self.camera)
        return torch.cat([self.camera.predict(chunk) for chunk in self.scenes[pairs].split(_CHUNK)])

    def _compare(self, predicted: Tensor, captures: Tensor) -> Tensor:
        return (aligned(predicted, captures) if self.exposure_varies else predicted) - captures

    def _residuals(self, parameters: CameraParameters, pairs: slice) -> Tensor:
        return self._compare(self._predict(parameters, pairs), self.captures[pairs])

    def score(self, parameters: CameraParameters) -> float:
        return float(self.misfit(self._residuals(parameters, self.sample.unseen)).mean())

    def _linear(self, captures: Tensor) -> Tensor:
        return self.camera.linearise((self.camera.decoded(captures) - self.camera.black) / self.camera.exposure)

    def _with_pixel_gains(self) -> CameraParameters:
        if not self.sample.held_out:  # nothing would tell dust from noise
            return self.parameters
        plain, dusty, fitted = copy.deepcopy(self.parameters), copy.deepcopy(self.parameters), self.sample.fitted
        plain.pixel_gains = torch.ones_like(plain.pixel_gains)
        predicted = self._predict(plain, fitted)
        dusty.pixel_gains = pixel_gains(self._linear(predicted), self._linear(self.captures[fitted]))
        return min(plain, dusty, key=self.score)
