"""Any solver, on any camera, with any prior that it can take."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from lensnet.errors import SettingsError, note
from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.fourier import mix_channels
from lensnet.optics.operators import Gain, Operator
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range
from lensnet.solvers import gradient
from lensnet.solvers.admm import Admm, detail_power
from lensnet.solvers.conjugate import NEGATIVE_PENALTY, ConjugateGradients
from lensnet.solvers.iteration import Solver, iterate
from lensnet.solvers.noise import NoiseReader, psf_error
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import LEVEL, PRIORS, Prior
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.total_variation import denoise, total_variation
from lensnet.solvers.wiener import Wiener

_PENALTY = 0.2  # on total variation or the L1 norm, in the PSF's `detail_power`; chosen for ADMM on real cameras
_HELD_UP = 0.2 * NEGATIVE_PENALTY  # its mean weight, where a fifth of the pixels are dark
_LEAST_GAIN = 0.1  # of the greatest: where a camera sees less, the Wiener filter does not make it all up

Run = Callable[[Tensor, Tensor | None], Iterator[tuple[float, Tensor]]]  # as `Reconstructor.solve`


@dataclass(frozen=True)
class SolverSettings:
    method: str = "auto"
    prior: str = ""  # by default the first that the method takes
    strength: float = 1.0  # of the regularisation; with non-negativity alone that is stopping early
    iterations: int = 0  # the most; 0 for the method's own
    binning: int = 0  # 0 to choose
    psf_frame: Literal["auto", "whole", "cropped"] = "auto"  # of a PSF that is smaller than the captures

    def __post_init__(self) -> None:
        require_range(self, 0, 1e4, "strength", "binning")
        require_range(self, 0, 100_000, "iterations")
        if self.method not in SOLVERS:
            raise SettingsError(f"There is no solver called {self.method!r}. Choose from: {', '.join(SOLVERS)}.")
        if self.prior not in ("", *(priors := SOLVERS[self.method].priors)):
            raise SettingsError(f"{self.method} cannot take the prior {self.prior!r}. Give {' or '.join(priors)}.")

    @property
    def prior_name(self) -> str:
        return self.prior or SOLVERS[self.method].priors[0]


class Deconvolver(Reconstructor):
    def __init__(
        self, camera: Camera, prior: Prior, settings: SolverSettings, preconditioner: Preconditioner | None = None
    ) -> None:
        """A fitted `preconditioner` speeds `auto` up. Without one, it takes a gain for each frequency."""
        super().__init__()
        prior.power.view(camera.framing.channels, *camera.field)  # raises unless it fits
        self.camera, self.prior, self.settings, self.preconditioner = camera, prior, settings, preconditioner
        self._run = Precomputed[Run]()

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        run = self._run.get(self, lambda: SOLVERS[self.settings.method].prepare(self))
        return ((done, self.prior.support * light) for done, light in run(measurements, start))

    def psf(self) -> Tensor:
        return self.camera.point_image()

    def with_solver(
        self, settings: SolverSettings, dark: Tensor | None = None, background: Tensor | None = None
    ) -> Reconstructor:
        if settings.binning:
            note("This camera is solved at the resolution that it was fitted at, whatever --binning says.")
        other = copy.deepcopy(self).cpu()
        other.settings = settings
        if (black := dark if background is None else background) is not None:
            self.check(black[None], "The dark frame" if background is None else "The background")
            other.camera.black = other.camera.binned(black[None])[0]
        return other

    def operator(self, optics: Operator | None = None) -> Operator:
        """The camera's, or `optics`, for light that fades outside the prior's support."""
        optics = optics or self.camera.operator()
        return optics @ Gain(self.prior.support) if self.prior.support.numel() > 1 else optics

    @torch.no_grad()
    def settle_noise(self, measurements: Tensor) -> None:
        """Take the usual noise of these for that of all, in place of reading each one's, and fit a preconditioner."""
        camera, convolution = self.camera, self.camera.convolution()
        _, error = psf_error(convolution, camera.sensor, camera.framing.channels)
        camera.noise = error + NoiseReader(convolution)(measurements).median(0).values
        self.preconditioner = Preconditioner(camera.framing.channels, camera.field)
        responses = self.preconditioner.responses(self.grey_operator())
        self.preconditioner.fit(self.operator(), camera.noise, self.prior.precision() + _HELD_UP, responses)

    def grey_operator(self) -> Operator:
        """The same for one channel, the mean of the camera's."""
        camera = self.camera
        parts = {name: getattr(camera, name) for name in ("psfs", "falloff", "flat")}
        parts = {name: part.mean(-3, keepdim=True) for name, part in parts.items() if part.numel()}
        colour = camera.colour.sum(1).mean().view(1, 1) if camera.colour.numel() else camera.colour
        return self.operator(camera.but(colour=colour, **parts).operator())


def _stepping(begin: Callable[[Tensor, Tensor | None], Solver], most: int, tolerance: float) -> Run:
    def run(measurements: Tensor, start: Tensor | None) -> Iterator[tuple[float, Tensor]]:
        steps = most if start is None else math.ceil(most / 3)
        return ((count / steps, light) for count, light in iterate(begin(measurements, start), steps, tolerance))

    return run


def _at_one_level(run: Run) -> Run:
    """For a solver whose weights are set for measurements with a mean of `LEVEL`."""

    def scaled(measurements: Tensor, start: Tensor | None) -> Iterator[tuple[float, Tensor]]:
        scale = mean_level(measurements) / LEVEL
        steps = run(measurements / scale, None if start is None else start / scale)
        return ((done, light * scale) for done, light in steps)

    return scaled


def _auto(parts: Deconvolver) -> Run:
    camera, settings, convolution = parts.camera, parts.settings, parts.camera.convolution()
    operator, weights = parts.operator(camera.operator(convolution)), parts.prior.weights.of(settings.prior_name)
    strength, noise, precondition = max(settings.strength, 1e-4), camera.noise, parts.preconditioner
    if not precondition:
        read_noise, precision = NoiseReader(convolution), parts.prior.precision(weights) + _HELD_UP
        transfer, error = psf_error(convolution, camera.field, camera.framing.channels)
        noise = psf_error(convolution, camera.sensor, camera.framing.channels)[1]

    def begin(measurements: Tensor, start: Tensor | None) -> Solver:
        floor = 0.0 if precondition else read_noise(measurements)
        return ConjugateGradients(
            operator,
            measurements,
            start,
            noise=strength * (floor + noise),
            prior=parts.prior,
            weights=weights,
            precondition=precondition or (1 / (transfer / (strength * (floor + error)) + precision)).mul,
        )

    if not precondition:
        return _stepping(begin, settings.iterations or 15, 1e-3)
    run = _stepping(begin, settings.iterations or 14, 0)  # a fixed number of steps, from no start, can be exported
    return lambda measurements, start: run(measurements, None)


def _wiener(parts: Deconvolver) -> Run:
    """The central PSF's filter, between the inverses of the camera's gains."""
    camera = parts.camera
    wiener = Wiener(camera.point_image(), max(parts.settings.strength, 1e-6), camera.place(), camera.field)
    flat, falloff = (
        gains / (gains**2 + (_LEAST_GAIN * gains.max()) ** 2) if gains.numel() else 1
        for gains in (camera.flat, camera.falloff)
    )
    unmix = partial(mix_channels, camera.colour.inverse()) if camera.colour.numel() else torch.as_tensor
    return lambda measurements, start: iter([(1.0, unmix(falloff * wiener(flat * measurements)))])


def _penalties(parts: Deconvolver) -> tuple[float, float]:
    """The weights of total variation and of the L1 norm."""
    terms, strength = PRIORS[parts.settings.prior_name], parts.settings.strength
    weight = _PENALTY * strength * detail_power(parts.camera.convolution()) if terms else 0.0
    return weight * ("tv" in terms), weight * ("sparsity" in terms)


def _first_order(kind: type[gradient.GradientDescent], usual: int, parts: Deconvolver) -> Run:
    operator, settings, (tv, sparsity) = parts.operator(), parts.settings, _penalties(parts)
    step = gradient.safe_step(operator, parts.camera.psfs.new_empty(1, parts.framing.channels, *operator.sizes[1]))
    begin, most = partial(kind, operator, step=step), settings.iterations or usual
    if not (tv or sparsity):
        return _stepping(begin, math.ceil(most / max(settings.strength, 0.03)), 2e-5)
    begin = partial(
        begin,
        proximal=lambda point, length: denoise(point - length * sparsity, length * tv),
        penalty=lambda light: tv * total_variation(light) + sparsity * light.sum((1, 2, 3), keepdim=True),
    )
    return _at_one_level(_stepping(begin, most, 2e-5))


def _admm(parts: Deconvolver) -> Run:
    tv, sparsity = _penalties(parts)
    begin = partial(Admm, parts.operator(), weight=tv, sparsity=sparsity)
    most = (parts.settings.iterations or 100) / (1 if tv or sparsity else max(parts.settings.strength, 0.03))
    return _at_one_level(_stepping(begin, math.ceil(most), 1e-4))


@dataclass(frozen=True)
class Algorithm:
    prepare: Callable[[Deconvolver], Run]  # does all that does not depend on the capture
    priors: tuple[str, ...]  # those that it can take; the first is its own


_PROXIMAL = ("non-negative", "tv", "sparse")
SOLVERS = {
    "auto": Algorithm(_auto, tuple(PRIORS)),
    "wiener": Algorithm(_wiener, ("natural",)),
    "gd": Algorithm(partial(_first_order, gradient.GradientDescent, 300), _PROXIMAL),
    "nesterov": Algorithm(partial(_first_order, gradient.Nesterov, 200), _PROXIMAL),
    "fista": Algorithm(partial(_first_order, gradient.Fista, 200), _PROXIMAL),
    "admm": Algorithm(_admm, ("tv", "non-negative", "sparse")),
    "apgd": Algorithm(partial(_first_order, gradient.Apgd, 200), _PROXIMAL),
}
