"""What is done to a picture for the eye."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from lensnet.optics.framing import Box, crop, turn
from lensnet.settings import require_range


@dataclass(frozen=True)
class Presentation:
    crop: bool = False  # to the field of view
    flip: Literal["none", "horizontal", "vertical"] = "none"
    turn: Literal[0, 90, 180, 270] = 0  # degrees anticlockwise, after the flip
    gamma: float = 1.0

    def __post_init__(self) -> None:
        require_range(self, 0.1, 10, "gamma")

    def apply(self, pictures: Tensor, field_of_view: Box | None) -> Tensor:
        pictures = crop(pictures, field_of_view) if self.crop and field_of_view else pictures
        pictures = pictures.flip(-2) if self.flip == "vertical" else pictures
        pictures = turn(pictures, self.turn // 90, self.flip == "horizontal")
        return pictures if self.gamma == 1 else pictures ** (1 / self.gamma)
