"""Any of the solvers behind one module, from a photograph of a point source."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lensnet.errors import ImageError
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.point_source import clean_psf, psf_convolution
from lensnet.optics.resampling import centre, match_channels, radial_offsets, resize, shrink
from lensnet.optics.tone import expose, white_point
from lensnet.settings import require_range
from lensnet.solvers import automatic, gradient
from lensnet.solvers.admm import Admm, detail_power
from lensnet.solvers.iteration import Solver, iterate
from lensnet.solvers.wiener import Wiener

_MOST_PIXELS = 200_000
_VARIATION = 0.2  # ADMM's weight, in the PSF's `detail_power`
_EDGE_FALLOFF = 0.5  # every sensor sees oblique light more dimly; `auto` makes up this much in the corners

Centre = tuple[float, float]
Run = Callable[[Tensor, Tensor | None], Iterator[tuple[float, Tensor]]]  # captures and a start, to progress and light


@dataclass(frozen=True)
class SolverSettings:
    strength: float = 1.0  # of the regularisation; for the first-order solvers that is stopping early
    iterations: int = 0  # the most; 0 for the method's own
    binning: int = 0  # 0 to choose

    def __post_init__(self) -> None:
        require_range(self, 0, 1e4, "strength", "binning")
        require_range(self, 0, 100_000, "iterations")


def _stepping(begin: Callable[[Tensor, Tensor | None], Solver], most: int, tolerance: float) -> Run:
    def run(captures: Tensor, start: Tensor | None) -> Iterator[tuple[float, Tensor]]:
        steps = most if start is None else math.ceil(most / 3)
        return ((count / steps, light) for count, light in iterate(begin(captures, start), steps, tolerance))

    return run


def _auto(psf: Tensor, middle: Centre, channels: int, settings: SolverSettings) -> Run:
    expectations = automatic.Expectations(psf_convolution(psf, middle, automatic.MARGIN), channels)
    strength = max(settings.strength, 1e-4)
    return _stepping(lambda y, start: expectations.solver(y, start, strength), settings.iterations or 15, 1e-3)


def _wiener(psf: Tensor, middle: Centre, channels: int, settings: SolverSettings) -> Run:
    wiener = Wiener(psf, max(settings.strength, 1e-6), middle)
    return lambda captures, start: iter([(1.0, wiener(captures))])


def _first_order(
    kind: type[gradient.GradientDescent], usual: int
) -> Callable[[Tensor, Centre, int, SolverSettings], Run]:
    def prepare(psf: Tensor, middle: Centre, channels: int, settings: SolverSettings) -> Run:
        operator = psf_convolution(psf, middle)
        step = gradient.safe_step(operator, psf[None])
        most = settings.iterations or math.ceil(usual / max(settings.strength, 0.03))
        return _stepping(lambda y, start: kind(operator, y, start, step=step), most, 2e-5)

    return prepare


def _admm(psf: Tensor, middle: Centre, channels: int, settings: SolverSettings) -> Run:
    operator = psf_convolution(psf, middle)
    weight = _VARIATION * settings.strength * detail_power(operator)
    return _stepping(lambda y, start: Admm(operator, y, start, weight=weight), settings.iterations or 100, 1e-4)


SOLVERS = {
    "auto": _auto,
    "wiener": _wiener,
    "gd": _first_order(gradient.GradientDescent, 300),
    "nesterov": _first_order(gradient.Nesterov, 200),
    "fista": _first_order(gradient.Fista, 200),
    "admm": _admm,
    "apgd": _first_order(gradient.Apgd, 200),
}


class Deconvolver(nn.Module):
    """Captures of the PSF's frame at any resolution and level, to exposed pictures of the captures' size."""

    point_source: Tensor
    background: Tensor

    def __init__(
        self, method: str, point_source: Tensor, settings: SolverSettings, background: Tensor | None = None
    ) -> None:
        super().__init__()
        self.method, self.settings = method, settings
        self.register_buffer("point_source", point_source)
        self.register_buffer("background", torch.zeros(0, 0, 0) if background is None else background)
        self._prepared: dict[tuple[object, ...], Run] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_prepared": {}}

    def forward(self, captures: Tensor) -> Tensor:
        sizes = {self.working_size(one) for one in (captures.split(1) if self.method == "auto" else [captures])}
        if len(sizes) > 1:
            return torch.cat([self(capture) for capture in captures.split(1)])
        size = sizes.pop()
        ((_, light),) = deque(self.steps(captures, size), maxlen=1)
        return self.picture(light, size, size_of(captures))[0]

    def working_size(self, capture: Tensor) -> Size:
        height, width = min(size_of(capture), size_of(self.point_source))
        if binning := self.settings.binning:
            if min(size_of(capture)) // binning < 8:
                raise ImageError(f"--binning {binning} leaves under 8 pixels a side. Give a smaller one.")
            return min((capture.shape[-2] // binning, capture.shape[-1] // binning), (height, width))
        binning = math.ceil(math.sqrt(height * width / _MOST_PIXELS))
        size = height // binning, width // binning
        if self.method == "auto" and not automatic.holds_fine_detail(shrink(capture, size)):
            return size[0] // 2, size[1] // 2
        return size

    def steps(self, captures: Tensor, size: Size, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        """The share of the work that is done and the light so far, which can be the `start` of a like capture."""
        channels = captures.shape[1]
        key = size_of(captures), size, channels, captures.device
        if key not in self._prepared:
            psf = clean_psf(shrink(self.point_source[None], size)[0], channels)
            # The frame's centre is the middle pixel of the capture, which binning moves off the grid.
            row, column = ((n // 2 + 0.5) * few / n - 0.5 for n, few in zip(size_of(captures), size, strict=True))
            self._prepared[key] = SOLVERS[self.method](psf, (row, column), channels, self.settings)
        captures = shrink(captures, size)
        if self.background.numel():
            captures = captures - match_channels(shrink(self.background[None], size), channels)
        level = captures.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-20) / automatic.LEVEL
        for done, light in self._prepared[key](
            (captures / level).contiguous(), None if start is None else start / level
        ):
            yield done, light * level

    def picture(self, light: Tensor, size: Size, full_size: Size, white: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The picture of light that was found at `size`, exposed for `white`, and its own white point."""
        light = centre(light, size)
        if self.method == "auto":
            light = light * (1 + _EDGE_FALLOFF * radial_offsets(size, light.device).square().sum(0))
        own_white = white_point(light)
        # Enlarging is several times faster with the channels last, which is also how files want them.
        exposed = expose(light, own_white if white is None else white).contiguous(memory_format=torch.channels_last)
        return resize(exposed, full_size).clamp_(0, 1), own_white

    def psf(self) -> Tensor:
        return clean_psf(self.point_source)
