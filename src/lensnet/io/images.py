"""Image files and arrays to H x W x C float32 (RGB or grey, full scale 1), and back."""

import io
import re
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from lensnet.errors import ImageError, OutputError
from lensnet.io.files import PathLike, write_atomically

Image = NDArray[np.float32]

READABLE = frozenset({".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp", ".npy"})
WRITABLE = (".png", ".tif", ".tiff", ".npy")


def list_images(folder: Path) -> list[Path]:
    """The visible images of a folder, with numbers in their names sorted as numbers."""
    found = (path for path in folder.iterdir() if path.suffix.lower() in READABLE and not path.name.startswith("."))
    return sorted((path for path in found if not path.is_dir()), key=_natural_order)


def read_image(path: PathLike) -> Image:
    """Read a file at its full bit depth. Orientation tags are ignored: they would turn a capture from its PSF."""
    path = Path(path)
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return as_image(np.lib.format.read_array(file, allow_pickle=False), str(path))
        pixels = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
    except OSError as error:
        raise ImageError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except (ValueError, cv2.error):
        pixels = None
    if pixels is None:
        raise ImageError(f"{path} is damaged or is not an image. Save it again as PNG, TIFF or a plain .npy array.")
    return as_image(pixels if pixels.ndim == 2 else pixels[..., 2::-1], str(path))


def as_image(pixels: np.ndarray, name: str) -> Image:
    """Divide 8 and 16-bit integers by their full scale; floats are already fractions of it."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.size == 0:
        raise ImageError(f"{name} has the shape {pixels.shape}. Give height x width, or height x width x 1 or 3.")
    if pixels.dtype.kind != "f" and not (pixels.dtype.kind == "u" and pixels.itemsize <= 2):
        raise ImageError(f"{name} holds {pixels.dtype}, which has no plain full scale. Give uint8, uint16 or floats.")
    image = np.array(pixels[..., :3], dtype=np.float32, order="C")
    if pixels.dtype.kind == "u":
        image /= np.iinfo(pixels.dtype).max
    elif not np.isfinite(image).all():
        raise ImageError(f"{name} holds NaN or infinite values. Replace them with numbers.")
    return image


def load_image(source: PathLike | np.ndarray, role: str) -> Image:
    """An image from a path or from an array, which errors call by its `role`."""
    return as_image(source, role) if isinstance(source, np.ndarray) else read_image(source)


def write_image(path: Path, image: Image, *, deep: bool = False) -> None:
    """Write float32 `.npy`, 16-bit TIFF, or PNG of 8 bits (16 if `deep`)."""
    suffix = check_format(path)
    if suffix == ".npy":
        buffer = io.BytesIO()
        np.save(buffer, image)
        write_atomically(path, buffer.getvalue())
        return
    kind = np.uint16 if deep or suffix != ".png" else np.uint8
    pixels = np.rint(image[..., ::-1].clip(0, 1) * np.iinfo(kind).max).astype(kind)
    write_atomically(path, cv2.imencode(suffix, pixels)[1].tobytes())


def check_format(path: Path) -> str:
    """The suffix under which `write_image` would write `path`."""
    suffix = path.suffix.lower()
    if suffix not in WRITABLE:
        raise OutputError(f"{path} cannot be written as {suffix or 'a file with no suffix'}. Use .png, .tiff or .npy.")
    return suffix


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.stem)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
