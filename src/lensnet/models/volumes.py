"""What a model with PSFs by depth gives beside its picture."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.budget import Reporter, silent
from lensnet.errors import SettingsError, note
from lensnet.io.pixels import VALUE_LIMIT, Image
from lensnet.models.model import Continuity, Model
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, scale_box
from lensnet.optics.projection import depth_map
from lensnet.optics.resampling import resize, to_array
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.solvers.stack_deconvolver import StackDeconvolver


def count_planes(model: Model) -> int:
    return len(model.module.stack) if isinstance(model.module, StackDeconvolver) else 1


def require_stack(model: Model, purpose: str) -> StackDeconvolver:
    if not isinstance(model.module, StackDeconvolver):
        has_bands = isinstance(model.module, PsfDeconvolver) and model.framing.channels > 1
        bands = " If the PSF's channels are depths, name its axes, as in --axes ZYX." * has_bands
        raise SettingsError(
            f"{purpose} needs PSFs at several depths. Give a folder or a stack as --psf, or --near and --far.{bands}"
        )
    return model.module


def for_volumes(model: Model) -> Model:
    """A volume is linear light, whatever is done to the model's pictures."""
    return replace(model, display=replace(model.display, linear=True, gamma=1.0, white_balance=False))


@dataclass(frozen=True)
class Solution:
    """One capture, solved. Its volume and its depth map are cropped, flipped and turned as its picture is."""

    model: Model
    picture: Image
    light: Tensor  # D x C x H x W, as it was solved
    size: Size  # the capture's

    @classmethod
    def of(cls, model: Model, capture: Image, name: str | Path, progress: Reporter = silent) -> "Solution":
        picture = model.reconstruct(capture, name, progress, past := Continuity(still=True))
        light = torch.zeros(count_planes(model), 1, 1) if past.light is None else past.light.cpu()  # none if dark
        return cls(model, picture, light.view(count_planes(model), -1, *size_of(light)), capture.shape[:2])

    def volume(self) -> Image:
        """D x H x W x C, in proportion to the capture."""
        size = self.size
        if math.prod((*self.light.shape[:2], *size)) > VALUE_LIMIT:
            size = size_of(self.light)
            note(f"The volume has the {size[0]}x{size[1]} pixels that were solved. The capture's would be too many.")
        return self._placed(resize(self.light, size).relu())

    def depth_map(self, fractions: bool = False) -> Image:
        """H x W x 1: distances if they are known, or else planes' numbers; or `fractions` of the way to the last."""
        distances, last = require_stack(self.model, "A depth map").distances, len(self.light) - 1
        depths = F.interpolate(depth_map(self.light)[None, None], self.size, mode="nearest-exact")[0]
        if fractions:
            depths = depths / last
        elif distances.numel():
            near, far = distances[[0, -1]].tolist()
            depths = 1 / (1 / near + (1 / far - 1 / near) * depths / last)
        return self._placed(depths)

    def _placed(self, images: Tensor) -> Image:
        display, size = self.model.display, size_of(images)
        box = display.crop_box and scale_box(cast(Box, display.crop_box), self.size, size)
        return to_array(replace(display, gamma=1.0, crop_box=box).apply(images, self.model.view(None, size)))
