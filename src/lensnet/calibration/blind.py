"""A camera from its PSF and captures of unknown scenes: the PSF is changed until the scenes explain them best."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.budget import Progress, Reporter
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import cosine_filter
from lensnet.optics.operators import polynomial_windows
from lensnet.optics.resampling import resize
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.loose_psf import LoosePsf
from lensnet.solvers.prior import Prior, cycles_a_frame
from lensnet.solvers.self_calibration import SelfCalibration

# All of these were chosen on DiffuserCam captures, and checked on simulated cameras.
_SIDE, _DETAIL = 200, 45.0  # pixels, and cycles a frame
_STEPS, _BATCH, _LEARNING_RATE = 200, 4, 0.02
_REMAINING_ERROR = 0.5  # of what `auto` assumes of one PSF
_CAMERAS_SHADING = 0.4  # of the mean picture's, as an exponent: scenes are brighter in the middle too
_FEWEST_FOR_SHADING = 24  # captures; the mean of fewer is a picture of their own


@torch.no_grad()
def fit_blind(camera: Camera, measurements: Tensor, report: Reporter) -> Deconvolver | None:
    """`camera` is the one that `auto` makes of the PSF. None where `auto` does as well without a fit.

    That is so if the PSF explains the captures, and for small subjects, which show little of the field.
    """
    report(Progress("Solving", 0))
    fit, count = SelfCalibration(camera, measurements, _SIDE), len(measurements)
    if (doubt := _doubt(fit)) < 0.1:
        return None
    steps, loose = min(_STEPS, 8 * count // _BATCH), LoosePsf(fit.coarse, _DETAIL)  # more would learn a few captures
    order = torch.cat([torch.randperm(count) for _ in range(math.ceil(steps * _BATCH / count))]).split(_BATCH)
    for done in fit.refit(loose, [batch.tolist() for batch in order[:steps]], _LEARNING_RATE * doubt, 5):
        report(Progress("Calibrating", done))
    camera = fit.changed(loose).but(replace(camera.layout, psf_error=_REMAINING_ERROR, doubt=doubt))
    if count >= _FEWEST_FOR_SHADING:
        mean = resize(fit.coarse.visible(fit.lights).mean(0, keepdim=True), camera.sensor)[0, 0]
        camera.assumed_falloff = camera.to_field(_shading(mean, camera)[None, None])[0] ** (doubt * _CAMERAS_SHADING)
    prior = Prior.natural(camera.field, camera.sensor, camera.framing.channels)
    return Deconvolver(camera, prior, SolverSettings()).eval()


def _doubt(fit: SelfCalibration) -> float:
    """From 0 to 1. The median of many captures can take a keener test than one capture can."""
    misfits = [0 if fit.lone_subject(index) else fit.misfit(index) for index in range(len(fit.lights))]
    misfit, relative = torch.tensor([(one, one / fit.contrast(n)) for n, one in enumerate(misfits)]).median(0).values
    return float(((misfit - 0.4) / 0.5).clamp(0, 1) * (relative - 1).clamp(0, 1))


def _shading(mean: Tensor, camera: Camera) -> Tensor:
    """A smooth fit to the lit part of the H x W mean picture, with its peak at 1."""
    mean = cosine_filter(mean[None], torch.exp(-((cycles_a_frame(camera.sensor, camera.sensor) / 20) ** 2)))[0]
    lit, terms = mean > 0.45 * mean.square().sum() / mean.sum(), polynomial_windows(camera.sensor, 6)
    fitted = torch.tensordot(torch.linalg.pinv(terms[:, lit].T) @ mean[lit].log(), terms, 1)
    return (fitted - fitted[lit].max()).exp().clamp(0.2, 1)
