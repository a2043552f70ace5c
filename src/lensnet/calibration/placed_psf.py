"""A measured PSF on the frame of a pair or two, for a camera whose errors are more than so few can tell apart."""

import math
from dataclasses import replace

import torch

from lensnet.optics.camera import Camera
from lensnet.optics.resampling import radial_offsets
from lensnet.solvers.prior import LEVEL
from lensnet.solvers.psf_deconvolver import CORNER_LOSS

_SEEMING_CAST = 0.25  # as a logarithm: what one colourful scene makes of a neutral camera


@torch.no_grad()
def placed_psf(first: Camera, fitted: Camera, pairs: int) -> Camera:
    """The nominal camera of a `first` fit, with any clear cast, and with the tone curve that was `fitted` later."""
    cast = first.colour.diag().clamp(min=1e-3).log()
    cast = cast - cast.mean()
    cast = cast * (1 - (_SEEMING_CAST / math.sqrt(pairs) / cast.abs().max().clamp(min=1e-6)) ** 2).relu()
    return Camera(
        first.framing,
        replace(first.layout, level=LEVEL, nominal=True),
        psfs=first.psfs / first.psfs.sum((2, 3), keepdim=True),
        warp=torch.zeros(2, *first.field),
        assumed_falloff=1 / (1 + CORNER_LOSS * radial_offsets(first.field).square().sum(0, keepdim=True)),
        colour=cast.exp().diag(),
        black=first.black,
        knots=fitted.knots,
        tone=fitted.tone,
        glare=torch.zeros(1, 1, 1),
        noise_growth=torch.tensor([1.0, 0.0]),
    )
