"""All of a camera's parts at once, by stochastic gradient descent from its first PSF, under a physical prior."""

import copy
import math
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.aperture import Aperture
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import (
    circular_blur,
    circular_filter,
    cosine_filter,
    cosine_frequencies,
    fourier_frequencies,
    power_spectrum,
    size_of,
)
from lensnet.optics.operators import WINDOW_TERMS, polynomial_windows
from lensnet.optics.resampling import radial_offsets, spread
from lensnet.optics.tone import KNOTS

_MAP_KNOTS, _HIGHLIGHT_KNOTS = (5, 7), (14, 24)
_LEARNING_RATE = 0.04
_BATCH = 2
# The prior, chosen on sets of ten DiffuserCam pairs and checked on simulated cameras. For each term of the PSF: its
# spread where the pattern is bright and on the aperture's rim, the cycles a pixel above which that fades, and the
# weight of its departure from 0 against one pair's misfit.
_CONSTANT, _LINEAR, _QUADRATIC = (1.0, 0.0, 0.25, 0.8), (0.3, 0.6, 0.17, 2.4), (0.15, 0.3, 0.17, 2.4)
_TERMS = _CONSTANT, *[_LINEAR] * 2, *[_QUADRATIC] * 3
_FEW = 8  # the pairs that these were fitted to
_HIGHLIGHT_WEIGHT = 0.05
# These have so few values that a handful of pairs settles them, so their prior falls with the square of the pairs.
_FEW_VALUED = {
    **dict.fromkeys(("warp", "falloff", "shading", "colour", "slopes", "glare", "sensor_power"), 0.05),
    "deformation": 0.02,
    "gamma": 0.01,
}
_CORNER_LOSS = 0.7  # a start for the falloff: a real sensor sees oblique light more dimly


class CameraParameters(nn.Module):
    """Changes to a camera, each scaled so that one learning rate suits them all. Zero is the camera as given."""

    pixel_gains: Tensor

    def __init__(self, camera: Camera, pairs: int, has_black: bool, gamma: float = 1.0) -> None:
        super().__init__()
        self.start = {name: tensor.clone() for name, tensor in camera.named_buffers()}
        self.layout, self.grid = camera.layout, camera.grid
        channels, fft_size = camera.framing.channels, size_of(camera.psfs)
        camera.knots, self.has_black = torch.tensor(KNOTS).repeat(channels, 1), has_black
        # Where the first fit is dark, what it found is mostly noise.
        brightness = circular_blur(circular_blur(camera.psfs[0], 1).relu().square().mean(0), 2).relu().sqrt()
        peak, frequencies = brightness.max(), fourier_frequencies(fft_size)
        self.start["psfs"] *= brightness**2 / (brightness**2 + (0.06 * peak) ** 2)
        aperture = Aperture(camera.psfs[0].mean(0), math.sqrt(math.prod(camera.sensor)))
        bright, rim, fading, self.weights = torch.tensor(_TERMS).T[..., None, None, None]
        bright = (bright * math.sqrt(max(pairs / _FEW, 1))).clamp(max=1)  # many pairs can show any change
        self.envelopes = bright * (brightness + 0.005 * peak) + rim * peak * aperture.rim
        self.detail_gains = 1 / (1 + (frequencies / fading) ** 2)
        self.glow_gains = 0.036 * peak / (1 + (frequencies / 0.01) ** 2)
        self.vignetting = torch.ones(())
        self.deformations = aperture.deformations()[:, None]
        shapes = {
            "deformation": (WINDOW_TERMS[-1], len(self.deformations)),
            "detail": (WINDOW_TERMS[-1], 1, *fft_size),
            "glow": (WINDOW_TERMS[-1], 1, *fft_size),
            "dispersion": (channels, *fft_size),
            "warp": (2, *_MAP_KNOTS),
            "falloff": (channels, *_MAP_KNOTS),
            "shading": (channels, *_MAP_KNOTS),
            "rows": (camera.field[0], 1),
            "columns": (camera.field[1],),
            "colour": (channels, channels),
            "slopes": (channels, camera.knots.shape[1] - 1),
            "gamma": (),
            "glare": (channels, 1, 1),
            "ambient": (channels, 1, 1),
            "black": (channels, 1, 1),
            "sensor_power": (),
            "highlights": (pairs, channels, *_HIGHLIGHT_KNOTS),
        }
        self.changes = nn.ParameterDict({name: nn.Parameter(torch.zeros(shape)) for name, shape in shapes.items()})
        self.changes["gamma"].data += gamma - 1
        self.means = {name: self.changes[name].detach().clone() for name in _FEW_VALUED}
        self.register_buffer("pixel_gains", torch.ones(channels, *camera.sensor))
        self.terms, self.dispersive = 1, False

    def write(self, camera: Camera) -> None:
        """Set the camera's tensors to differentiable functions of these parameters."""
        start, change = self.start, self.changes
        camera.windows = polynomial_windows(camera.field, self.terms)
        used = slice(self.terms)
        psfs = self.envelopes[used] * circular_filter(change["detail"][used], self.detail_gains[used])
        psfs = psfs + circular_filter(change["glow"][used], self.glow_gains)
        psfs = psfs + torch.tensordot(change["deformation"][used], self.deformations, 1)
        first = start["psfs"][:1]
        if self.dispersive:
            first = first + 0.1 * self.envelopes[0] * change["dispersion"]
        camera.psfs = psfs + F.pad(first, (0, 0, 0, 0, 0, 0, 0, self.terms - 1))

        camera.warp = 10 * spread(change["warp"], camera.field)
        camera.falloff = _gain_map(2 * change["falloff"], camera.field) * self.vignetting * self._spill()
        camera.flat = _gain_map(change["shading"], camera.sensor) * self.pixel_gains
        camera.colour = start["colour"] + 0.3 * change["colour"]

        knots = camera.knots
        log_slopes = (
            change["slopes"] + change["slopes"].mean(0) + change["gamma"] * (knots[:, 1:] + knots[:, :-1]).log()
        )
        tone = F.pad((log_slopes.exp() * knots.diff()).cumsum(1), (1, 0))
        camera.tone = tone * knots[:, -4:-3] / tone[:, -4:-3]  # light keeps the scale of the scenes' mid-tones
        camera.glare = change["glare"].clone()
        if start["ambient"].numel():
            camera.ambient = start["ambient"] * (1 + change["ambient"])
        camera.black = (start["black"] + 0.05 * start["exposure"] * change["black"]) * self.has_black
        camera.sensor_power = (0.1 * change["sensor_power"]).exp()

    def with_vignetting(self) -> "CameraParameters":
        other, gains = (
            copy.deepcopy(self),
            1 / (1 + _CORNER_LOSS * radial_offsets(self.layout.field[2:]).square().sum(0)),
        )
        other.vignetting = gains / gains.mean()
        return other

    def shown_light(self, camera: Camera, shrunk: Tensor, pairs: Tensor) -> Tensor:
        """A stored scene does not say how bright its clipped parts were. Left out, that would bend the camera."""
        pictures, knots = camera.to_field(shrunk), self.changes["highlights"][pairs]
        clipped = (pictures.detach() - KNOTS[-3]).relu() / (1 - KNOTS[-3])
        return camera.to_light(pictures) + clipped * spread(0.5 * knots[:, :1] + 0.15 * knots, camera.field)

    def penalty(self, pairs: Tensor) -> Tensor:
        """The prior's share of the loss of these pairs. The more pairs there are, the less it counts."""
        change, highlights = self.changes, self.changes["highlights"]
        departures = change["detail"][: self.terms].square().mean((1, 2, 3), keepdim=True) * self.weights[: self.terms]
        shared = departures.sum() + self.weights[0].sum() * change["dispersion"].square().mean()
        few = sum(weight * (change[name] - self.means[name]).square().sum() for name, weight in _FEW_VALUED.items())
        return (shared + few / len(highlights)) / len(highlights) + _HIGHLIGHT_WEIGHT * highlights[
            pairs
        ].square().mean()

    def _spill(self) -> Tensor:
        """1 inside the scene's frame; beyond it, how much of the edge's light each row and column repeats."""
        top, left, height, width = self.layout.field
        rows, columns = torch.arange(top, top + height)[:, None], torch.arange(left, left + width)
        down = torch.where((rows >= 0) & (rows < self.grid[0]), 1, self.changes["rows"])
        return down * torch.where((columns >= 0) & (columns < self.grid[1]), 1, self.changes["columns"])


def descend(
    parameters: CameraParameters,
    camera: Camera,
    loss: Callable[[Tensor], Tensor],
    pairs: int,
    schedule: Iterable[float],
    pace: float,
) -> None:
    """Take a step of Adam for each fraction of the way that `schedule` yields."""
    optimizer = torch.optim.Adam(parameters.parameters(), betas=(0.9, 0.99), fused=True)
    for step, done in enumerate(schedule):
        optimizer.param_groups[0]["lr"] = pace * _LEARNING_RATE * min((step + 1) / 10, 1, 1.5 * (1 - done))
        parameters.write(camera)
        optimizer.zero_grad()
        loss(torch.randperm(pairs)[:_BATCH]).backward()
        optimizer.step()


def pixel_gains(predicted: Tensor, measured: Tensor) -> Tensor:
    """Dust and pixel-to-pixel gain: the fine part of the error that follows each pixel's brightness in every pair."""
    fine = 1 - torch.exp(-((cosine_frequencies((measured.shape[2], measured.shape[3])) / 0.05) ** 2))
    level = predicted.clamp(min=0.03 * float(predicted.mean()))
    weights = level / (level.mean((1, 2, 3), keepdim=True) + 0.2 * level.mean()) ** 1.5
    votes = cosine_filter(measured - predicted, fine) * weights / (level * weights).sum(0)
    gains = votes.sum(0, keepdim=True)
    # With alternate signs the pattern cancels and only its noise is left.
    departures = votes - gains * level * weights / (level * weights).sum(0)
    chance = departures[::2].sum(0, keepdim=True) - departures[1::2].sum(0, keepdim=True)
    return 1 + cosine_filter(gains, (1 - power_spectrum(chance) / power_spectrum(gains)).relu())[0].clamp(-0.9, 1)


def _gain_map(knots: Tensor, size: tuple[int, int]) -> Tensor:
    return spread(knots.mean(0) + 0.2 * knots, size).exp()
