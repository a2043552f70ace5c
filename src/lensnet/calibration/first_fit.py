"""A first camera with one PSF, at the resolution and the FFT size that the pairs call for."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.calibration.field_of_view import field_around
from lensnet.calibration.misfit import Misfit, relative_errors
from lensnet.calibration.psf_fit import denoise_psf, fit_psf, place_psf
from lensnet.calibration.sample import Sample
from lensnet.calibration.screen import room_light
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import fast_length
from lensnet.optics.resampling import bin_pixels, resize
from lensnet.optics.tone import KNOTS, from_srgb

_SMALL_SENSOR = 24_000  # pixels; quick enough to need no further binning
_MOST_PAIRS = 64
_MID_TONE = KNOTS[-4]  # where refinement holds light equal to the scenes
_MOST_ROOM_LIGHT = 0.4  # of the captures
_OWN_PSFS_GAIN = 0.1  # in held-out misfit; the colours of the DiffuserCam have under 0
# The FFT's size is the sensor plus a share of the field. The whole field admits any PSF; a compact one needs less.
_FFT_SHARES = (1 / 3, 0.6, 1.0)


def first_camera(sample: Sample, srgb: bool = False) -> Camera:
    if srgb:
        dark = None if sample.screen.dark is None else from_srgb(sample.screen.dark)
        decoded = replace(sample, captures=from_srgb(sample.captures), screen=replace(sample.screen, dark=dark))
        return (camera := first_camera(decoded)).but(replace(camera.layout, srgb=True))
    if (gamma := sample.screen.gamma) != 1:
        sample = replace(sample, scenes=_MID_TONE * (sample.scenes.relu() / _MID_TONE) ** gamma)
    binning = 1 if math.prod(sample.framing.sensor) <= _SMALL_SENSOR else 2
    trials = [_Trial(sample, 2 * binning, share) for share in _FFT_SHARES]
    misfit = Misfit(trials[0].captures)
    scores = [float(misfit(trial.residuals(trial.psf, trial.unseen)).mean()) for trial in trials]
    share = next(share for share, score in zip(_FFT_SHARES, scores, strict=True) if score < min(scores) + 0.08)

    trial = _Trial(sample, binning, share)
    if binning > 1 and trial.resolves_finest_band():
        trial = _Trial(sample, 1, share)
    camera = trial.camera()
    # RGB seldom differs, so a quick look must find that first.
    if sample.framing.channels != 3 or _band_trials(sample, trials[_FFT_SHARES.index(share)], share):
        bands = _band_trials(sample, trial, share)
        camera = camera.but(psfs=torch.cat([band.camera().psfs for band in bands], 1)) if bands else camera
    if sample.screen.dark is None:
        return camera
    # Under automatic exposure the dark frame had a gain of its own, so this is a guess that refinement mends.
    dark = bin_pixels(sample.screen.dark, camera.layout.binning)
    gain = (_MOST_ROOM_LIGHT * sample.captures.mean() / dark.mean().clamp(min=1e-12)).clamp(max=1)
    ambient = gain * room_light(dark)
    return camera.but(ambient=ambient / camera.exposure, black=camera.black - ambient.mean())


def _band_trials(sample: Sample, shared: "_Trial", fft_share: float) -> list["_Trial"]:
    """A fit to each band, if their own PSFs predict held-out captures clearly better than that of their mean does."""
    if sample.framing.channels == 1 or not sample.held_out:
        return []
    sides = zip(sample.captures.split(1, 1), sample.scenes.split(1, 1), strict=True)
    binning = shared.blank.layout.binning
    bands = [_Trial(replace(sample, captures=one, scenes=other), binning, fft_share) for one, other in sides]
    misfit = Misfit(shared.captures)
    gains = [
        misfit(one.residuals(shared.psf, one.unseen)) - misfit(one.residuals(one.psf, one.unseen)) for one in bands
    ]
    return bands if torch.stack(gains).mean() > _OWN_PSFS_GAIN else []


class _Trial:
    """A least-squares fit to luminance. Taking out the mean pair takes out the black level, which is not yet known.

    A measured PSF is its start, and all that it has from very few pairs.
    """

    def __init__(self, sample: Sample, binning: int, fft_share: float) -> None:
        framing = sample.framing
        sizes = Camera(framing, CameraLayout((0, 0, 1, 1), binning))
        field = field_around(framing.region, framing.scene_size, sizes.grid)
        self.blank = Camera(framing, CameraLayout(field, binning), warp=torch.zeros(2, 1, 1))
        height, width = (
            fast_length(max(span, sensor + fft_share * span))
            for sensor, span in zip(sizes.sensor, field[2:], strict=True)
        )
        self.fft_size = height, width

        self.count = min(sample.fitted.stop, _MOST_PAIRS)
        self.unseen = slice(self.count, None)
        chosen = [*range(self.count), *range(len(sample.scenes))[sample.unseen]]
        self.means = sample.scenes[chosen].mean((2, 3)), sample.captures[chosen].mean((2, 3))
        self.exposure = self.means[1].mean() / self.means[0].mean()
        self.blank.visible(in_frame := torch.zeros(self.blank.field)).fill_(1)
        light = self.blank.to_field(resize(sample.scenes[chosen].mean(1, keepdim=True), self.blank.grid))
        captures = bin_pixels(sample.captures[chosen].mean(1, keepdim=True), binning) / self.exposure
        self.light, self.captures, self.enough = light * in_frame, captures, bool(sample.held_out)
        self.darkest = float(bin_pixels(sample.captures[chosen], 4 * binning).amin())
        if self.enough:
            self.light, self.captures = (both - both[: self.count].mean(0) for both in (self.light, self.captures))
        own = slice(self.count)
        self.measured = self.psf = torch.zeros(1, *self.fft_size)
        if sample.psf is not None:
            pattern = bin_pixels(sample.psf, binning)[0]
            self.measured = self.psf = place_psf(pattern, self.light[own], self.captures[own], self.fft_size)
        if self.enough:
            self.psf = self.measured + self._fit(self.residuals(self.measured, own))

    def residuals(self, psf: Tensor, pairs: slice) -> Tensor:
        return self.captures[pairs] - self.blank.but(psfs=psf[None]).convolution()(self.light[pairs])

    def resolves_finest_band(self) -> bool:
        unseen = self.captures[self.unseen]
        return float(relative_errors(unseen - self.residuals(self.psf, self.unseen), unseen)[:, -1].median()) < 0.8

    def camera(self) -> Camera:
        scenes, captures = (means[: self.count] for means in self.means)
        psf, own = self.psf, slice(self.count)
        black = (self.residuals(psf, own).mean() * self.exposure).clamp(0, max(self.darkest, 0))
        if self.enough:
            # Fitting the residuals under alternating signs shows what noise alone does to the fit. The fit has used up
            # about three pairs' worth of them.
            signs = 1 - 2 * (torch.arange(self.count) % 2)[:, None, None, None]
            noise = self.residuals(psf, own) * signs * 1.3 * math.sqrt(self.count / (self.count - 3))
            psf = self.measured + denoise_psf(psf - self.measured, self._fit(noise))
            slope = captures.std(0) / scenes.std(0).clamp(min=1e-6)
            black = (captures.mean(0) - slope * scenes.mean(0)).mean().clamp(0, float(captures.min()))
        balance = (captures.mean(0) - black) / scenes.mean(0).clamp(min=1e-3)
        colour = torch.diag(balance / balance.mean().clamp(min=1e-12))
        return self.blank.but(psfs=psf[None], black=black.view(1, 1, 1), colour=colour, exposure=self.exposure)

    def _fit(self, captures: Tensor) -> Tensor:
        return fit_psf(self.light[: self.count], captures, self.captures[: self.count], self.fft_size)
