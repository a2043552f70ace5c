"""How a camera's captures and scenes lie to each other."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lensnet.errors import ImageError
from lensnet.optics.fourier import Size
from lensnet.optics.resampling import bin_pixels, match_channels, resize

Box = tuple[int, int, int, int]  # top, left, height, width


def crop(images: Tensor, box: Box) -> Tensor:
    top, left, height, width = box
    return images[..., top : top + height, left : left + width]


def turn(images: Tensor, quarter_turns: int, mirrored: bool) -> Tensor:
    """Mirror left to right, then turn anticlockwise."""
    images = images.flip(-1) if mirrored else images
    return images.rot90(quarter_turns, (-2, -1)) if quarter_turns else images


@dataclass(frozen=True)
class Framing:
    """Captures are brought to the scenes' orientation and channel order, and scenes to the captures' pixel pitch.

    Pictures therefore come out as the user's scenes are. A shift between the two needs no entry: it is part of the PSF.
    """

    capture_size: Size
    scene_size: Size
    channels: int
    grid: Size  # a scene's size in binned sensor pixels
    region: Box  # the part of a scene that ever shows a picture
    binning: int = 1
    quarter_turns: int = 0
    mirrored: bool = False
    channel_order: tuple[int, ...] = (0, 1, 2)
    scenes_vary_in_size: bool = False
    brightest_capture: float = 1.0  # the highest mean value seen

    @classmethod
    def plain(cls, size: Size, channels: int, brightest_capture: float = 1.0) -> "Framing":
        """Captures and scenes that share one frame."""
        return cls(size, size, channels, size, (0, 0, *size), brightest_capture=brightest_capture)

    @property
    def sensor(self) -> Size:
        """The size of an oriented capture."""
        height, width = (n // self.binning for n in self.capture_size)
        return (width, height) if self.quarter_turns % 2 else (height, width)

    def check(self, capture: np.ndarray, name: str) -> None:
        """Refuse an H x W x C capture that this camera cannot have taken."""
        if capture.shape[:2] != self.capture_size:
            raise ImageError(
                "{} is {}x{}, but this camera's captures are {}x{}. ".format(
                    name, *capture.shape[:2], *self.capture_size
                )
                + "Give captures of that size, or a model or PSF of this one."
            )
        if capture.shape[2] < self.channels:
            raise ImageError(f"{name} is grey, but this camera's captures are in colour. Give the colour file.")
        if (level := float(capture[::4, ::4].mean())) > 10 * self.brightest_capture:
            raise ImageError(
                f"{name} has a mean of {level:.3g}, but this camera's reach only {self.brightest_capture:.3g}. "
                "Save it as those were; floats are fractions of full scale, not counts."
            )

    def orient(self, captures: Tensor) -> Tensor:
        return self.arrange(match_channels(bin_pixels(captures, self.binning), self.channels))

    def arrange(self, binned: Tensor) -> Tensor:
        if self.channels == 3 and self.channel_order != (0, 1, 2):
            binned = binned[:, list(self.channel_order)]
        return turn(binned, self.quarter_turns, self.mirrored)

    def to_capture(self, oriented: Tensor) -> Tensor:
        """The inverse of `orient`, for images of the sensor at any resolution."""
        images = oriented.rot90(-self.quarter_turns, (-2, -1))
        images = images.flip(-1) if self.mirrored else images
        if self.channels == 3:
            images = images[:, [self.channel_order.index(channel) for channel in range(3)]]
        return resize(images, self.capture_size)

    def to_grid(self, scenes: Tensor) -> Tensor:
        return resize(match_channels(scenes, self.channels), self.grid).clamp(0, 1)
