"""FlatCam (Asif et al. 2017): a separable mask on a Bayer sensor, with a pair of matrices for each of its planes."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import ImageError, SettingsError
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, Framing, crop
from lensnet.optics.operators import ChannelMix, Convolution, Operator

# The published planes, each with its colour and its row and column in a BGGR mosaic.
PLANES = {"r": (0, 1, 1), "gb": (1, 0, 1), "gr": (1, 1, 0), "b": (2, 0, 0)}
COLOURS = [colour for colour, _, _ in PLANES.values()]
_GREY, _CONTRAST = 0.4, 0.008  # the mean of the authors' sample capture, and the deviation of its measurement


@dataclass(frozen=True)
class Separable(Operator):
    """`left x right'`, channel by channel."""

    left: Tensor  # C x the sensor's rows x the field's
    right: Tensor  # the same for columns

    @property
    def sizes(self) -> tuple[Size, Size]:
        return (self.left.shape[2], self.right.shape[2]), (self.left.shape[1], self.right.shape[1])

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        return self.left.mT @ images @ self.right if adjoint else self.left @ images @ self.right.mT


class SeparableCamera(Camera):
    """Light is RGB. A measurement is the four planes, turned to the mask's axes, cut to the calibrated middle of the
    sensor, and less the means of their rows and columns: that makes a mask of 0 and 1 one of -1 and 1.
    """

    left: Tensor
    right: Tensor
    angle: Tensor  # degrees anticlockwise

    def __init__(self, framing: Framing, layout: CameraLayout, **parts: Tensor) -> None:
        own = {name: parts.pop(name) for name in ("left", "right", "angle")}
        black = parts.pop("black", torch.zeros(1, 1, 1))
        super().__init__(framing, layout, **parts)
        for name, part in own.items():
            self.register_buffer(name, part)
        self.sensor, self.black = self.mask().sizes[1], black
        for part, sensor, field in zip((self.left, self.right), self.sensor, self.field, strict=True):
            part.view(len(PLANES), sensor, field)  # raises unless it fits

    @classmethod
    def of(cls, left: Tensor, right: Tensor, angle: float) -> "SeparableCamera":
        """From 4 x H x h and 4 x W x w matrices, in the order of `PLANES`. Simulated captures leave room to turn."""
        field, (height, width) = Separable(left, right).sizes
        spare = 4 + 2 * round(max(height, width) * abs(math.sin(math.radians(angle))) / 2)
        framing = Framing((2 * (height + spare), 2 * (width + spare)), field, 3, field, (0, 0, *field))
        left, right = (matrices - matrices.mean(1, keepdim=True) for matrices in (left, right))
        layout = CameraLayout((0, 0, *field), level=1.0, nominal=True)
        return cls(framing, layout, left=left, right=right, angle=torch.tensor(float(angle)))

    def mask(self) -> Separable:
        return Separable(self.left, self.right)

    def convolution(self) -> Convolution:
        raise SettingsError(
            "A separable mask is no convolution. Solve it with auto or wiener, or with gd, nesterov, fista or apgd "
            "under their own prior; or train tiknet or flatnet on it."
        )

    def operator(self, convolution: Convolution | None = None) -> Operator:
        return self.mask() @ ChannelMix(torch.eye(3).to(self.left)[COLOURS], self.field)

    def check(self, capture: Tensor, name: str) -> None:
        size, least = size_of(capture), [2 * length for length in self.sensor]
        if capture.shape[1] != 3:
            raise ImageError(f"{name} is not read as a colour mosaic. Give the raw frame, with no --bayer none.")
        # The published calibration covers 97% of the sensor's sides.
        if not all(length <= own <= 1.25 * length + 16 for own, length in zip(size, least, strict=True)):
            raise ImageError(
                f"{name} is {size[0]}x{size[1]}, but this calibration covers the middle {least[0]}x{least[1]} of the "
                "sensor. Give the whole raw frame, unturned and at its own resolution."
            )

    def binned(self, captures: Tensor) -> Tensor:
        """A demosaiced capture still holds each pixel's own value."""
        height, width = (length // 2 for length in size_of(captures))
        sites = [captures[:, colour, row::2, column::2][:, :height, :width] for colour, row, column in PLANES.values()]
        planes = crop(_turned(torch.stack(sites, 1), float(self.angle)), self._calibrated((height, width)))
        planes = planes - planes.mean(2, keepdim=True)
        return planes - planes.mean(3, keepdim=True)

    def record(self, measurements: Tensor) -> Tensor:
        """Mosaics, in each of three channels. The means are not modelled, so they and the contrast are typical ones."""
        height, width = (length // 2 for length in self.framing.capture_size)
        top, left, rows, columns = self._calibrated((height, width))
        planes = F.pad(measurements, (left, width - columns - left, top, height - rows - top), "replicate")
        planes = _turned(planes, -float(self.angle))
        planes = _GREY + _CONTRAST * planes / planes.std((1, 2, 3), keepdim=True).clamp(min=1e-20)
        mosaics = planes.new_empty(len(planes), 3, 2 * height, 2 * width)
        for plane, (_, row, column) in zip(planes.split(1, 1), PLANES.values(), strict=True):
            mosaics[..., row::2, column::2] = plane
        return mosaics

    def point_image(self, down: float = 0.5, across: float = 0.5) -> Tensor:
        row, column = self.place(down, across)
        return (self.left[:, :, row, None] * self.right[:, None, :, column]).mean(0, keepdim=True)

    def _calibrated(self, size: Size) -> Box:
        """Of a plane of `size`."""
        return (size[0] - self.sensor[0]) // 2, (size[1] - self.sensor[1]) // 2, *self.sensor


def _turned(planes: Tensor, degrees: float) -> Tensor:
    """By cubic splines, as published. PyTorch's bicubic errs by a few percent, which the inverse would show."""
    from scipy import ndimage  # which every other camera would wait for

    turned = ndimage.rotate(planes.cpu().numpy(), degrees, (3, 2), reshape=False, mode="nearest") if degrees else planes
    return torch.as_tensor(turned, device=planes.device)
