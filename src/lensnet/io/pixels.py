"""Arrays as users hold them, to H x W x C float32."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from lensnet.errors import ImageError

Image = NDArray[np.float32]

PIXEL_LIMIT = 80_000_000
VALUE_LIMIT = 4 * PIXEL_LIMIT
IMAGE_AXES = "YXCS"  # tifffile's letters: rows, columns, channels, samples. Any other counts the frames of a stack.
_FULL_SCALES = (255, 1023, 4095, 16383, 65535)


def name_axes(shape: tuple[int, ...], axes: str = "", *, numbered: bool = False, frames_last: bool = False) -> str:
    """A letter for each axis, or "" if neither `axes` nor the shape tells. `numbered` says that a stack is expected."""
    if len(axes) == len(shape):
        return axes
    lengths = shape if len(shape) <= 2 else tuple(length for length in shape if length != 1)
    frame = lengths[:-1] if frames_last else lengths[1:]
    numbered = numbered and not (shape[:1] == (1,) and _usual_axes(lengths))  # a stack of one
    if axes:  # they may be meant for a stack, and this its PSF or one of its frames
        choices = [axes, re.sub(f"[^{IMAGE_AXES}]", "", axes), re.sub("[^YX]", "", axes)]
    elif numbered and (len(frame) == 3 or (len(frame) == 2 and min(frame) > max(4, max(frame) / 4))):  # no sliver
        choices = [_usual_axes(frame) + "Q" if frames_last else "Q" + _usual_axes(frame)]
    else:
        choices = [] if frames_last and lengths[2:] in ((2,), (4,)) else [_usual_axes(lengths)]
    if not (letters := next((list(choice) for choice in choices if len(choice) == len(lengths)), [])):
        return ""
    return "".join("Q" if length == 1 and len(shape) > 2 else letters.pop(0) for length in shape)


def count_frames(shape: tuple[int, ...], axes: str) -> int:
    return math.prod(length for length, letter in zip(shape, axes, strict=False) if letter not in IMAGE_AXES)


def check_shape(shape: tuple[int, ...], name: str, axes: str = "") -> None:
    """Refuse, before it is read, an array that is not one image or is too large."""
    axes = name_axes(shape, axes)
    if "Y" not in axes or 0 in shape or count_frames(shape, axes) > 1:
        raise ImageError(
            f"{name} has the shape {shape}, which is not plainly one image. Name its axes, as in --axes YXC or CYX for "
            "bands, TYX for frames, ZYX for PSFs by depth; choose a frame by its number, as in --key 0 or --key name/0."
        )
    height, width = shape[axes.index("Y")], shape[axes.index("X")]
    if height * width > PIXEL_LIMIT:
        raise ImageError(f"{name} is {height}x{width}, over the limit of {PIXEL_LIMIT // 10**6} megapixels. Bin it.")
    if math.prod(shape) > VALUE_LIMIT:
        raise ImageError(f"{name} holds over {VALUE_LIMIT // 10**6} million values. Bin it, or keep fewer bands.")


def as_image(pixels: np.ndarray, name: str, axes: str = "") -> Image:
    """Unsigned 8 and 16-bit integers become fractions of their full scale. Other numbers keep their values."""
    check_shape(pixels.shape, name, axes)
    if pixels.dtype.kind not in "buif":
        raise ImageError(f"{name} holds {pixels.dtype}. Give real numbers.")
    axes = name_axes(pixels.shape, axes)
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
    with np.errstate(over="ignore"):
        image = np.array(pixels, dtype=np.float32, order="C").reshape(*pixels.shape[:2], -1)
    if (scale := full_scale(pixels.dtype)) > 1:
        image /= scale
    elif not np.isfinite(image).all():
        raise ImageError(f"{name} holds NaN or infinite values. Replace them with numbers.")
    return image


def as_batch(images: list[Image]) -> Image:
    if len({image.shape for image in images}) != 1:
        raise ImageError("The batch is empty or mixes sizes. Give at least one capture, and all of one size.")
    return np.stack(images)


def full_scale(dtype: np.dtype) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 1


def white_level(brightest: float) -> float:
    """The value of white in a set of scenes, from the brightest of them all.

    Above 2 they are counts. Below a quarter, and just under a full scale of fewer bits, they are in too wide a file.
    """
    if brightest > 2:
        return next((scale for scale in _FULL_SCALES if brightest <= scale), 2 ** math.ceil(math.log2(brightest)))
    return next((scale / 65535 for scale in _FULL_SCALES if 0.5 < brightest * 65535 / scale < 1.0001), 1.0)


def _usual_axes(lengths: tuple[int, ...]) -> str:
    """Up to four last are bands. Three first are RGB, but any other number may as well be frames."""
    if len(lengths) != 3:
        return "YX" if len(lengths) == 2 else ""
    return "YXC" if lengths[2] <= 4 else "CYX" if lengths[0] == 3 else ""
