"""A small subject, solved again on its own box, on finer pixels and under the noise that the capture shows."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import (
    cosine_blur,
    cosine_gains_for_fft,
    fast_length,
    fft_power_for_cosines,
    from_cosine,
    size_of,
    smooth_spectrum,
    to_cosine,
)
from lensnet.optics.framing import Box, crop
from lensnet.optics.operators import Convolution
from lensnet.optics.resampling import binned_size, resize, shrink
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.iteration import iterate
from lensnet.solvers.noise import DARK_SHARE, error_share, noise_floor
from lensnet.solvers.prior import LEVEL, Prior, PriorWeights

# Chosen on simulated diffusers and contour masks, and by eye on real cameras.
_ROUNDS, _STEPS = 2, 15
_WEIGHTS = PriorWeights(spectrum=0.8, tv=7.0).of("natural")
_LIT_LEVEL = 0.45  # of the subject's lit pixels, at which those weights hold
_COLOUR = 0.4  # a subject's colours against the prior's, which were chosen on a screen
_FEATHER = 0.06  # of the box


class SubjectDeconvolver(Deconvolver):
    """`whole` solves the frame at its own resolution, and this one then solves `box`, on the pixels of `camera`.

    A small subject has far fewer pixels than the sensor. What it leaves unexplained is therefore the noise, the PSF's
    error included, and the prior needs no strength but its own.
    """

    def __init__(self, whole: Deconvolver, fine: Deconvolver, box: Box, clutter: float) -> None:
        """At a `clutter` of 1, faint light outside the box is taken for the camera's error, and is left out."""
        super().__init__(fine.camera, fine.prior, whole.settings)
        self.whole, self.box, self.clutter = whole, box, clutter

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        camera, coarse, box = self.camera, self.whole.camera, self.box
        for done, rough in self.whole.solve(shrink(measurements, coarse.sensor)):
            light = resize(coarse.visible(rough), camera.sensor)
            yield done / (_ROUNDS + 1), light
        convolution = Convolution.of(camera.psfs.roll(box[:2], (2, 3)), box[2:], camera.sensor)
        level = (lit := crop(light, box).relu()).square().sum() / (_LIT_LEVEL * lit.sum())
        subject = crop(light, box) / level
        predicted, measurements = convolution(subject), measurements / level
        # All else that the first solve explained: light from outside the box, and what the two PSFs differ by.
        rest = resize(coarse.operator()(rough) / level - shrink(predicted, coarse.sensor), camera.sensor)
        # On a camera so wrong that it explains little, the measured noise would smooth the subject away.
        spectra, share = to_cosine(measurements), error_share(camera.sensor, camera.sensor).to(light) ** 1.5
        most_noise = noise_floor(spectra).mean() + share * _power(spectra)
        feather, surround = _feather(box, camera).to(light), light.lerp(light * _standing_out(light, box), self.clutter)
        for round_ in range(_ROUNDS):
            residual = to_cosine(measurements - rest - (convolution(subject) if round_ else predicted))
            noise = max(self.settings.strength, 1e-4) * torch.minimum(_power(residual), most_noise)
            solver = _solver(convolution, residual, noise, subject)
            for count, subject in iterate(solver, _STEPS, 0):
                both = surround.clone()
                crop(both, box).lerp_(subject * level, feather)
                yield (round_ + 1 + count / _STEPS) / (_ROUNDS + 1), both


def _power(spectra: Tensor) -> Tensor:
    return smooth_spectrum(spectra.square().mean((0, 1))) + 1e-12


def _solver(convolution: Convolution, residual: Tensor, noise: Tensor, start: Tensor) -> ConjugateGradients:
    """Steps on the normal equations, whose FFT is twice the box, where the operator's is over the sensor's size.

    Their matrix is taken for a convolution with the whitened PSF's autocorrelation, which ignores the sensor's edge.
    The gradient at `start` is exact, so each round corrects the last.
    """
    size, period = size_of(start), convolution.fft_size
    lags = torch.fft.irfft2(convolution.spectra.abs().square() / cosine_gains_for_fft(noise, period), period)
    rows, columns = (
        torch.fft.fftfreq(length := min(fast_length(2 * n), most), 1 / length).round().long().to(lags.device)
        for n, most in zip(size, period, strict=True)
    )
    lags = lags[..., rows, :][..., columns]
    normal = Convolution.of(lags, size, size)
    overlap = (1 - rows.abs() / size[0]).relu()[:, None] * (1 - columns.abs() / size[1]).relu()
    information = torch.fft.rfft2(lags.mean((0, 1)) * overlap).real.relu()

    prior = Prior.natural(size, size, start.shape[1]).to(start.device)
    prior.power[1:] *= _COLOUR
    precision = prior.precision(_WEIGHTS) + DARK_SHARE * _WEIGHTS.negative
    gains = 1 / (fft_power_for_cosines(information, size_of(lags), size) + precision)
    # Steps in light grow with its brightness, so the dark around the subject is the flattest.
    brightness = cosine_blur(start.amax(1, keepdim=True), 2).relu() / LEVEL
    return ConjugateGradients(
        normal,
        convolution.adjoint(from_cosine(residual / noise)) + normal(start),
        start,
        noise=None,
        prior=prior,
        weights=_WEIGHTS,
        precondition=gains.mul,
        local_tv=(0.2 + 0.8 * brightness).rsqrt(),
    )


def _standing_out(light: Tensor, box: Box) -> Tensor:
    """A gain from 0, where light is no stronger than is usual outside the box, to 1."""
    power = light.square().mean(1, keepdim=True)
    usual = (power.sum() - crop(power, box).sum()) / (power.numel() - box[2] * box[3])
    power = shrink(power, binned_size(size_of(light), 4))
    return resize(
        (1 - 6 * usual / cosine_blur(power, 0.02 * min(size_of(power))).clamp(min=1e-20)).relu(), size_of(light)
    )


def _feather(box: Box, camera: Camera) -> Tensor:
    """1 within the box, falling to 0 at those of its edges that lie inside the frame."""

    def ramp(start: int, length: int, frame: int) -> Tensor:
        place = torch.arange(length) + 0.5
        inside = torch.minimum(place + length * (start == 0), length - place + length * (start + length == frame))
        return (inside / (_FEATHER * length)).clamp(max=1)

    return torch.outer(*map(ramp, box[:2], box[2:], camera.sensor))
