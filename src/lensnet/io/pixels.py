"""Arrays as users hold them, to H x W x C float32 (RGB or grey)."""

import math

import numpy as np
from numpy.typing import NDArray

from lensnet.errors import ImageError

Image = NDArray[np.float32]

PIXEL_LIMIT = 80_000_000
_FULL_SCALES = (255, 1023, 4095, 16383, 65535)


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Refuse, before it is read, an array that is not one image or is too large."""
    axes = _without_spare_axes(shape)
    if len(axes) not in (2, 3) or 0 in axes or (len(axes) == 3 and min(axes[0], axes[2]) > 4):
        raise ImageError(
            f"{name} has the shape {shape}. Give height x width, with up to 4 channels first or last; "
            "from a stack, choose one by its number, as in --key 0 or --key name/0."
        )
    height, width = axes[1:] if _channels_first(axes) else axes[:2]
    if height * width > PIXEL_LIMIT:
        raise ImageError(f"{name} is {height}x{width}, over the limit of {PIXEL_LIMIT // 10**6} megapixels. Bin it.")


def as_image(pixels: np.ndarray, name: str) -> Image:
    """Unsigned 8 and 16-bit integers become fractions of their full scale. Other numbers keep their values."""
    check_shape(pixels.shape, name)
    if pixels.dtype.kind not in "buif":
        raise ImageError(f"{name} holds {pixels.dtype}. Give real numbers.")
    pixels = pixels.reshape(_without_spare_axes(pixels.shape))
    pixels = np.moveaxis(pixels, 0, -1) if _channels_first(pixels.shape) else np.atleast_3d(pixels)
    with np.errstate(over="ignore"):
        image = np.array(pixels[..., : 1 if pixels.shape[2] < 3 else 3], dtype=np.float32, order="C")  # less alpha
    if (scale := full_scale(pixels.dtype)) > 1:
        image /= scale
    elif not np.isfinite(image).all():
        raise ImageError(f"{name} holds NaN or infinite values. Replace them with numbers.")
    return image


def full_scale(dtype: np.dtype) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 1


def white_level(brightest: float) -> float:
    """The value of white in a set of scenes, from the brightest of them all.

    Above 2 they are counts. Below a quarter, and just under a full scale of fewer bits, they are in too wide a file.
    """
    if brightest > 2:
        return next((scale for scale in _FULL_SCALES if brightest <= scale), 2 ** math.ceil(math.log2(brightest)))
    return next((scale / 65535 for scale in _FULL_SCALES if 0.5 < brightest * 65535 / scale < 1.0001), 1.0)


def _without_spare_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape if len(shape) <= 2 else tuple(length for length in shape if length != 1)


def _channels_first(axes: tuple[int, ...]) -> bool:
    return len(axes) == 3 and axes[2] > 4
