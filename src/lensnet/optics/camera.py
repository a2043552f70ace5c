"""One camera: its geometry, its optics as an operator, and its sensor."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.errors import SettingsError
from lensnet.optics.fourier import Size, dot, size_of
from lensnet.optics.framing import Box, Framing
from lensnet.optics.operators import ChannelMix, Composition, Convolution, Gain, Operator
from lensnet.optics.point_source import cropped_kernel
from lensnet.optics.resampling import bin_pixels, pixel_centres, resize, sample
from lensnet.optics.tone import KNOTS, apply_curve, from_srgb, inverse_sensor_curve, sensor_curve, to_srgb
from lensnet.settings import require_range


@dataclass(frozen=True)
class CameraLayout:
    field: Box  # the part of the binned scene grid that sends light; it may reach beyond the scene's frame
    binning: int = 1  # on top of the framing's
    level: float = 0.0  # the mean to which captures of unknown exposure are brought; 0 if all share one exposure
    nominal: bool = False  # it was fitted to no pairs: only its PSF is known
    psf_error: float = 1.0  # against that of one measured PSF, where `noise` is not known
    doubt: float = 0.0  # of a nominal camera: 1 if its measured PSF was seen not to explain its captures
    srgb: bool = False  # its captures are gamma-encoded, as a webcam's are

    def __post_init__(self) -> None:
        require_range(self, 1, 64, "binning")
        require_range(self, 0, 1e6, "level", "psf_error")
        require_range(self, 0, 1, "doubt")


class Camera(nn.Module):
    """Scene -> picture (on the field) -> light -> measurement (on the sensor) -> capture, and the ways back.

    Only the step from light to measurement is hard to invert. It is linear, and `operator` gives it. A part that is
    ideal, or is not known, is an empty tensor.
    """

    psfs: Tensor  # as `Convolution` takes them
    windows: Tensor
    warp: Tensor  # where each pixel of the field lies in the scene, as a displacement
    falloff: Tensor
    assumed_falloff: Tensor  # a guess, which is made up for in pictures and never in light
    colour: Tensor
    knots: Tensor
    tone: Tensor  # the light at each knot
    glare: Tensor  # further light where all channels of a scene are clipped
    flat: Tensor
    ambient: Tensor  # the room's light on the sensor
    ambient_meter: Tensor  # weights that tell how much more of that a capture of unknown exposure holds
    black: Tensor
    exposure: Tensor  # a capture's value for a measurement of 1
    sensor_power: Tensor
    noise: Tensor  # power of noise and model error in each cosine coefficient of a measurement
    noise_growth: Tensor  # its factor, as `a + b * mean measurement`
    output_correction: Tensor  # a scene's pixel is the first times the picture, plus the second times its mean

    def __init__(self, framing: Framing, layout: CameraLayout | None = None, **parts: Tensor) -> None:
        super().__init__()
        self.framing, self.layout = framing, (layout := layout or CameraLayout((0, 0, *framing.grid)))
        self.sensor: Size = (framing.sensor[0] // layout.binning, framing.sensor[1] // layout.binning)
        self.grid: Size = (round(framing.grid[0] / layout.binning), round(framing.grid[1] / layout.binning))
        self.field: Size = layout.field[2:]
        spans = zip(layout.field[:2], self.field, self.grid, strict=True)
        if not all(-length < start < scene and length < 2 * scene + 16 for start, length, scene in spans):
            raise SettingsError(f"The field {layout.field} lies outside the scene.")
        channels, psfs = framing.channels, parts.get("psfs", torch.empty(0))
        shapes = {
            "psfs": (len(psfs), channels, *map(max, psfs.shape[2:], self.field, self.sensor)),
            "windows": (len(psfs), *self.field),
            "warp": (2, *self.field),
            **dict.fromkeys(("falloff", "assumed_falloff"), (channels, *self.field)),
            "colour": (channels, channels),
            **dict.fromkeys(("knots", "tone"), (channels, len(KNOTS))),
            "glare": (channels, 1, 1),
            **dict.fromkeys(("flat", "ambient", "ambient_meter", "black", "noise"), (channels, *self.sensor)),
            **dict.fromkeys(("exposure", "sensor_power"), ()),
            "noise_growth": (2,),
            "output_correction": (2, channels, *framing.grid),
        }
        parts = {"black": torch.zeros(1, 1, 1), "exposure": torch.ones(())} | parts
        for name, shape in shapes.items():
            self.register_buffer(name, part := parts.get(name, torch.empty(0)))
            if part.numel():
                part.expand(shape)  # raises unless it fits

    @classmethod
    def from_psf(
        cls, psf: Tensor, channels: int, centre: tuple[float, float] | None = None, margin: float = 0, level: float = 0
    ) -> "Camera":
        """The camera whose operator is `psf_convolution`, and which is otherwise ideal."""
        kernel, field = cropped_kernel(psf, centre, margin)
        return cls(Framing.plain(size_of(psf), channels), CameraLayout(field, 1, level, True), psfs=kernel[None])

    def but(self, layout: CameraLayout | None = None, **parts: Tensor) -> "Camera":
        """A camera that shares all the other parts."""
        return Camera(self.framing, layout or self.layout, **self.state_dict() | parts)

    @property
    def planes(self) -> int:
        """The depths that it tells apart."""
        return 1 if self.windows.numel() else max(len(self.psfs), 1)

    def convolution(self) -> Convolution:
        windows = self.windows if self.windows.numel() else None
        return Convolution.of(self.psfs, self.field, self.sensor, windows)

    def operator(self, convolution: Convolution | None = None) -> Operator:
        """`flat . convolution(falloff . colour x)`."""
        colour = [ChannelMix(self.colour, self.field)] if self.colour.numel() else []
        falloff, flat = ([Gain(gains)] if gains.numel() else [] for gains in (self.falloff, self.flat))
        return Composition((*colour, *falloff, convolution or self.convolution(), *flat))

    def preprocess(self, captures: Tensor) -> tuple[Tensor, Tensor]:
        """Captures, as their files hold them, to linear measurements; and the factor by which each was divided."""
        signal = self.decoded(self.binned(captures).contiguous()) - self.black
        unit = mean_level(signal) / self.layout.level if self.layout.level else self.exposure
        return self.linearise(signal.div_(unit)), unit / self.exposure

    def binned(self, captures: Tensor) -> Tensor:
        return bin_pixels(self.framing.orient(captures), self.layout.binning)

    def decoded(self, captures: Tensor) -> Tensor:
        return from_srgb(captures) if self.layout.srgb else captures

    def linearise(self, signal: Tensor) -> Tensor:
        light = inverse_sensor_curve(signal, self.sensor_power) if self.sensor_power.numel() else signal
        light = light - self.ambient if self.ambient.numel() else light
        return light - dot(light, self.ambient_meter[None]) * self.ambient if self.ambient_meter.numel() else light

    def record(self, measurements: Tensor) -> Tensor:
        """Measurements to oriented, binned captures."""
        light = self.with_ambient(measurements)
        signal = sensor_curve(light, self.sensor_power) if self.sensor_power.numel() else light
        captures = signal * self.exposure + self.black
        return to_srgb(captures) if self.layout.srgb else captures

    def with_ambient(self, measurements: Tensor) -> Tensor:
        return measurements + self.ambient if self.ambient.numel() else measurements

    def shrink(self, scenes: Tensor) -> Tensor:
        return resize(self.framing.to_grid(scenes), self.grid).clamp(0, 1)

    def to_field(self, shrunk: Tensor) -> Tensor:
        """The pictures that shrunk scenes put on the field. Beyond their frame, their edges go on."""
        if self.warp.numel():
            return sample(shrunk, pixel_centres(self.field, shrunk.device) + self._corner() + self.warp).clamp(0, 1)
        top, left, height, width = self.layout.field
        return F.pad(shrunk, (-left, left + width - self.grid[1], -top, top + height - self.grid[0]), "replicate")

    def to_light(self, pictures: Tensor) -> Tensor:
        if not self.tone.numel():
            return pictures
        whiteness = (pictures.amin(1, keepdim=True) - KNOTS[-2]).relu() / (1 - KNOTS[-2])
        return apply_curve(pictures, self.knots, self.tone) + self.glare * whiteness

    def to_picture(self, light: Tensor) -> Tensor:
        return apply_curve(light, self.tone, self.knots) if self.tone.numel() else light

    def predict(self, shrunk: Tensor) -> Tensor:
        """The oriented, binned captures that shrunk scenes would give, with no noise."""
        return self.record(self.operator()(self.to_light(self.to_field(shrunk))))

    def scene_positions(self) -> Tensor | None:
        """Where each pixel of the framing's grid lies on a field that is warped."""
        if not self.warp.numel():
            return None
        pitch = self.warp.new_tensor([small / large for small, large in zip(self.grid, self.framing.grid, strict=True)])
        target = pixel_centres(self.framing.grid, self.warp.device) * pitch[:, None, None] - self._corner()
        positions = target
        for _ in range(3):  # the warp is gentle, so its inverse is a quick fixed point
            positions = target - sample(self.warp[None], positions)[0]
        return positions

    def noise_floor(self) -> Tensor:
        """The white part of `noise`, which is the sensor's own."""
        return self.noise[:, self.sensor[0] // 2 :, self.sensor[1] // 2 :].flatten(1).median(1).values[:, None, None]

    def growth(self, measurements: Tensor) -> Tensor:
        """The factor on `noise` for each of N measurements."""
        constant, slope = self.noise_growth
        return constant + slope * measurements.mean((1, 2, 3), keepdim=True).relu()

    def visible(self, pictures: Tensor) -> Tensor:
        """The part of the field that lies within the scenes' frame."""
        top, left = self.layout.field[:2]
        return pictures[..., max(-top, 0) : self.grid[0] - top, max(-left, 0) : self.grid[1] - left]

    def place(self, down: float = 0.5, across: float = 0.5) -> Size:
        """The field's row and column at these fractions of the scene."""
        return int(down * self.grid[0]) - self.layout.field[0], int(across * self.grid[1]) - self.layout.field[1]

    def point_image(self, down: float = 0.5, across: float = 0.5) -> Tensor:
        """The C x H x W PSF of a point at these fractions of the scene, on the oriented and binned sensor."""
        psfs, place = self.psfs, self.place(down, across)
        if self.windows.numel():
            row, column = (min(max(index, 0), length - 1) for index, length in zip(place, self.field, strict=True))
            psfs = psfs * self.windows[:, row, column, None, None, None]
        return psfs.sum(0).roll(place, (1, 2))[:, : self.sensor[0], : self.sensor[1]]

    def _corner(self) -> Tensor:
        return self.warp.new_tensor(self.layout.field[:2])[:, None, None]


def mean_level(images: Tensor) -> Tensor:
    """Of each of N images; never 0."""
    return images.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-20)


def aligned(images: Tensor, references: Tensor) -> Tensor:
    """Each of N images under the gain and the offset that bring it closest to its reference."""
    own, theirs = (both - both.mean((1, 2, 3), keepdim=True) for both in (images, references))
    return own * dot(own, theirs) / dot(own, own).clamp(min=1e-20) + references - theirs
