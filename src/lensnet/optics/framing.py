"""How a camera's captures and scenes lie to each other."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.io.pixels import PIXEL_LIMIT
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import bin_pixels, match_channels, resize, shrink

Box = tuple[int, int, int, int]  # top, left, height, width


def crop(images: Tensor, box: Box) -> Tensor:
    top, left, height, width = box
    return images[..., top : top + height, left : left + width]


def padded(images: Tensor, box: Box, size: Size) -> Tensor:
    """The adjoint of `crop`."""
    top, left, height, width = box
    return F.pad(images, (left, size[1] - left - width, top, size[0] - top - height))


def lies_within(box: Box, size: Size) -> bool:
    top, left, height, width = box
    return 0 <= top < top + height <= size[0] and 0 <= left < left + width <= size[1]


def scale_box(box: Box, frame: Size, size: Size) -> Box:
    """The same part of a frame at another resolution."""
    (top, bottom), (left, right) = (
        (round(start * new / old), round((start + length) * new / old))
        for start, length, old, new in zip(box[:2], box[2:], frame, size, strict=True)
    )
    return top, left, bottom - top, right - left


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
    follows_captures: bool = False  # it has seen no real scenes, so a picture takes its capture's size and colours
    stretches: bool = False  # captures of any shape are stretched to its own

    def __post_init__(self) -> None:
        sizes = self.capture_size, self.scene_size, self.grid
        if not (
            all(len(size) == 2 and min(size) > 0 and size[0] * size[1] <= PIXEL_LIMIT for size in sizes)
            and 1 <= self.channels <= 1024
            and 1 <= self.binning <= min(self.capture_size)
            and max(self.grid) <= 3 * max(self.sensor)
            and sorted(self.channel_order) == [0, 1, 2]
            and 0 <= self.quarter_turns < 4
            and lies_within(self.region, self.scene_size)
        ):
            raise SettingsError(f"{self} describes no camera.")

    @classmethod
    def plain(cls, size: Size, channels: int) -> "Framing":
        """Captures and pictures that share one frame."""
        return cls(size, size, channels, size, (0, 0, *size), follows_captures=True)

    @property
    def sensor(self) -> Size:
        """The size of an oriented capture."""
        height, width = (n // self.binning for n in self.capture_size)
        return (width, height) if self.quarter_turns % 2 else (height, width)

    def orient(self, captures: Tensor) -> Tensor:
        return self.arrange(self.as_stored(captures))

    def as_stored(self, captures: Tensor) -> Tensor:
        """The sensor's frame at any resolution, brought to its binned size and its channels but not yet turned."""
        if self.stretches:
            captures = F.interpolate(captures, self.capture_size, mode="bilinear")
        captures = (resize if size_of(captures) < self.capture_size else shrink)(captures, self.capture_size)
        return match_channels(bin_pixels(captures, self.binning), self.channels)

    def picture_size(self, captures: Tensor) -> Size:
        return size_of(captures) if self.follows_captures else self.scene_size

    def arrange(self, binned: Tensor) -> Tensor:
        if self.channels == 3 and self.channel_order != (0, 1, 2):
            binned = binned[:, list(self.channel_order)]
        return turn(binned, self.quarter_turns, self.mirrored)

    def to_capture(self, oriented: Tensor) -> Tensor:
        """The inverse of `orient`, for images of the sensor at any resolution."""
        return resize(self.unarrange(oriented), self.capture_size)

    def as_point_source(self, psf: Tensor) -> Tensor:
        """An oriented C x H x W PSF as the camera would record it, with its peak at 1."""
        image = self.to_capture(match_channels(psf[None], self.channels))[0, : self.channels if len(psf) > 1 else 1]
        return image.relu() / image.max().clamp(min=1e-20)

    def unarrange(self, oriented: Tensor) -> Tensor:
        images = oriented.rot90(-self.quarter_turns, (-2, -1))
        images = images.flip(-1) if self.mirrored else images
        if self.channels == 3:
            images = images[:, [self.channel_order.index(channel) for channel in range(3)]]
        return images

    def to_grid(self, scenes: Tensor) -> Tensor:
        return resize(match_channels(scenes, self.channels), self.grid).clamp(0, 1)
