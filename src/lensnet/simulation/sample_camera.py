"""The simulated camera of the demo and the viewer."""

import skimage.data
from torch import Tensor

from lensnet.devices import seeded
from lensnet.io.pixels import as_image
from lensnet.optics.resampling import to_tensor
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.photos import cover

SIZE = (112, 144)
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")  # these ship inside scikit-image


def sample_psf() -> Tensor:
    with seeded(0):
        return diffuser_psf(SIZE)


def sample_photographs() -> dict[str, Tensor]:
    return {name: cover(to_tensor(as_image(getattr(skimage.data, name)(), name)), SIZE) for name in _PHOTOGRAPHS}
