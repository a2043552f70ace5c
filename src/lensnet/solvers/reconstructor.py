"""The one call that solvers and networks share."""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from torch import Tensor, nn

from lensnet.errors import ImageError, SettingsError, note
from lensnet.optics.camera import Camera
from lensnet.optics.display import develop, find_exposure
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, Framing, scale_box
from lensnet.optics.point_source import is_dark
from lensnet.optics.resampling import is_same_frame
from lensnet.optics.tone import from_srgb
from lensnet.precomputed import Precomputed

if TYPE_CHECKING:
    from lensnet.solvers.deconvolver import Deconvolver, SolverSettings

_MOST_ENLARGEMENT = 8


class Reconstructor(nn.Module):
    """Measurements in, light out, step by step. Called as a module, it takes N x C x H x W captures to pictures."""

    camera: Camera
    encoded = False  # its captures have the gamma of ordinary picture files

    def __init__(self) -> None:
        super().__init__()
        self._positions = Precomputed[Tensor | None]()

    @property
    def framing(self) -> Framing:
        return self.camera.framing

    @property
    def exposes(self) -> bool:
        """Whether it knows no level for its captures, so that each picture is exposed for its own highlights."""
        return bool(self.camera.layout.level)

    @property
    def doubt(self) -> float:
        """From 0 to 1, as far as its light is known to be rough."""
        return 0.0

    def preprocess(self, captures: Tensor) -> tuple[Tensor, Tensor]:
        return self.camera.preprocess(from_srgb(captures) if self.encoded else captures)

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        """The share of the work that is done and the light so far. `start` is the light of a like measurement."""
        raise NotImplementedError

    def psf(self) -> Tensor | None:
        """Of a point at the scene's centre, on the oriented sensor."""
        raise NotImplementedError

    def with_solver(
        self, settings: "SolverSettings", dark: Tensor | None = None, background: Tensor | None = None
    ) -> "Reconstructor":
        """A copy of its camera and prior, under a solver. A `background` takes the place of `dark` in captures."""
        raise SettingsError("This model is a network with no calibrated camera. Make one with lensnet calibrate.")

    def deconvolver(self, settings: "SolverSettings", size: Size, channels: int) -> "Deconvolver":
        """As `with_solver`, with one camera for good: of this size and these channels, where it has a choice."""
        return cast("Deconvolver", self.with_solver(settings))

    def suited_to(self, captures: Tensor) -> "Reconstructor":
        """What solves these captures: itself, unless its camera is made at a resolution that depends on them."""
        return self

    def adapted_to(self, capture: Tensor, still: bool, linear: bool = False) -> "Reconstructor":
        """As `suited_to`, with all that this one capture tells.

        Unless it is a `still`, further frames will follow. `linear` light must stay in proportion to the capture.
        """
        return self.suited_to(capture)

    def subject(self, capture: Tensor) -> Box | None:
        """Where a small subject lies in the capture's picture, if it can tell."""
        return None

    def watched(self) -> "Deconvolver | None":
        """Its camera's inverse, if that knows which measurements are usual."""
        return None

    def check(self, capture: Tensor, name: str) -> None:
        """Refuse a capture that cannot be this camera's."""
        framing, size, channels = self.framing, size_of(capture), capture.shape[1]
        own = framing.capture_size
        if not (framing.stretches or (is_same_frame(size, own) and _MOST_ENLARGEMENT * size[0] >= own[0])):
            raise ImageError(
                f"{name} is {size[0]}x{size[1]}, but this camera's captures are {own[0]}x{own[1]}. "
                "Give the same frame of the sensor, uncropped and unturned, at an eighth of that resolution or more."
            )
        convertible = {channels, framing.channels} == {1, 3} and (channels == 3 or framing.follows_captures)
        if channels != framing.channels and not convertible:
            kind = "is grey" if channels == 1 else f"has {channels} bands"
            raise ImageError(f"{name} {kind}, but this camera's captures have {framing.channels}. Give one like those.")
        if size < own and not framing.stretches:
            note(f"Captures of {size[0]}x{size[1]} are enlarged to this camera's {own[0]}x{own[1]}: detail is lost.")

    def is_dark(self, measurement: Tensor) -> bool:
        """Whether a 1 x C x H x W measurement holds only noise."""
        return is_dark(measurement[0], self.psf)

    def steps(self, measurements: Tensor, scale: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        """As `solve`, from what `preprocess` gives, with the light in proportion to the captures."""
        for done, light in self.solve(measurements, None if start is None else start / scale):
            yield done, light * scale

    def exposure(self, light: Tensor) -> Tensor:
        return find_exposure(self.camera, light)

    def develop(self, light: Tensor, exposure: Tensor | None, size: Size) -> Tensor:
        positions = self._positions.get(self.camera, self.camera.scene_positions)
        return develop(self.camera, light, exposure, positions, size, self.doubt)

    def field_of_view(self, size: Size) -> Box:
        """In a picture of `size`."""
        return scale_box(self.framing.region, self.framing.scene_size, size)

    def forward(self, captures: Tensor) -> Tensor:
        ((_, light),) = deque(self.steps(*self.preprocess(captures)), maxlen=1)
        return self.develop(light, self.exposure(light), self.framing.picture_size(captures))
