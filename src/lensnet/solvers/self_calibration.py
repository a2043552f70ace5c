"""What captures of unknown scenes say of their PSF: how well it explains them, and how it should change."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.fourier import resample_kernel, size_of, smooth_spectrum, to_cosine
from lensnet.optics.framing import Box, Framing, crop
from lensnet.optics.operators import Operator, polynomial_windows
from lensnet.optics.resampling import bin_pixels, binned_size
from lensnet.optics.subject import find_subject
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.loose_psf import LoosePsf
from lensnet.solvers.noise import NoiseModel, noise_floor
from lensnet.solvers.prior import Prior, cycles_a_frame

SCOUTED_SIDE = 100  # pixels: enough to judge a PSF and to find a subject
_FIRST_STEPS = 12
# These were chosen on DiffuserCam pairs and on simulated cameras.
_MISFIT, _UNEXPLAINED = (0.25, 0.3), (0.004, 0.006)  # where doubt begins, and where it is whole
_NEGATIVE = 0.03, 0.06  # against positive light: where a surround may be clutter, and where it is
_BEYOND_REFITTING = 0.12  # unexplained: the DiffuserCam reaches 0.08, and a PSF that overfills the sensor 0.2
_ROUNDS, _RATE, _DETAIL = 20, 0.05, 27.0  # of a refit to one capture: steps of Adam, their length, and cycles a frame
_ERROR = 0.2, 0.7  # against a measured PSF's: of one that explains the capture, and of one that was refitted
_SUBJECTS_SHARE = 0.35  # of the light; with less, the rest of the frame matters too much to be solved apart


class SelfCalibration:
    """Solves N captures in luminance, on about `side` x `side` pixels, and keeps their light."""

    @torch.inference_mode(False)  # a caller's would keep these tensors from autograd
    @torch.no_grad()
    def __init__(self, camera: Camera, measurements: Tensor, side: int, one_band: bool = False) -> None:
        """`camera` has one PSF. Under `one_band` the brightest is solved, in place of luminance."""
        self.camera, self.one_band = camera, one_band
        if one_band:
            band = int(measurements.mean((0, 2, 3)).argmax())
            camera, own = camera.but(psfs=camera.psfs[:, band, None]), measurements[:, band, None]
            measurements = own * mean_level(measurements) / mean_level(own)
        # FFT sizes are multiples of 8, so these factors divide them.
        factor = 2 ** min(max(round(math.log2(math.sqrt(math.prod(camera.sensor)) / side)), 0), 3)
        self.coarse = _grey_and_binned(camera, factor)
        self.measurements = bin_pixels(measurements.mean(1, keepdim=True), factor).cpu()
        convolution, self.cycles = self.coarse.convolution(), cycles_a_frame(self.coarse.sensor, self.coarse.sensor)
        self.model, self.prior = NoiseModel(convolution, 1), Prior.natural(self.coarse.field, self.coarse.sensor, 1)
        # Detail fills the coarse pixels' spectrum, so the noise shows better before binning.
        floors = (noise_floor(to_cosine(one.mean(1, keepdim=True))).cpu() / factor**2 for one in measurements.split(1))
        readings = zip(map(self.model.read, self.measurements.split(1)), floors, strict=True)
        self.readings = [(torch.minimum(floor, fine + 1e-9), excess) for (floor, excess), fine in readings]
        solvers = [self._solve(convolution, index, None, _FIRST_STEPS) for index in range(len(measurements))]
        self.lights = torch.cat([solver.estimate for solver in solvers])
        self.residuals = torch.cat([solver.residual for solver in solvers])

    def subject(self, index: int = 0) -> Box | None:
        """On the frame of `coarse`."""
        return find_subject(self.coarse.visible(self.lights[index]))

    def lone_subject(self, index: int = 0) -> Box | None:
        """A subject that holds much of all the light."""
        box, light = self.subject(index), self.coarse.visible(self.lights[index])
        return box if box and crop(light, box).sum() > _SUBJECTS_SHARE * light.sum() else None

    def clutter(self, subject: Box) -> float:
        """From 0 to 1, as far as the light around the first capture's subject dips below zero, as real light cannot."""
        outside = self.coarse.visible(self.lights[0]).clone()
        crop(outside, subject).zero_()
        return _ramp(float(outside.neg().relu().sum() / (outside.relu().sum() + 1e-20)), *_NEGATIVE)

    def misfit(self, index: int = 0) -> float:
        """The residual's power over what `auto` expects, where the PSF's error should outweigh the sensor's noise."""
        floor, expected = self.readings[index][0][0], self.model.sensor_error
        band = (self.cycles > 4) & ((expected > floor) | (self.cycles < 10))
        return float((self.residuals[index] ** 2 / (floor + expected))[band].mean())

    def contrast(self, index: int = 0) -> float:
        """The capture's power against the prior's. The misfit of a given camera grows with it."""
        power = to_cosine(self.measurements[index]) ** 2 / self.model.signal
        return float(power[:, (self.cycles > 4) & (self.cycles < 25)].mean()) + 1e-20

    def unexplained(self, index: int = 0) -> float:
        """The residual's share of the capture's coarse pattern, beyond twice the noise."""
        excess = self.residuals[index] ** 2 - 2 * self.readings[index][0][0]
        shares = excess / (smooth_spectrum(to_cosine(self.measurements[index]) ** 2) + 1e-20)
        return float(shares[:, (self.cycles > 2) & (self.cycles < 10)].mean())

    def doubt(self, index: int = 0) -> float:
        """From 0, where the PSF explains a capture, to 1. Refitting an ideal camera would only learn its scenes.

        On an ideal camera a busy scene has a high misfit too, and a plain one a high unexplained share, but not both.
        """
        return _ramp(self.misfit(index), *_MISFIT) * _ramp(self.unexplained(index), *_UNEXPLAINED)

    @torch.inference_mode(False)
    @torch.no_grad()
    def refitted_to_one(self) -> Camera:
        """The camera as the first capture shows it. One whose PSF holds is ideal, and is trusted further."""
        camera, doubt = self.camera, self.doubt()
        if doubt and (self.one_band or self.unexplained() > _BEYOND_REFITTING):  # its change would not suit the others
            return camera
        if doubt:
            loose = LoosePsf(self.coarse, _DETAIL)
            deque(self.refit(loose, [[0]] * _ROUNDS, _RATE * doubt, 2), maxlen=0)
            camera = self.changed(loose)
        layout = replace(camera.layout, psf_error=_ERROR[0] + doubt * (_ERROR[1] - _ERROR[0]), doubt=doubt)
        return camera.but(layout, assumed_falloff=camera.assumed_falloff**doubt)

    def refit(self, loose: LoosePsf, batches: list[list[int]], rate: float, inner: int) -> Iterator[float]:
        """For each batch, `inner` steps on its light and one of Adam on the PSF. Yields the share that is done."""
        first = second = torch.zeros(())  # Adam's moments: importing `torch.optim` takes longer than a whole refit
        for step, batch in enumerate(batches):
            yield (done := step / len(batches))
            with torch.enable_grad():
                convolution, loss = loose.convolution(), torch.zeros(())
                for index in batch:
                    solver = self._solve(convolution, index, self.lights[index, None], inner)
                    self.lights[index] = solver.estimate[0]
                    residual = to_cosine(self.measurements[index] - convolution(solver.estimate))
                    loss = loss + (residual.square() / cast(Tensor, solver.noise)).mean().log()
                (gradient,) = torch.autograd.grad(loss, loose.changes)
            first, second = 0.8 * first + 0.2 * gradient, 0.99 * second + 0.01 * gradient**2
            move = first / (1 - 0.8 ** (step + 1)) / ((second / (1 - 0.99 ** (step + 1))).sqrt() + 1e-8)
            loose.changes.data -= rate * min(1, 2 * (1 - done)) * move

    def changed(self, loose: LoosePsf) -> Camera:
        """The given camera, with the changes that were fitted to the coarse one."""
        camera, changes = self.camera, torch.fft.irfft2(loose.convolution().spectra.detach(), loose.fft_size)
        changes[0] -= self.coarse.psfs[0]
        psfs = resample_kernel(changes, size_of(camera.psfs)).to(camera.psfs).repeat(1, camera.psfs.shape[1], 1, 1)
        psfs[0] += camera.psfs[0]
        return camera.but(psfs=psfs, windows=polynomial_windows(camera.field, len(psfs)).to(psfs))

    @torch.no_grad()
    def _solve(self, operator: Operator, index: int, start: Tensor | None, steps: int) -> ConjugateGradients:
        weights, measurement = self.prior.weights.of("natural"), self.measurements[index, None]
        solver = self.model.solver(operator, self.prior, weights, 1.0, measurement, start, self.readings[index])
        for _ in range(steps):
            solver.step()
        return solver


def _grey_and_binned(camera: Camera, factor: int) -> Camera:
    top, left, height, width = camera.layout.field
    field = -(-top // factor), -(-left // factor), height // factor, width // factor
    layout = replace(camera.layout, field=field, binning=1)
    psfs = resample_kernel(camera.psfs.mean(1, keepdim=True).cpu(), binned_size(size_of(camera.psfs), factor))
    return Camera(Framing.plain(binned_size(camera.sensor, factor), 1), layout, psfs=psfs)


def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0), 1)
