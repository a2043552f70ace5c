"""How a drawn mask's pattern really lies on the sensor, from one capture of an unknown scene.

Patterns are 1 x H x W and may reach beyond the sensor. Captures are 1 x h x w.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from scipy.optimize import minimize
from torch import Tensor

from lensnet.budget import Progress, Reporter
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.point_source import imprint
from lensnet.optics.resampling import MOST_PIXELS, binning_for, pixel_centres, sample, shrink, within
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.prior import LEVEL, Prior
from lensnet.solvers.total_variation import differences

MOST_SCALING, MOST_TURN = 0.12, 6.0
SMALLEST_SIDE = 48  # at half of this, a fit was a sixth off in scale
_COARSE, _FINE = 4_000, 30_000  # pixels, for searching and for refining
_SCALE_STEP, _TURN_STEP = 0.04, 3.0  # at the coarse size, the cost's basin reaches about so far to each side
_MOST_OFFSET, _MARGIN = 0.1, 0.15  # of the frame; light is solved beyond it, so that a shifted subject is whole
_IMPRINTED = 4.0  # standard deviations: on real and simulated captures, right masks have over 5 and wrong ones 1
_EDGE_WIDTH, _ABRUPT = 5, 0.5  # pixels, and the rise of log light over them: screens' edges have 1 to 2


@dataclass(frozen=True)
class Pose:
    flips: tuple[int, ...] = ()  # the axes to reverse, first of all
    scale: float = 1.0
    turn: float = 0.0  # degrees anticlockwise
    offset: tuple[float, float] = (0.0, 0.0)  # pixels down and right

    def __call__(self, pattern: Tensor, size: Size) -> Tensor:
        """A C x H x W pattern, posed about its middle, on a sensor of `size`."""
        cos, sin = (f(math.radians(self.turn)) / self.scale for f in (math.cos, math.sin))
        down, across = pixel_centres(size) - (torch.tensor(size) / 2 + torch.tensor(self.offset))[:, None, None]
        rows, columns = cos * down + sin * across, cos * across - sin * down
        positions = torch.stack([rows + pattern.shape[1] / 2, columns + pattern.shape[2] / 2])
        return sample(pattern.flip(self.flips)[None], positions)[0].relu()


def misfit(pose: Pose, pattern: Tensor, capture: Tensor, most_pixels: int = _FINE) -> float:
    """Only the right PSF explains a capture by light that is both smooth and not negative."""
    light, residual = (torch.hypot(*differences(one)) for one in _solve(pose, pattern, capture, most_pixels))
    return float((light.mean() * residual.square().mean() + 1e-30).log())


def fit_pose(pattern: Tensor, capture: Tensor, report: Reporter) -> Pose | None:
    """Flips, scale and turn; or none, if the capture does not bear this pattern."""
    scales = torch.arange(1 - MOST_SCALING, 1.001 + MOST_SCALING, _SCALE_STEP).tolist()
    turns = torch.arange(-MOST_TURN, 0.001 + MOST_TURN, _TURN_STEP).tolist()
    grid = list(itertools.starmap(Pose, itertools.product([(), (1,), (2,), (1, 2)], scales, turns)))
    costs: dict[Pose, float] = {}
    for pose in grid:
        report(Progress("Searching", len(costs) / len(grid)))
        costs[pose] = misfit(pose, pattern, capture, _COARSE)
    start = min(grid, key=costs.__getitem__)

    def moved(steps: Sequence[float]) -> Pose:
        return replace(start, scale=start.scale + _SCALE_STEP * steps[0], turn=start.turn + _TURN_STEP * steps[1])

    report(Progress("Refining", 0))
    options = {"initial_simplex": [[0, 0], [0.4, 0], [0, 0.4]], "xatol": 0.02, "fatol": math.inf, "maxfev": 50}
    best = minimize(lambda steps: misfit(moved(steps), pattern, capture), [0, 0], method="Nelder-Mead", options=options)
    pose = moved(best.x.tolist())
    is_near = abs(pose.scale - 1) < MOST_SCALING + _SCALE_STEP and abs(pose.turn) < MOST_TURN + _TURN_STEP
    return pose if is_near and imprint(pose(pattern, size_of(capture)), capture) > _IMPRINTED else None


def centred(pose: Pose, pattern: Tensor, capture: Tensor) -> Pose | None:
    """With the offset that puts the subject on the axis; or none, if its edges do not show.

    Nothing else can tell an offset, since a shifted PSF gives as good a picture, shifted back.
    """
    light, size = _solve(pose, pattern, capture, MOST_PIXELS, 30)[0][0, 0].relu(), size_of(capture)
    down, across = (_off_centre(light.mean(axis)) for axis in (1, 0))
    if down is None or across is None:
        return None
    binning = binning_for(size, MOST_PIXELS)
    moved = replace(pose, offset=(binning * down, binning * across))
    # The subject may well be off the axis. That then shifts the picture a little, but must not cut the PSF off.
    is_small = all(abs(shift) <= _MOST_OFFSET * length for shift, length in zip(moved.offset, size, strict=True))
    return moved if is_small and moved(pattern, size).sum() > 0.97 * pose(pattern, size).sum() else None


def _off_centre(profile: Tensor) -> float | None:
    """Of a subject between two abrupt edges, with darkness beyond them."""
    level, edges = profile.square().sum() / profile.sum(), []
    for side in (profile, profile.flip(0)):
        # In proportion, light rises most where it begins. The floor keeps ripples in the dark from counting.
        rises = (side + 0.05 * level).log().diff().unfold(0, _EDGE_WIDTH, 1).sum(1)
        rises *= side.cummax(0).values[: len(rises)] < 0.5 * level
        if not rises[first := int(rises.argmax())] > _ABRUPT:
            return None
        slopes = side.diff()[first : first + _EDGE_WIDTH].relu() ** 2
        edges.append(first + float(slopes @ torch.arange(float(_EDGE_WIDTH)) / slopes.sum()))
    is_point = len(profile) - sum(edges) < 2 * _EDGE_WIDTH  # its place is the pixel n // 2, as in `psf_kernel`
    return (edges[0] - edges[1] - is_point * (1 - len(profile) % 2)) / 2


@torch.no_grad()
def _solve(pose: Pose, pattern: Tensor, capture: Tensor, most_pixels: int, steps: int = 10) -> tuple[Tensor, Tensor]:
    """The light, and what it leaves unexplained."""
    size = within(size_of(capture), most_pixels)
    psf = shrink(pose(pattern, size_of(capture))[None], size)[0]
    camera = Camera.from_psf(psf / psf.sum().clamp(min=1e-20), 1, margin=_MARGIN, level=LEVEL)
    solver = Deconvolver(camera, Prior.natural(camera.field, camera.sensor, 1), SolverSettings(iterations=steps))
    measurement = camera.preprocess(shrink(capture[None], size))[0]
    *_, (_, light) = solver.solve(measurement)
    return light, measurement - camera.operator()(light)
