"""An explicit model of one camera."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lensnet.errors import SettingsError
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Box, Framing
from lensnet.optics.operators import CameraOperator, Convolution, polynomial_windows
from lensnet.optics.resampling import bin_pixels, pixel_centres, resize, sample
from lensnet.optics.tone import KNOTS, apply_curve, inverse_sensor_curve, sensor_curve
from lensnet.settings import require_range


@dataclass(frozen=True)
class CameraLayout:
    """The sizes at which a camera is modelled."""

    binning: int  # on top of the framing's
    field: Box  # the part of the binned scene grid that sends light; it may reach beyond the scene's frame
    canvas: Size
    terms: int = 1  # PSFs, one for each of the polynomial windows

    def __post_init__(self) -> None:
        require_range(self, 1, 64, "binning")
        require_range(self, 1, 6, "terms")


class Camera(nn.Module):
    """Scene -> picture (on the field) -> light -> measurement (on the sensor) -> capture, and the ways back.

    Only the step from light to measurement is hard to invert. It is linear, and `operator` gives it.
    """

    psfs: Tensor
    windows: Tensor
    warp: Tensor  # where each pixel of the field lies in the scene, as a displacement
    falloff: Tensor
    colour: Tensor
    knots: Tensor
    tone: Tensor  # the light at each knot
    glare: Tensor  # further light where all channels of a scene are clipped
    flat: Tensor
    black: Tensor
    exposure: Tensor
    sensor_power: Tensor
    noise: Tensor  # power of noise and model error in each cosine coefficient of a measurement
    noise_growth: Tensor  # its factor, as `a + b * mean measurement`
    lit: Tensor  # 1 where the field shows pictures, falling to 0 outside
    mean_light: Tensor
    light_power: Tensor  # of typical scenes, in each cosine coefficient of the field
    finish: Tensor  # a scene's pixel is `finish[0] * picture + finish[1] * mean of the picture`

    def __init__(self, framing: Framing, layout: CameraLayout) -> None:
        super().__init__()
        self.framing, self.layout = framing, layout
        self.sensor: Size = (framing.sensor[0] // layout.binning, framing.sensor[1] // layout.binning)
        self.grid: Size = (round(framing.grid[0] / layout.binning), round(framing.grid[1] / layout.binning))
        self.field: Size = layout.field[2:]
        spans = zip(layout.field[:2], self.field, self.grid, strict=True)
        if not all(-length < start < scene for start, length, scene in spans):
            raise SettingsError(f"The field {layout.field} lies outside the scene.")
        channels = framing.channels
        finish = torch.zeros(2, channels, *framing.grid)
        finish[0] = 1
        ideal = {
            "psfs": torch.zeros(layout.terms, channels, *layout.canvas),
            "windows": polynomial_windows(self.field, layout.terms),
            "warp": torch.zeros(2, *self.field),
            "falloff": torch.ones(channels, *self.field),
            "colour": torch.eye(channels),
            "knots": torch.tensor(KNOTS).repeat(channels, 1),
            "tone": torch.tensor(KNOTS).repeat(channels, 1),
            "glare": torch.zeros(channels, 1, 1),
            "flat": torch.ones(channels, *self.sensor),
            "black": torch.zeros(channels, 1, 1),
            "exposure": torch.ones(()),
            "sensor_power": torch.ones(()),
            "noise": torch.ones(channels, *self.sensor),
            "noise_growth": torch.tensor([1.0, 0.0]),
            "lit": torch.ones(1, *self.field),
            "mean_light": torch.zeros(channels, 1, 1),
            "light_power": torch.ones(channels, *self.field),
            "finish": finish,
        }
        for name, value in ideal.items():
            self.register_buffer(name, value)

    def operator(self, psfs: Tensor | None = None) -> CameraOperator:
        convolution = Convolution.of(self.psfs if psfs is None else psfs, self.windows, self.sensor)
        return CameraOperator(self.colour, self.falloff, convolution, self.flat)

    def measure(self, captures: Tensor) -> Tensor:
        """Captures, as their files hold them, to linear measurements."""
        return self.linearise(bin_pixels(self.framing.orient(captures), self.layout.binning))

    def linearise(self, binned: Tensor) -> Tensor:
        return inverse_sensor_curve((binned - self.black) / self.exposure, self.sensor_power)

    def record(self, measurements: Tensor) -> Tensor:
        """The inverse of `linearise`."""
        return sensor_curve(measurements, self.sensor_power) * self.exposure + self.black

    def shrink(self, scenes: Tensor) -> Tensor:
        return resize(self.framing.to_grid(scenes), self.grid).clamp(0, 1)

    def to_field(self, shrunk: Tensor) -> Tensor:
        """The pictures that shrunk scenes put on the field."""
        return sample(shrunk, pixel_centres(self.field, shrunk.device) + self._corner() + self.warp).clamp(0, 1)

    def to_light(self, pictures: Tensor) -> Tensor:
        whiteness = (pictures.amin(1, keepdim=True) - KNOTS[-2]).relu() / (1 - KNOTS[-2])
        return apply_curve(pictures, self.knots, self.tone) + self.glare * whiteness

    def to_picture(self, light: Tensor) -> Tensor:
        return apply_curve(light, self.tone, self.knots)

    def predict(self, shrunk: Tensor) -> Tensor:
        """The oriented, binned captures that shrunk scenes would give."""
        return self.record(self.operator()(self.to_light(self.to_field(shrunk))))

    def scene_positions(self) -> Tensor:
        """Where each pixel of the framing's grid lies on the field."""
        pitch = self.warp.new_tensor([small / large for small, large in zip(self.grid, self.framing.grid, strict=True)])
        target = pixel_centres(self.framing.grid, self.warp.device) * pitch[:, None, None] - self._corner()
        positions = target
        for _ in range(3):  # the warp is gentle, so its inverse is a quick fixed point
            positions = target - sample(self.warp[None], positions)[0]
        return positions

    def finish_terms(self, pictures: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return sample(pictures, positions), self.visible(pictures).mean((2, 3), keepdim=True)

    def to_scene(self, pictures: Tensor, positions: Tensor) -> Tensor:
        """Pictures to scenes, with what all scenes share put back: a screen's edge and texture, and its surround."""
        detail, mean = self.finish_terms(pictures, positions)
        return resize(self.finish[0] * detail + self.finish[1] * mean, self.framing.scene_size)

    def noise_floor(self) -> Tensor:
        """The white part of `noise`, which is the sensor's own."""
        return self.noise[:, self.sensor[0] // 2 :, self.sensor[1] // 2 :].flatten(1).median(1).values[:, None, None]

    def visible(self, pictures: Tensor) -> Tensor:
        """The part of the field that lies within the scenes' frame."""
        top, left = self.layout.field[:2]
        return pictures[..., max(-top, 0) : self.grid[0] - top, max(-left, 0) : self.grid[1] - left]

    def point_image(self, down: float = 0.5, across: float = 0.5, psfs: Tensor | None = None) -> Tensor:
        """The C x H x W PSF of a point at these fractions of the scene, on the oriented and binned sensor."""
        top, left, height, width = self.layout.field
        row, column = int(down * self.grid[0]) - top, int(across * self.grid[1]) - left
        weights = self.windows[:, min(max(row, 0), height - 1), min(max(column, 0), width - 1)]
        psf = torch.einsum("r,rchw->chw", weights, self.psfs if psfs is None else psfs).roll((row, column), (1, 2))
        return psf[:, : self.sensor[0], : self.sensor[1]]

    def _corner(self) -> Tensor:
        return self.warp.new_tensor(self.layout.field[:2])[:, None, None]
