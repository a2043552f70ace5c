"""What calibration can take for granted, and must not, of pairs that were collected from a screen."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.data.collected import Collected, is_pattern
from lensnet.devices import seeded
from lensnet.io.reading import read_image
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import cosine_filter, from_cosine, power_spectrum, size_of, to_cosine
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import to_tensor
from lensnet.simulation.scenes import procedural_scene
from lensnet.solvers.noise import noise_floor
from lensnet.solvers.novelty import coarse_basis, coarse_covariance
from lensnet.solvers.prior import Prior

SCREEN_GAMMA = 2.2  # sRGB's, which screens follow
_FEWEST_PHOTOGRAPHS = 8  # that say more of natural scenes than drawn ones do
_FEWEST_SCENES = 4  # that say more of a user's scenes
_DRAWN = 48
_GAIN_VARIANCE = 0.25  # of automatic exposure's gain, as photographs differ in brightness by about half
_METERED = 12  # cosine coefficients a side; the room's light is a broad blur


@dataclass(frozen=True)
class Screen:
    """The default says nothing."""

    gamma: float = 1.0  # where the tone curve starts
    dark: Tensor | None = None  # 1 x C x H x W, oriented: the black level, and the room's light
    frames: Tensor | None = None  # that each capture is the mean of
    patterns: Tensor | None = None  # whether each scene is one, if any is
    automatic_exposure: bool = False  # patterns are too alike in brightness to show it

    @classmethod
    def of(cls, collected: Collected | None, names: list[str], framing: Framing) -> "Screen":
        if collected is None:
            return cls()
        dark = None if collected.dark is None else to_tensor(read_image(collected.dark))[None]
        dark = framing.orient(dark) if dark is not None and size_of(dark) == framing.capture_size else None
        patterns = torch.tensor(list(map(is_pattern, names)))
        frames = 1 + patterns * (collected.averaged - 1)
        return cls(SCREEN_GAMMA, dark, frames, patterns if patterns.any() else None, collected.automatic_exposure)

    def natural(self, scenes: Tensor) -> Tensor:
        """The photographs among the first pairs' `scenes`, or drawn scenes where there are too few."""
        photographs = scenes if self.patterns is None else scenes[~self.patterns[: len(scenes)]]
        if len(photographs) >= (_FEWEST_SCENES if self.patterns is None else _FEWEST_PHOTOGRAPHS):
            return photographs
        with seeded(0):
            return torch.stack([procedural_scene(size_of(scenes), scenes.shape[1]) for _ in range(_DRAWN)])

    def in_single_frames(self, measured: Tensor, predicted: Tensor) -> Tensor:
        """The last pairs' measurements, with the noise back that averaging took out: later captures have it."""
        if self.frames is None:
            return measured
        variance = noise_floor(to_cosine(measured[-len(predicted) :] - predicted)).mean(1, keepdim=True)
        variance = torch.cat([variance.median().expand(len(measured) - len(variance), 1, 1, 1), variance])
        missing = variance * (self.frames[-len(measured) :] - 1).view(-1, 1, 1, 1)
        return measured + missing.sqrt() * torch.randn_like(measured)


def ambient_meter(camera: Camera, prior: Prior) -> Tensor:
    """Weights w for which `<w, measurement>` best estimates the multiple of `camera.ambient`, a, that is left in it.

    Automatic exposure amplifies the room's light by another gain in each capture. With C the covariance of the scenes'
    measurements and their errors in the coarsest cosine coefficients, w = C^-1 a / (a' C^-1 a + 1 / variance).
    """
    block = min(_METERED, camera.sensor[0]), min(_METERED, camera.sensor[1])
    covariance, basis = coarse_covariance(camera, prior, block), from_cosine(coarse_basis(camera, block))
    ambient = (basis * camera.ambient).sum((1, 2, 3)).double()
    weights = F.pad(torch.linalg.solve(covariance[1:, 1:], ambient[1:]), (1, 0))  # the mean has an unknown offset
    return torch.tensordot((weights / (weights @ ambient + 1 / _GAIN_VARIANCE)).float(), basis, 1)


def room_light(dark: Tensor) -> Tensor:
    """A dark frame less its noise, C x H x W."""
    return cosine_filter(dark, (1 - 1.5 * noise_floor(to_cosine(dark))[0] / power_spectrum(dark)).relu())[0]
