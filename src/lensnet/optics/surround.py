"""A calibrated camera's operator, widened to light from beyond its field."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, fast_length, size_of
from lensnet.optics.framing import Box, crop, padded
from lensnet.optics.operators import Convolution, Gain, Operator

_MARGIN = 0.1  # of the frame's longer side, all round it
_BEYOND_FRAME = 0.2  # of the light within it: a sensor sees little of what lies so far out


@dataclass(frozen=True)
class Surround(Operator):
    """`inner` on a box of a wider field, plus `outer` on the light that `outside` lets through."""

    inner: Operator
    box: Box
    outer: Operator
    outside: Tensor

    @property
    def sizes(self) -> tuple[Size, Size]:
        return self.outer.sizes

    def apply(self, images: Tensor, adjoint: bool) -> Tensor:
        if adjoint:
            inside = padded(self.inner.adjoint(images), self.box, self.sizes[0])
            return inside + self.outside * self.outer.adjoint(images)
        return self.inner(crop(images, self.box)) + self.outer(self.outside * images)

    @classmethod
    def of(cls, camera: Camera, inner: Operator, support: Tensor) -> "Surround":
        """`inner` is the camera's operator on light that fades outside `support`."""
        (top, left, height, width), margin = camera.layout.field, round(_MARGIN * max(camera.grid))
        box = max(top + margin, 0), max(left + margin, 0), height, width
        rows, columns = (
            before + max(length, frame + margin - start)
            for before, length, frame, start in zip(box[:2], camera.field, camera.grid, (top, left), strict=True)
        )
        size, seen = (rows, columns), (4 * camera.falloff.mean(0, keepdim=True)).clamp(0, 1) * support
        frame = padded(seen.new_ones(1, *camera.grid), (box[0] - top, box[1] - left, *camera.grid), size)
        outer = Gain(camera.flat.mean(0, keepdim=True)) @ _extrapolated(camera, box, size)
        return cls(inner, box, outer, (1 - padded(seen, box, size)) * frame.clamp(min=_BEYOND_FRAME))


def _extrapolated(camera: Camera, box: Box, size: Size) -> Convolution:
    """The camera's grey PSF with its linear change, on a wider field in which its own is `box`."""
    own, psfs = size_of(camera.psfs), camera.psfs[:3].mean(1, keepdim=True)
    whole = [place + (n - sensor) // 2 for place, n, sensor in zip(camera.place(), own, camera.sensor, strict=True)]
    rows, columns = (fast_length(n + wide - narrow) for n, wide, narrow in zip(own, size, camera.field, strict=True))
    psfs = padded(psfs.roll(whole, (2, 3)), (0, 0, *own), (rows, columns))
    down, across = torch.meshgrid(
        [
            (2 * (torch.arange(wide) - start) / (narrow - 1) - 1).clamp(-1.5, 1.5)
            for wide, start, narrow in zip(size, box[:2], camera.field, strict=True)
        ],
        indexing="ij",
    )
    windows = torch.stack([torch.ones(size), across, down])[: len(psfs)].to(psfs)
    return Convolution.of(psfs.roll((-whole[0] - box[0], -whole[1] - box[1]), (2, 3)), size, camera.sensor, windows)
