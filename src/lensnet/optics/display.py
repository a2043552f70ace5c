"""From light to a picture: exposure, tone and crop. This is the only place where light is made to look good."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Box, crop, turn
from lensnet.optics.resampling import resize, sample
from lensnet.settings import require_range

_KNEE = 0.9  # of white; brighter light rolls off, so that it keeps its order
# A clipped scene stands for more light than it shows: solved highlights of real pairs reach 1.35 times their white.
_OVEREXPOSED = 1.4, 1.6  # of white: where exposing down begins, and where it is complete


@dataclass(frozen=True)
class Display:
    crop: bool = False  # to the field of view
    flip: Literal["none", "horizontal", "vertical"] = "none"
    turn: Literal[0, 90, 180, 270] = 0  # degrees anticlockwise, after the flip
    gamma: float = 1.0
    linear: bool = False  # light as it was solved, with no exposure, tone curve or upper clip

    def __post_init__(self) -> None:
        require_range(self, 0.1, 10, "gamma")
        if self.linear and self.gamma != 1:
            raise SettingsError("Linear light has no gamma. Leave out --linear or --gamma.")

    def apply(self, pictures: Tensor, field_of_view: Box | None) -> Tensor:
        pictures = crop(pictures, field_of_view) if self.crop and field_of_view else pictures
        pictures = pictures.flip(-2) if self.flip == "vertical" else pictures
        pictures = turn(pictures, self.turn // 90, self.flip == "horizontal")
        return pictures if self.gamma == 1 else pictures ** (1 / self.gamma)


def highlights(camera: Camera, light: Tensor) -> Tensor:
    """For each of N images, its brightest fiftieth, ringing aside, against the light of the scenes' white."""
    blocks = F.avg_pool2d(camera.visible(light), 4, ceil_mode=True).amax(1).flatten(1)
    return blocks.topk(max(blocks.shape[1] // 50, 1), dim=1).values[:, -1, None, None, None] / _white_light(camera)


def find_exposure(camera: Camera, light: Tensor) -> Tensor:
    """The factor by which each of N images is divided for display.

    Where the camera knows its captures' exposure it is 1, unless light goes well beyond white. Elsewhere it makes the
    highlights white, bar a few glints.
    """
    if camera.layout.level:
        values = camera.visible(without_falloff(camera, light)).amax(1).flatten(1)
        brightest = values.topk(max(values.shape[1] // 100, 1), dim=1).values
        white = torch.maximum(brightest[:, -1], brightest[:, 0] / 3).clamp(min=1e-20)
        return white[:, None, None, None] / _white_light(camera)
    level, glare = highlights(camera, light), camera.glare.mean() if camera.glare.numel() else 0
    excess = (level / (1 + glare / _white_light(camera)) - _OVEREXPOSED[0]) / (_OVEREXPOSED[1] - _OVEREXPOSED[0])
    return 1 + excess.clamp(0, 1) * (level - 1)


def without_falloff(camera: Camera, light: Tensor) -> Tensor:
    return light / camera.assumed_falloff if camera.assumed_falloff.numel() else light


def develop(camera: Camera, light: Tensor, exposure: Tensor | None, positions: Tensor | None, size: Size) -> Tensor:
    """Pictures of `size`, in [0, 1]. With no `exposure` it is light itself, on the same grid."""
    if exposure is not None:
        light = camera.to_picture(without_falloff(camera, light) / exposure)
        if camera.layout.nominal:  # a measured tone curve has a shoulder of its own
            excess = (light - _KNEE).relu_()
            light = light.clamp(0.0, _KNEE).addcdiv_(excess, excess + (1 - _KNEE), value=1 - _KNEE)
        else:
            light = light.clamp(0, 1)
    pictures = camera.visible(light) if positions is None else sample(light, positions)
    if exposure is not None and camera.output_correction.numel():
        detail, surround = camera.output_correction  # what all scenes share: a screen's edge, texture and surround
        pictures = detail * pictures + surround * camera.visible(light).mean((2, 3), keepdim=True)
    # Enlarging is several times faster with the channels last, which is also how files want them.
    pictures = resize(pictures.contiguous(memory_format=torch.channels_last), size)
    return pictures.clamp(0, None if exposure is None else 1)


def _white_light(camera: Camera) -> Tensor | float:
    return camera.tone[:, -1].mean() if camera.tone.numel() else 1.0
