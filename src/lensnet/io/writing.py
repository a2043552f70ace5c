"""Pictures to files."""

import io
from pathlib import Path

import cv2
import numpy as np

from lensnet.errors import OutputError
from lensnet.io.files import write_atomically
from lensnet.io.pixels import Image
from lensnet.io.results import write_result

WRITABLE = (".png", ".tif", ".tiff", ".npy")


def write_image(path: Path, image: Image, *, deep: bool = False, linear: bool = False) -> None:
    """Data, such as a PSF or a simulated pair, which no later run replaces unasked."""
    write_atomically(path, encode_image(image, check_format(path, image), deep=deep, linear=linear))


def write_picture(path: Path, image: Image, *, linear: bool = False) -> None:
    """A result, which may be a volume. Of `linear` light nothing is clipped."""
    if image.ndim == 4:
        return write_result(path, encode_volume(image, path.suffix.lower()))
    suffix = check_format(path, image)
    if linear and suffix == ".png" and not 0 <= image.min() <= image.max() <= 1:
        raise OutputError(f"{path} cannot hold light from {image.min():g} to {image.max():g}. Use .tiff or .npy.")
    write_result(path, encode_image(image, suffix, deep=linear, linear=linear))


def encode_image(image: Image, suffix: str, *, deep: bool = False, linear: bool = False) -> bytes:
    """float32 `.npy`, TIFF of 16 bits (float32 if `linear`), or PNG of 8 bits (16 if `deep`)."""
    buffer, bands = io.BytesIO(), np.atleast_3d(image).shape[2]
    if suffix == ".npy":
        np.save(buffer, image)
    elif suffix == ".png":
        import imagecodecs  # its encoder is over twice as fast as OpenCV's

        return bytes(imagecodecs.png_encode(_counts(image, deep), level=1, filter="up"))
    elif linear or bands not in (1, 3):  # OpenCV would make a fourth band alpha
        import tifffile

        pixels = np.asarray(image, np.float32) if linear else (image.clip(0, 1) * 65535).round().astype(np.uint16)
        colours = "rgb" if bands == 3 else "minisblack"
        if bands == 1:
            tifffile.imwrite(buffer, pixels.reshape(image.shape[:2]), photometric=colours)
        else:
            tifffile.imwrite(buffer, pixels, photometric=colours, planarconfig="contig")
    else:
        return cv2.imencode(suffix, to_bgr(image, deep=True))[1].tobytes()
    return buffer.getvalue()


def encode_volume(volume: Image, suffix: str) -> bytes:
    """D x H x W x C float32 as `.npy`, or as an ImageJ hyperstack, which keeps float channels as pages."""
    if suffix == ".npy":
        return encode_image(volume, suffix)
    import tifffile

    buffer, mode = io.BytesIO(), "composite" if volume.shape[3] == 3 else "grayscale"
    metadata = {"axes": "ZCYX", "mode": mode, "min": 0.0, "max": float(volume.max())}
    tifffile.imwrite(buffer, volume.transpose(0, 3, 1, 2), imagej=True, metadata=metadata)
    return buffer.getvalue()


def to_bgr(image: Image, *, deep: bool = False) -> np.ndarray:
    """Rounded and clipped integers, in OpenCV's order."""
    pixels = _counts(image, deep)
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)


def _counts(image: Image, deep: bool) -> np.ndarray:
    scale, kind = (65535, cv2.CV_16U) if deep else (255, cv2.CV_8U)
    return cv2.addWeighted(image, scale, image, 0, 0, dtype=kind)


def lossless_suffix(channels: int) -> str:
    """PNG cannot hold bands."""
    return ".png" if channels in (1, 3) else ".tiff"


def check_format(path: Path, image: Image | None = None) -> str:
    """The suffix under which `write_image` would write `path`."""
    suffix = path.suffix.lower()
    if suffix not in WRITABLE:
        raise OutputError(f"{path} cannot be written as {suffix or 'a file with no suffix'}. Use .png, .tiff or .npy.")
    if suffix == ".png" and image is not None:
        check_bands(path, image)
    return suffix


def check_bands(path: Path, image: Image) -> None:
    if (bands := np.atleast_3d(image).shape[2]) not in (1, 3):
        raise OutputError(
            f"{path} can hold grey or RGB, but not {bands} bands. Use .tiff or .npy; for a folder, --format tiff."
        )
