"""Images as the page shows them."""

import base64
from typing import Any

import numpy as np

from lensnet.collecting.measures import shrunk
from lensnet.io.pixels import Image
from lensnet.io.writing import encode_image

_LONGEST_SIDE = 2000


def data_url(image: Image, longest_side: int = _LONGEST_SIDE) -> str:
    image = image if image.shape[2] in (1, 3) else image.mean(2, keepdims=True)
    return "data:image/png;base64," + base64.b64encode(encode_image(shrunk(image, longest_side), ".png")).decode()


def at_full_range(image: Image) -> Image:
    return image / np.float32(max(float(image.max()), 1e-20))


def inspect_psf(psf: Image) -> dict[str, Any]:
    psf = at_full_range(psf).clip(min=0)
    grey = shrunk(psf, 640).mean(2)
    amplitude = np.abs(np.fft.fftshift(np.fft.fft2(grey - grey.mean())))
    decades = np.log10(amplitude / max(amplitude.max(), 1e-20) + 1e-9)
    return {
        "image": data_url(psf**0.6, 640),
        "spectrum": data_url((1 + decades / 4).clip(0, 1).astype(np.float32)[..., None]),
        "histogram": np.histogram(psf[:: max(len(psf) // 1000, 1)], 64, (0, 1))[0].tolist(),
        "shape": psf.shape,
    }
