"""Any solver, on any camera, with any prior that it can take."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import torch
from torch import Tensor

from lensnet.errors import SettingsError, note
from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.display import colour_cast, find_exposure
from lensnet.optics.operators import Gain, Operator
from lensnet.optics.point_source import are_unlike
from lensnet.optics.subject import FEWEST_PIXELS, find_subject
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range
from lensnet.solvers import gradient
from lensnet.solvers.admm import Admm, detail_power
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.iteration import Solver, iterate
from lensnet.solvers.noise import DARK_SHARE, NoiseModel
from lensnet.solvers.novelty import Novelty
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import LEVEL, PRIORS, Prior
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.self_calibration import SCOUTED_SIDE, SelfCalibration
from lensnet.solvers.total_variation import denoise, total_variation
from lensnet.solvers.wiener import Wiener

# On total variation or the L1 norm, in the PSF's `detail_power`: for a calibrated camera, and for one PSF, whose error
# needs more. Both were chosen for ADMM on the DiffuserCam.
_PENALTY = 0.03, 0.2
_DOUBTED_CAST = 1.06  # a guess at white that stays well within the error of a camera in doubt cannot spoil its picture
# The PSF's power where a subject's shape lies, above which the usual steps were seen to suffice on real cameras.
_SHAPE_CYCLES, _USUAL_POWER = 8, 1.5e-4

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

    @property
    def adapts(self) -> bool:
        """Whether `auto` is left free to suit itself to each capture."""
        return (self.method, self.prior_name, self.iterations) == ("auto", "natural", 0)


class Deconvolver(Reconstructor):
    def __init__(
        self, camera: Camera, prior: Prior, settings: SolverSettings, preconditioner: Preconditioner | None = None
    ) -> None:
        """A fitted `preconditioner` speeds `auto` up. Without one, it takes a gain for each frequency."""
        super().__init__()
        prior.power.view(camera.framing.channels, *camera.field)  # raises unless it fits
        self.camera, self.prior, self.settings, self.preconditioner = camera, prior, settings, preconditioner
        self.novelty: Novelty | None = None  # of a camera that was calibrated on enough pairs
        self._run, self._kept = Precomputed[Run](), Precomputed[dict[Any, Any]]()

    def watched(self) -> "Deconvolver | None":
        return self if self.novelty and self.settings.method == "auto" else None

    def kept[Kept](self, make: Callable[["Deconvolver"], Kept]) -> Kept:
        """`make(self)`, which is made when it is first needed."""
        if make not in (kept := self._kept.get(self, dict)):
            kept[make] = make(self)
        return kept[make]

    @property
    def doubt(self) -> float:
        return self.camera.layout.doubt

    def exposure(self, light: Tensor) -> Tensor:
        """The Wiener filter is exposed as it is exported: for the whole frame."""
        if not self.camera.layout.nominal or self.settings.method == "wiener":
            return super().exposure(light)
        camera = self.camera
        cast = colour_cast(camera, light, _DOUBTED_CAST**self.doubt) if self.doubt and light.shape[1] == 3 else 1
        whites = [find_exposure(camera, one[None], find_subject(camera.visible(one))) for one in light / cast]
        return torch.cat(whites) * cast

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        run = self._run.get(self, lambda: SOLVERS[self.settings.method].prepare(self))
        steps, support = run(measurements, start), self.prior.support
        return steps if support.numel() == 1 else ((done, support * light) for done, light in steps)

    def adapted_to(self, capture: Tensor, still: bool, linear: bool = False) -> Reconstructor:
        """A PSF that pairs have only placed is refitted to each capture, as one with no pairs is."""
        camera = self.camera
        is_placed = camera.layout.nominal and not (self.framing.follows_captures or camera.windows.numel())
        if not (is_placed and self.settings.adapts and math.prod(camera.sensor) >= FEWEST_PIXELS):
            return self
        scout = SelfCalibration(camera, self.preprocess(capture)[0], SCOUTED_SIDE)
        return (
            Deconvolver(scout.refitted_to_one(), self.prior, self.settings).eval() if still or scout.doubt() else self
        )

    def forward(self, captures: Tensor) -> Tensor:
        if self.settings.method == "auto" and not self.preconditioner and len(captures) > 1:
            return torch.cat([self(one) for one in captures.split(1)])  # each sets its own weights
        return super().forward(captures)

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
            other.camera.black = other.camera.decoded(other.camera.binned(black[None]))[0]
        if background is not None:
            other.camera.ambient = other.camera.ambient_meter = torch.empty(0)  # the frame holds that too
        return other

    def operator(self, optics: Operator | None = None) -> Operator:
        """The camera's, or `optics`, for light that fades outside the prior's support."""
        optics = optics or self.camera.operator()
        return optics @ Gain(self.prior.support) if self.prior.support.numel() > 1 else optics

    def first_steps(
        self, operator: Operator, measurements: Tensor, steps: int, other: tuple[Tensor, Preconditioner] | None = None
    ) -> ConjugateGradients:
        """Of the calibrated inverse, under the camera's noise or under an `other` with its preconditioner."""
        noise, precondition = other or (self.camera.noise, cast(Preconditioner, self.preconditioner))
        weights = self.prior.weights.of("natural")
        solver = ConjugateGradients(
            operator, measurements, noise=noise, prior=self.prior, weights=weights, precondition=precondition
        )
        for _ in range(steps):
            solver.step()
        return solver

    @torch.no_grad()
    def settle_noise(self, measurements: Tensor) -> None:
        """Take the usual noise of these for that of all, in place of reading each one's, and fit a preconditioner."""
        camera = self.camera
        model = NoiseModel(camera.convolution(), camera.framing.channels, camera.layout.psf_error)
        camera.noise = model.sensor_error + model.read(measurements)[0].median(0).values
        self.preconditioner = Preconditioner(camera.framing.channels, camera.field)
        responses = self.preconditioner.responses(self.grey_operator())
        precision = self.prior.precision() + DARK_SHARE * self.prior.weights.negative
        self.preconditioner.fit(self.operator(), camera.noise, precision, responses)

    def grey_operator(self) -> Operator:
        """The same for one channel, the mean of the camera's. PSFs that their mean is unlike are each kept."""
        camera = self.camera
        parts = {name: getattr(camera, name) for name in ("psfs", "falloff", "flat")}
        parts = {name: part.mean(-3, keepdim=True) for name, part in parts.items() if part.numel()}
        if are_unlike(camera.psfs):
            del parts["psfs"]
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
    """With a fitted preconditioner, the noise is the camera's own. Without, it is read from each measurement."""
    camera, settings, convolution = parts.camera, parts.settings, parts.camera.convolution()
    weights, strength = parts.prior.weights.of(settings.prior_name), max(settings.strength, 1e-4)
    operator, prior = parts.operator(camera.operator(convolution)), parts.prior
    if parts.preconditioner:
        known = partial(ConjugateGradients, operator, noise=strength * camera.noise, prior=prior, weights=weights)
        steps = _stepping(partial(known, precondition=parts.preconditioner), settings.iterations or 14, 0)
        return lambda measurements, start: steps(measurements, None)  # a fixed number, from no start, can be exported
    model = NoiseModel(convolution, camera.framing.channels, camera.layout.psf_error)

    def run(measurements: Tensor, start: Tensor | None) -> Iterator[tuple[float, Tensor]]:
        solver = model.solver(operator, prior, weights, strength, measurements, start)
        # Points take longer, and so does a camera that is trusted far more than one PSF.
        usual = 15 if solver.weights == weights and camera.layout.psf_error > 0.25 else 40
        return _stepping(lambda *_: solver, settings.iterations or usual, 1e-3)(measurements, start)

    return run


def _wiener(parts: Deconvolver) -> Run:
    """The central PSF's filter. Where the level matters, its light is scaled to explain the capture."""
    camera, operator = parts.camera, None if parts.exposes else parts.operator()
    wiener = Wiener(camera.point_image(), max(parts.settings.strength, 1e-6), camera.place(), camera.field)

    def run(measurements: Tensor, start: Tensor | None) -> Iterator[tuple[float, Tensor]]:
        light = wiener(measurements)
        if operator:
            explained, whole = (images.mean((2, 3), keepdim=True) for images in (operator(light.relu()), measurements))
            light = light * whole.relu() / explained.clamp(min=1e-20)
        yield 1.0, light

    return run


def _penalties(parts: Deconvolver) -> tuple[float, float]:
    """The weights of total variation and of the L1 norm."""
    terms, strength = PRIORS[parts.settings.prior_name], parts.settings.strength
    weight = (
        _PENALTY[parts.camera.layout.nominal] * strength * detail_power(parts.camera.convolution()) if terms else 0.0
    )
    return weight * ("tv" in terms), weight * ("sparsity" in terms)


def _slowness(camera: Camera) -> float:
    """Accelerated steps grow with the root of the condition number. With too few, a dense mask leaves only a blob."""
    power = detail_power(camera.convolution(), _SHAPE_CYCLES) if camera.layout.nominal and camera.psfs.numel() else 1.0
    return min(max(math.sqrt(_USUAL_POWER / (power + 1e-20)), 1), 4)


def _first_order(kind: type[gradient.GradientDescent], usual: int, parts: Deconvolver) -> Run:
    operator, settings, (tv, sparsity) = parts.operator(), parts.settings, _penalties(parts)
    step = gradient.safe_step(operator, operator(parts.prior.power.repeat(1, parts.camera.planes, 1, 1)))  # any light
    begin, most = partial(kind, operator, step=step), settings.iterations or round(usual * _slowness(parts.camera))
    if not PRIORS[settings.prior_name]:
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
    most = (parts.settings.iterations or 100) / (
        1 if PRIORS[parts.settings.prior_name] else max(parts.settings.strength, 0.03)
    )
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
