"""`auto` for a camera with a PSF for each depth: FISTA on the whitened capture, with weights read from it."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lensnet.optics.camera import mean_level
from lensnet.optics.depth import low_rank, plane_products
from lensnet.optics.fourier import (
    cosine_frequencies,
    dot,
    fft_power_for_cosines,
    from_cosine,
    size_of,
    smooth_spectrum,
    to_cosine,
)
from lensnet.optics.operators import Convolution, Operator, Whitening
from lensnet.optics.projection import Section
from lensnet.precomputed import Precomputed
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.gradient import Fista
from lensnet.solvers.iteration import iterate
from lensnet.solvers.noise import noise_floor
from lensnet.solvers.prior import PRIORS
from lensnet.solvers.total_variation import denoise

# These were chosen on two real cameras, and on simulated beads and surfaces.
_TRUSTED = 10.0  # the capture's power over the noise's, down to which it is whitened
_PSF_ERROR = 0.04  # in amplitude, of the capture at each frequency
_NOISE_SHARE, _MOST_CROWDING = 0.64, 10.0
_DEPTH_SHARE = 0.1  # of the TV weight, between planes whose PSFs are alike
_STEPS, _TOLERANCE = 50, 4e-3
_GROWTH, _SAFETY = 1.2, 0.7  # of the step from one to the next; of the longest step that the curvature allows
_GAIN = 3.0  # the L1 weight's rise in one step, in deviations, if the volume sends twice the capture's light


class WhitenedFista(Fista):
    """FISTA for an operator that ends in a `Whitening`, with two things that it finds as it goes.

    Few voxels hold light, and along those the curvature is far below the Lipschitz constant. So the step grows, and
    backtracks (Scheinberg, Goldfarb and Bai 2014). The L1 weight is the Lagrange multiplier that keeps the volume from
    sending the sensor more light than it received: `gain` is its rise for each unit of the residual's mean.
    """

    def __init__(
        self, operator: Operator, measurements: Tensor, start: Tensor, proximal: Callable[..., Tensor], gain: float
    ) -> None:
        super().__init__(operator, measurements, start, step=1.0, proximal=proximal)
        self.gain, self.sparsity = gain, torch.zeros_like(measurements[..., :1, :1])
        self.residuals = (self.residual(start) if start.any() else -measurements,) * 2

    def step(self) -> None:
        momentum = self.momentum()
        point, residual = self.estimate.lerp(self.previous, -momentum), torch.lerp(*self.residuals, -momentum)
        gradient = self.operator.adjoint(residual)
        gradient.unflatten(1, (-1, residual.shape[1])).add_(self.sparsity[:, None])
        while True:
            length = self.step_length
            trial = self.proximal(torch.add(point, gradient, alpha=-length), length)
            trial_residual = self.residual(trial)
            move, response = (trial - point).flatten(), trial_residual - residual
            longest = float(move @ move / dot(response, response).sum())  # NaN if nothing moved
            self.step_length = min(_GROWTH * length, _SAFETY * longest) if longest > 0 else length
            if not 0 < longest < length:
                break
        self.previous, self.estimate, self.residuals = self.estimate, trial, (trial_residual, self.residuals[0])
        self.sparsity = (self.sparsity + self.gain * from_cosine(trial_residual[..., :1, :1])).relu()


@dataclass(frozen=True)
class _Optics:
    """All that does not depend on the capture."""

    operator: Operator
    planes: int
    transfer: Tensor  # the power that all planes together pass, in each cosine coefficient of the sensor
    likeness: float  # the correlation of neighbouring PSFs' detail

    @classmethod
    def of(cls, convolution: Convolution) -> "_Optics":
        products, planes = plane_products(convolution), convolution.planes
        power = fft_power_for_cosines(convolution.power(), convolution.fft_size, convolution.sensor)
        likeness = float(products.diagonal(1).mean().relu() / products.diagonal().mean())
        return cls(low_rank(convolution, products), planes, planes * smooth_spectrum(power), likeness)


def _extent(signal: Tensor, transfer: Tensor) -> float:
    """From 0 for points, whose spectrum is flat and which total variation would smear, to 1 for surfaces."""
    frequencies = cosine_frequencies(size_of(signal)).to(signal)
    bands = ((frequencies > low) & (frequencies <= 2 * low) for low in (0.025, 0.1))
    coarse, fine = (float(signal[band].sum().relu() / (transfer[band].sum() + 1e-20)) for band in bands)
    # Points give a ratio near 1, and a resolution target 10.
    return min(max((coarse / fine - 2) / 4, 0), 1) if fine else 1


class VolumeDeconvolver(Deconvolver):
    """Its light is a volume. The classical solvers run on its camera as on any other."""

    @cached_property
    def _optics(self) -> Precomputed[_Optics]:
        return Precomputed()

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        if self.settings.method != "auto":
            return super().solve(measurements, start)
        most = math.ceil((self.settings.iterations or _STEPS) / (1 if start is None else 3))
        return ((count / most, light) for count, light in iterate(self._solver(measurements, start), most, _TOLERANCE))

    def forward(self, captures: Tensor) -> Tensor:
        ((_, volumes),) = deque(self.steps(*self.preprocess(captures)), maxlen=1)
        light, _ = Section()(volumes, self.framing.channels)
        return self.develop(light, self.exposure(light), size_of(captures))

    def psf(self) -> Tensor:
        psfs = self.camera.psfs
        return self.camera.but(psfs=psfs[len(psfs) // 2, None]).point_image()

    def _solver(self, measurements: Tensor, start: Tensor | None) -> WhitenedFista:
        """`A A'` is close to a filter of the capture's one plane. Dividing by it lets all frequencies converge alike.

        The TV weight is the deviation that noise and the PSFs' error give a voxel's gradient.
        """
        optics = self._optics.get(self, lambda: _Optics.of(self.camera.convolution()))
        spectra, transfer, name = to_cosine(measurements), optics.transfer, self.settings.prior_name
        power, floor = smooth_spectrum(spectra.square().mean(0)), noise_floor(spectra).mean(0)
        trusted = int((power[0] > _TRUSTED * floor[0]).sum())
        knee = transfer.flatten().kthvalue(max(transfer.numel() - max(trusted, transfer.numel() // 100), 1)).values
        weights = 1 / (transfer + max(self.settings.strength, 1) * knee + 1e-12)
        # Shot noise lies where the light does, and that is where the subject is read from.
        crowding = float(measurements.square().mean() / mean_level(measurements).mean().square().clamp(min=1e-20))
        noise = _NOISE_SHARE * min(crowding, _MOST_CROWDING) * floor
        deviation = float((weights**2 * transfer / optics.planes * (noise + _PSF_ERROR**2 * power)).mean().sqrt())
        tv = self.settings.strength * deviation
        tv *= _extent((power - floor)[0], transfer) if name == "natural" else "tv" in PRIORS[name]
        whitening = Whitening(weights.sqrt())
        if start is None:
            start = measurements.new_zeros(len(spectra), optics.planes * spectra.shape[1], *self.camera.field)
        total = float(whitening.gains[0, 0] * mean_level(measurements).mean()) * math.sqrt(transfer.numel())
        gain = _GAIN * deviation / total * bool(PRIORS[name])
        return WhitenedFista(
            whitening @ optics.operator,
            whitening(measurements),
            start,
            lambda point, length: denoise(point, length * tv, optics.planes, _DEPTH_SHARE * optics.likeness),
            gain,
        )
