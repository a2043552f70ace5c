"""A first camera with one PSF, at the resolution and on the canvas that the pairs call for."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.calibration.field_of_view import field_around
from lensnet.calibration.misfit import Misfit, relative_errors
from lensnet.calibration.psf_fit import denoise_psf, fit_psf
from lensnet.calibration.sample import Sample
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import fast_length
from lensnet.optics.resampling import bin_pixels, resize

_SMALL_SENSOR = 24_000  # pixels; quick enough to need no further binning
_MOST_PAIRS = 64
# A canvas is the sensor plus a share of the field. The whole field admits any PSF; a compact one needs less.
_CANVAS_SHARES = (1 / 3, 0.6, 1.0)


def first_camera(sample: Sample) -> Camera:
    binning = 1 if math.prod(sample.framing.sensor) <= _SMALL_SENSOR else 2
    trials = [_Trial(sample, 2 * binning, share) for share in _CANVAS_SHARES]
    misfit = Misfit(trials[0].captures)
    scores = [float(misfit(trial.residuals(trial.psf, trial.unseen)).mean()) for trial in trials]
    share = next(share for share, score in zip(_CANVAS_SHARES, scores, strict=True) if score < min(scores) + 0.08)

    trial = _Trial(sample, binning, share)
    if binning > 1 and trial.resolves_finest_band():
        trial = _Trial(sample, 1, share)
    return trial.camera()


class _Trial:
    """A least-squares fit to luminance. Taking out the mean pair takes out the black level, which is not yet known."""

    def __init__(self, sample: Sample, binning: int, canvas_share: float) -> None:
        framing = sample.framing
        sizes = Camera(framing, CameraLayout(binning, (0, 0, 8, 8), (8, 8)))
        field = field_around(framing.region, framing.scene_size, sizes.grid)
        height, width = (
            fast_length(max(span, sensor + canvas_share * span))
            for sensor, span in zip(sizes.sensor, field[2:], strict=True)
        )
        self.blank = Camera(framing, replace(sizes.layout, field=field, canvas=(height, width)))

        self.count = min(sample.fitted.stop, _MOST_PAIRS)
        self.unseen = slice(self.count, None)
        chosen = [*range(self.count), *range(len(sample.scenes))[sample.unseen]]
        self.means = sample.scenes[chosen].mean((2, 3)), sample.captures[chosen].mean((2, 3))
        self.exposure = self.means[1].mean() / self.means[0].mean()
        self.blank.visible(self.blank.falloff.zero_()).fill_(1)
        light = self.blank.to_field(resize(sample.scenes[chosen].mean(1, keepdim=True), self.blank.grid))
        captures = bin_pixels(sample.captures[chosen].mean(1, keepdim=True), binning) / self.exposure
        self.light, self.captures = (
            images - images[: self.count].mean(0) for images in (light * self.blank.falloff[:1], captures)
        )
        self.psf = self._fit(self.captures[: self.count])

    def residuals(self, psf: Tensor, pairs: slice) -> Tensor:
        return self.captures[pairs] - self.blank.operator(psf[None]).convolution(self.light[pairs])

    def resolves_finest_band(self) -> bool:
        unseen = self.captures[self.unseen]
        return float(relative_errors(unseen - self.residuals(self.psf, self.unseen), unseen)[:, -1].median()) < 0.8

    def camera(self) -> Camera:
        # Fitting the residuals under alternating signs shows what noise alone does to the fit. The fit has used up
        # about three pairs' worth of them.
        signs = 1 - 2 * (torch.arange(self.count) % 2)[:, None, None, None]
        noise = self.residuals(self.psf, slice(self.count)) * signs * 1.3 * math.sqrt(self.count / (self.count - 3))
        psf = denoise_psf(self.psf, self._fit(noise))

        camera = self.blank
        scenes, captures = (means[: self.count] for means in self.means)
        slope = (captures.std(0) / scenes.std(0).clamp(min=1e-6))[:, None, None]
        black = captures.mean(0)[:, None, None] - slope * scenes.mean(0)[:, None, None]
        camera.black = black.mean().clamp(0, float(captures.min())).expand_as(black).clone()
        balance = (captures.mean(0) - camera.black.flatten()) / scenes.mean(0).clamp(min=1e-3)
        camera.colour = torch.diag(balance / balance.mean().clamp(min=1e-12))
        camera.exposure, camera.psfs = self.exposure, psf[None].expand_as(camera.psfs).clone()
        return camera

    def _fit(self, captures: Tensor) -> Tensor:
        return fit_psf(self.light[: self.count], captures, self.blank.layout.canvas)
