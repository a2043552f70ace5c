"""A model that is a photograph of a point source and a solver."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import note
from lensnet.io.pixels import Image
from lensnet.models.model import Model
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box
from lensnet.optics.point_source import field_of_view
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.solvers.deconvolver import Deconvolver

_EXPOSURE_PACE = 0.05  # of the way to its own white point that each frame of a video goes


@dataclass(eq=False)
class PsfModel(Model):
    module: Deconvolver = field(repr=False)

    def field_of_view(self, size: Size) -> Box:
        return field_of_view(self.module.point_source, size)

    def reconstruct(
        self, capture: Image, name: str, progress: Reporter = silent, memory: dict[str, Any] | None = None
    ) -> Image:
        for done, picture in self.iterate(capture, name, memory):  # noqa: B007
            progress(Progress("Solving", done))
        return picture()

    @torch.no_grad()
    def iterate(
        self, capture: Image, name: str, memory: dict[str, Any] | None = None
    ) -> Iterator[tuple[float, Callable[[], Image]]]:
        memory = {} if memory is None else memory
        tensor = to_tensor(capture)[None].to(self.device)
        self._require_frame(size_of(tensor), name, "the PSF is")
        if memory.get("shape") != capture.shape:
            memory.clear()
            memory.update(shape=capture.shape, size=self.module.working_size(tensor))
        size, white = memory["size"], memory.get("white")
        if size != size_of(tensor) and not self.module.settings.binning:
            note(
                "Captures of {}x{} were binned to {}x{} for solving. ".format(*size_of(tensor), *size)
                + "To choose the resolution, pass --binning."
            )

        def picture(light: Tensor) -> Image:
            exposed, own = self.module.picture(light, size, size_of(tensor), white)
            # After darkness the white point would be far too low to creep up from.
            if white is not None and own > 4 * white:
                exposed, _ = self.module.picture(light, size, size_of(tensor))
            memory["white"] = own if white is None or own > 4 * white else white.lerp(own, _EXPOSURE_PACE)
            box = self.field_of_view(size_of(tensor)) if self.presentation.crop else None
            return to_array(self.presentation.apply(exposed[0], box))

        for done, light in self.module.steps(tensor, size, memory.get("light")):
            memory["light"] = light
            yield done, partial(picture, light)
