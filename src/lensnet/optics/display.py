"""From light to a picture: exposure, white balance, tone and crop. The only place where light is made to look good."""

from dataclasses import dataclass
from typing import Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, crop, lies_within, turn
from lensnet.optics.resampling import resize, sample
from lensnet.settings import require_range

_KNEE = 0.9  # of white; brighter light rolls off, so that it keeps its order
_DOUBTED_KNEE = 0.6  # hides the ripples that a wrong PSF leaves in bright parts; chosen on DiffuserCam pairs
# A clipped scene stands for more light than it shows: solved highlights of real pairs reach 1.35 times their white.
_OVEREXPOSED = 1.4, 1.6  # of white: where exposing down begins, and where it is complete
_MOST_CAST = 2.5  # so that a colour which is absent stays dark


@dataclass(frozen=True)
class Display:
    crop: bool = False  # to the subject, or else to the field of view
    flip: Literal["none", "horizontal", "vertical"] = "none"
    turn: Literal[0, 90, 180, 270] = 0  # degrees anticlockwise, after the flip
    gamma: float = 1.0
    linear: bool = False  # light as it was solved, with no exposure, tone curve or upper clip
    white_balance: bool = False  # not by default: a blue sky would pass for a cast
    crop_box: tuple[int, ...] = ()  # top, left, height and width, in place of what `crop` would find

    def __post_init__(self) -> None:
        require_range(self, 0.1, 10, "gamma")
        if self.linear and self.gamma != 1:
            raise SettingsError("Linear light has no gamma. Leave out --linear or --gamma.")
        if self.linear and self.white_balance:
            raise SettingsError("Linear light keeps the capture's colours. Leave out --linear or --white-balance.")
        if len(self.crop_box) not in (0, 4):
            raise SettingsError("--crop-box is four numbers. Give top, left, height and width.")

    def apply(self, pictures: Tensor, view: Box | None) -> Tensor:
        """`view` is what `crop` keeps."""
        given = cast(Box, self.crop_box)
        if given and not lies_within(given, size := size_of(pictures)):
            raise SettingsError(f"--crop-box {given} does not fit a picture of {size[0]}x{size[1]}. Give one inside.")
        pictures = crop(pictures, box) if (box := given or (self.crop and view)) else pictures
        pictures = pictures.flip(-2) if self.flip == "vertical" else pictures
        pictures = turn(pictures, self.turn // 90, self.flip == "horizontal")
        return pictures if self.gamma == 1 else pictures ** (1 / self.gamma)


def highlights(camera: Camera, light: Tensor) -> Tensor:
    """For each of N images, its brightest fiftieth, ringing aside, against the light of the scenes' white."""
    blocks = F.avg_pool2d(camera.visible(light), 4, ceil_mode=True).amax(1).flatten(1)
    return blocks.topk(max(blocks.shape[1] // 50, 1), dim=1).values[:, -1, None, None, None] / _white_light(camera)


def find_exposure(camera: Camera, light: Tensor, subject: Box | None = None) -> Tensor:
    """The factor by which each of N images is divided for display.

    Where the camera knows its captures' exposure it is 1, unless light goes well beyond white. Elsewhere it makes the
    highlights of the frame, or of a `subject`, white, bar a few glints.
    """
    if camera.layout.level:
        visible = camera.visible(without_falloff(camera, light))
        values = (crop(visible, subject) if subject else visible).amax(1).flatten(1)
        share, glint = (200, 6) if subject else (100, 3)  # a subject's box is half dark, and is solved more sharply
        brightest = values.topk(max(values.shape[1] // share, 1), dim=1).values
        white = torch.maximum(brightest[:, -1], brightest[:, 0] / glint).clamp(min=1e-20)
        return white[:, None, None, None] / _white_light(camera)
    level, glare = highlights(camera, light), camera.glare.mean() if camera.glare.numel() else 0
    excess = (level / (1 + glare / _white_light(camera)) - _OVEREXPOSED[0]) / (_OVEREXPOSED[1] - _OVEREXPOSED[0])
    return 1 + excess.clamp(0, 1) * (level - 1)


def colour_cast(camera: Camera, light: Tensor, most: float = _MOST_CAST) -> Tensor:
    """The factor by which each colour of N images is divided to make their bright parts grey, on the whole."""
    blocks = F.avg_pool2d(camera.visible(light), 4, ceil_mode=True).relu()
    blocks = blocks / blocks.amax((1, 2, 3), keepdim=True).clamp(min=1e-20)
    levels = (blocks.pow(6).mean((2, 3), keepdim=True) + 1e-20) ** (1 / 6)  # "shades of grey", with its usual power
    return (levels / levels.log().mean(1, keepdim=True).exp()).clamp(1 / most, most)


def without_falloff(camera: Camera, light: Tensor) -> Tensor:
    return light / camera.assumed_falloff if camera.assumed_falloff.numel() else light


def develop(
    camera: Camera, light: Tensor, exposure: Tensor | None, positions: Tensor | None, size: Size, doubt: float = 0.0
) -> Tensor:
    """Pictures of `size`, in [0, 1]. With no `exposure` it is light itself, on the same grid."""
    if exposure is not None:
        light = camera.to_picture(without_falloff(camera, light) / exposure)
        if camera.layout.nominal:  # a measured tone curve has a shoulder of its own
            knee = _KNEE + doubt * (_DOUBTED_KNEE - _KNEE)
            excess = (light - knee).relu_()
            light = light.clamp(0.0, knee).addcdiv_(excess, excess + (1 - knee), value=1 - knee)
            light = light * (1 + _KNEE) / (1 + knee) if doubt else light  # white stays as bright
        else:
            light = light.clamp(0, 1)
    pictures = camera.visible(light) if positions is None else sample(light, positions)
    if exposure is not None and camera.output_correction.numel():
        detail, surround = camera.output_correction  # what all scenes share: a screen's edge, texture and surround
        pictures = (detail * pictures).addcmul_(surround, camera.visible(light).mean((2, 3), keepdim=True))
    # Enlarging is several times faster with the channels last, which is also how files want them.
    pictures = resize(pictures.clone(memory_format=torch.channels_last), size)
    return pictures.clamp_(0, None if exposure is None else 1)


def _white_light(camera: Camera) -> Tensor | float:
    return camera.tone[:, -1].mean() if camera.tone.numel() else 1.0
