"""Pictures to files."""

import io
from pathlib import Path

import cv2
import numpy as np

from lensnet.errors import OutputError
from lensnet.io.files import write_atomically
from lensnet.io.pixels import Image

WRITABLE = (".png", ".tif", ".tiff", ".npy")


def write_image(path: Path, image: Image, *, deep: bool = False) -> None:
    write_atomically(path, encode_image(image, check_format(path), deep=deep))


def encode_image(image: Image, suffix: str, *, deep: bool = False) -> bytes:
    """float32 `.npy`, 16-bit TIFF, or PNG of 8 bits (16 if `deep`)."""
    if suffix == ".npy":
        buffer = io.BytesIO()
        np.save(buffer, image)
        return buffer.getvalue()
    return cv2.imencode(suffix, to_bgr(image, deep=deep or suffix != ".png"))[1].tobytes()


def to_bgr(image: Image, *, deep: bool = False) -> np.ndarray:
    """Rounded and clipped integers, in OpenCV's order."""
    scale, kind = (65535, cv2.CV_16U) if deep else (255, cv2.CV_8U)
    pixels = cv2.addWeighted(image, scale, image, 0, 0, dtype=kind)
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)


def check_format(path: Path) -> str:
    """The suffix under which `write_image` would write `path`."""
    suffix = path.suffix.lower()
    if suffix not in WRITABLE:
        raise OutputError(f"{path} cannot be written as {suffix or 'a file with no suffix'}. Use .png, .tiff or .npy.")
    return suffix
