"""The whole fit: a camera that grows for as long as held-out pairs gain from it."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.budget import Budget, Progress, Reporter, share_of_time, silent
from lensnet.calibration.first_fit import first_camera
from lensnet.calibration.misfit import Misfit
from lensnet.calibration.refinement import CameraParameters, descend, pixel_gains
from lensnet.calibration.sample import Sample
from lensnet.calibration.statistics import fit_finish, measure_noise, measure_scenes
from lensnet.calibration.tuning import tune_inverse
from lensnet.optics.resampling import bin_pixels, resize
from lensnet.solvers.calibrated import CalibratedInverse

_CHUNK = 8


@dataclass(frozen=True)
class _Stage:
    terms: int
    steps: int
    least_gain: float  # in held-out misfit: cheap stages get the benefit of the doubt, the dear one must earn its place


_STAGES = (_Stage(1, 80, -0.02), _Stage(3, 120, -0.01), _Stage(6, 120, 0.007))


def fit_camera(sample: Sample, deadline: float = math.inf, report: Reporter = silent) -> CalibratedInverse:
    report(Progress("Calibrating", 0))
    camera = first_camera(sample)
    scenes = resize(sample.scenes, camera.grid).clamp(0, 1)
    captures = bin_pixels(sample.captures, camera.layout.binning)
    fitted, unseen = sample.fitted, sample.unseen
    parameters = CameraParameters(camera)

    @torch.no_grad()
    def predict(candidate: CameraParameters, pairs: slice) -> Tensor:
        candidate.write(camera)
        return torch.cat([camera.predict(chunk) for chunk in scenes[pairs].split(_CHUNK)])

    def score(candidate: CameraParameters) -> float:
        return float(misfit(predict(candidate, unseen) - captures[unseen]).mean())

    def with_pixel_gains(candidate: CameraParameters) -> CameraParameters:
        plain, dusty = copy.deepcopy(candidate), copy.deepcopy(candidate)
        plain.pixel_gains = torch.ones_like(plain.pixel_gains)
        predicted = predict(plain, fitted)
        dusty.pixel_gains = pixel_gains(camera.linearise(predicted), camera.linearise(captures[fitted]))
        return min(plain, dusty, key=score)

    for index, stage in enumerate(_STAGES):
        misfit = Misfit(predict(parameters, slice(0, min(32, fitted.stop))) - captures[fitted][:32])
        if index == 0:
            parameters = with_pixel_gains(parameters)
        candidate = copy.deepcopy(parameters)
        candidate.terms, candidate.dispersive = stage.terms, index > 0 and camera.framing.channels > 1
        budget = Budget(stage.steps, share_of_time(deadline, 1 / (len(_STAGES) - index)))
        descend(candidate, camera, scenes[fitted], captures[fitted], misfit, budget.fractions())
        report(Progress("Calibrating", (index + 1) / (len(_STAGES) + 1)))
        if not score(candidate) < score(parameters) - stage.least_gain:
            break
        parameters = candidate
    parameters = with_pixel_gains(parameters)

    with torch.no_grad():
        predicted = predict(parameters, slice(-48, None))
        camera.psfs = camera.psfs.expand(-1, camera.framing.channels, -1, -1).contiguous()
        for name, tensor in camera.named_buffers():
            setattr(camera, name, tensor.detach().clone())
        measure_scenes(camera, scenes[fitted][:64])
        measure_noise(
            camera, camera.linearise(predicted), camera.linearise(captures[-48:]), slice(-sample.held_out, None)
        )
        fit_finish(camera, scenes[fitted][:64], sample.scenes[fitted][:64])
    return tune_inverse(camera, camera.linearise(captures[unseen]), camera.to_field(scenes[unseen]), deadline)
