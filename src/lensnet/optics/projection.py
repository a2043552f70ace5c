"""From a volume to one image: a projection, a plane, or a map of depth."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.optics.fourier import cosine_filter, cosine_frequencies, size_of

_HIGH_PASS = 0.8  # the share of even light that is left out: it leaks between planes, as detail does not
_NEIGHBOURHOOD = 2.0  # pixels: the half width over which a depth is judged


@dataclass(frozen=True)
class Section:
    """What a picture shows of a volume. Each ray's light summed along depth is the scene, in focus throughout."""

    projection: Literal["sum", "max", "top", "side"] = "sum"
    plane: int = -1  # by default all

    def __post_init__(self) -> None:
        if self.plane >= 0 and self.projection != "sum":
            raise SettingsError("Give either --plane or --projection.")

    def __call__(self, light: Tensor, channels: int) -> tuple[Tensor, Tensor]:
        """The N x C x H x W light to show, and that to expose for: an empty plane should stay dark."""
        if light.shape[1] == channels:
            return light, light
        volume = light.unflatten(1, (-1, channels))
        if self.plane >= 0:
            return volume[:, self.plane], volume.amax(1)
        if self.projection in ("sum", "max"):
            shown = volume.sum(1) if self.projection == "sum" else volume.amax(1)
        else:  # depth runs down, or to the right, and is stretched over the frame
            flat = volume.amax(3).movedim(1, 2) if self.projection == "top" else volume.amax(4).movedim(1, 3)
            shown = F.interpolate(flat, size_of(light), mode="bilinear")
        return shown, shown


def depth_map(volume: Tensor) -> Tensor:
    """For each pixel of a D x C x H x W volume, the number of the plane that holds most detail, with a fraction.

    Even light shows no depth. The detail's energy is spread by a kernel with a long tail, so that a dark or even part
    takes the depth of what is near.
    """
    gains = torch.exp(-2 * math.pi * _NEIGHBOURHOOD * cosine_frequencies(size_of(volume))).to(volume)
    grey = volume.sum(1, keepdim=True) / volume.max().clamp(min=1e-30)
    energy = F.pad(
        cosine_filter(cosine_filter(grey, 1 - _HIGH_PASS * gains).square(), gains)[:, 0].relu(), (0, 0, 0, 0, 1, 1)
    )
    best = energy[1:-1].max(0, keepdim=True).indices
    before, peak, after = (energy.gather(0, best + offset)[0] for offset in range(3))
    return best[0] + (after - before) / (before + peak + after).clamp(min=1e-30)
