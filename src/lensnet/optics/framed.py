"""Puts a method that maps a frame to a frame of the same size behind a camera's framing."""

import torch
from torch import Tensor, nn

from lensnet.optics.fourier import Size
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import centre, resize


def common_frame(framing: Framing) -> Size:
    """The smallest frame that holds both a capture and a scene."""
    return max(framing.sensor[0], framing.grid[0]), max(framing.sensor[1], framing.grid[1])


class Framed(nn.Module):
    gain: Tensor  # brings captures to the level that the method expects

    def __init__(self, method: nn.Module, framing: Framing, gain: float = 1.0, upside_down: bool = False) -> None:
        """`upside_down` is for a method that was trained on captures and scenes that both were."""
        super().__init__()
        self.method, self.framing, self.upside_down = method, framing, upside_down
        self.register_buffer("gain", torch.tensor(gain))

    def forward(self, captures: Tensor) -> Tensor:
        return resize(centre(self.restore(self.prepare(captures)), self.framing.grid), self.framing.scene_size)

    def prepare(self, captures: Tensor) -> Tensor:
        return centre(self.framing.orient(captures), common_frame(self.framing)) * self.gain

    def target(self, scenes: Tensor) -> Tensor:
        return centre(self.framing.to_grid(scenes), common_frame(self.framing))

    def restore(self, frames: Tensor) -> Tensor:
        return self._upright(self.method(self._upright(frames)))

    def psf(self) -> Tensor | None:
        psf = self.method.psf() if hasattr(self.method, "psf") else None  # type: ignore[operator]
        return None if psf is None else centre(self._upright(psf), self.framing.sensor)

    def _upright(self, images: Tensor) -> Tensor:
        return images.flip(-2) if self.upside_down else images
