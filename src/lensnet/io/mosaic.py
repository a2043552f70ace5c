"""Raw Bayer data to linear RGB of the same size, with no white balance and no tone curve."""

from pathlib import Path

import cv2
import numpy as np

from lensnet.errors import ImageError, import_extra
from lensnet.io.pixels import Image, check_shape

PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")


def demosaic(mosaic: np.ndarray, pattern: str) -> Image:
    """Bilinear, in floats. Cleverer methods are not linear, and would break the camera's convolution."""
    planes = np.zeros((*mosaic.shape, 3), np.float32)
    for place, colour in enumerate(pattern):
        rows, columns = slice(place // 2, None, 2), slice(place % 2, None, 2)
        planes[rows, columns, "RGB".index(colour)] = mosaic[rows, columns]
    tent = np.array([0.5, 1, 0.5], np.float32)
    cross = np.array([[0, 0.25, 0], [0.25, 1, 0.25], [0, 0.25, 0]], np.float32)
    image = np.asarray(cv2.sepFilter2D(planes, -1, tent, tent), np.float32)
    image[..., 1] = cv2.filter2D(planes[..., 1], -1, cross)
    return image


def possible_patterns(image: Image) -> tuple[str, ...]:
    """The two patterns that a grey image could be a mosaic of, or none. Nothing in it tells red from blue."""
    height, width = (length // 2 * 2 for length in image.shape[:2])
    if image.shape[2] != 1 or min(height, width) < 16:
        return ()
    cells = image[:height, :width, 0].reshape(height // 2, 2, width // 2, 2)[:: max(height // 200, 1)]
    steps = [cells[:, row, :, column] - cells[:, 0, :, 0] for row, column in ((0, 1), (1, 0), (1, 1))]
    first, second, third, fourth = 0.0, *(float(step.mean()) for step in steps)
    scatter = max(float(np.abs(np.diff(cells[:, row, :, row])).mean()) for row in (0, 1))
    for patterns, greens, others in (
        (PATTERNS[:2], (second, third), (first, fourth)),
        (PATTERNS[2:], (first, fourth), (second, third)),
    ):
        contrast = max(abs(other - sum(greens) / 2) for other in others)
        if contrast > max(2 * scatter, 0.05 * abs(float(cells.mean())), 5 * abs(greens[0] - greens[1])):
            return patterns
    return ()


def read_dng(path: Path) -> Image:
    rawpy = import_extra("rawpy", "raw", f"Reading {path}")
    with path.open("rb") as file, rawpy.RawPy() as raw:
        raw.open_buffer(file)
        check_shape((raw.sizes.raw_height, raw.sizes.raw_width), str(path))
        raw.unpack()
        counts, black = raw.raw_image_visible.astype(np.float32), np.array(raw.black_level_per_channel, np.float32)
        if counts.ndim == 3:  # already demosaiced
            return np.ascontiguousarray((counts - black)[..., :3] / (raw.white_level - black[:3]))
        if raw.num_colors == 1:
            return ((counts - black[0]) / (raw.white_level - black[0]))[..., None]
        colours = raw.raw_colors_visible
        pattern = "".join(chr(raw.color_desc[index]) for index in colours[:2, :2].ravel())
        if pattern not in PATTERNS or raw.raw_pattern.shape != (2, 2):
            raise ImageError(f"{path} is not from a Bayer sensor. Convert it to a linear TIFF.")
        return demosaic((counts - black[colours]) / (raw.white_level - black[colours]), pattern)
