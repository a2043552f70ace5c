"""Puts a network that maps a frame to a frame of the same size behind a camera."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import centre
from lensnet.solvers.reconstructor import Reconstructor


def common_frame(framing: Framing) -> Size:
    """The smallest frame that holds both a capture and a scene."""
    return max(framing.sensor[0], framing.grid[0]), max(framing.sensor[1], framing.grid[1])


class Framed(Reconstructor):
    """Its light is the network's output, which is as linear as the scenes that it was trained on."""

    white_level: Tensor  # the mean measurement of a white scene; brighter ones are brought down to it
    scale_free = False

    def __init__(self, method: nn.Module, camera: Camera, white_level: float = 1e30, upside_down: bool = False) -> None:
        """`upside_down` is for a network that was trained on captures and scenes that both were."""
        super().__init__()
        self.method, self.camera, self.upside_down = method, camera, upside_down
        self.register_buffer("white_level", torch.tensor(white_level))

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        excess = (mean_level(measurements) / self.white_level).clamp(min=1)
        frames = centre(measurements / excess, common_frame(self.framing))
        yield 1.0, centre(self.restore(frames), self.framing.grid) * excess

    def prepare(self, captures: Tensor) -> Tensor:
        return centre(self.camera.preprocess(captures)[0], common_frame(self.framing))

    def target(self, scenes: Tensor) -> Tensor:
        return centre(self.framing.to_grid(scenes), common_frame(self.framing))

    def restore(self, frames: Tensor) -> Tensor:
        return self._upright(self.method(self._upright(frames))).float()

    def psf(self) -> Tensor | None:
        psf = self.method.psf() if hasattr(self.method, "psf") else None  # type: ignore[operator]
        return None if psf is None else centre(self._upright(psf), self.framing.sensor)

    def _upright(self, images: Tensor) -> Tensor:
        return images.flip(-2) if self.upside_down else images
