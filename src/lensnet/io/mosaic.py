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
    rows, columns = (length // 16 for length in image.shape[:2])
    if image.shape[2] != 1 or min(rows, columns) < 2:
        return ()
    # Tile by tile, since colours may cancel over the frame. The window keeps gradients out of the four sites' means.
    tiles = image[: rows * 16, : columns * 16, 0].reshape(rows, 16, columns, 16).swapaxes(1, 2)
    tiles = tiles[:: max(rows // 16, 1), :: max(columns // 32, 1)].astype(float)
    window = np.hanning(17)[:16] * np.tile(np.eye(2), 8) / 4
    sites = (window @ tiles @ window.T).reshape(-1, 4)
    detail = max(np.square(side[..., 2:] - side[..., :-2]).mean() for side in (tiles, tiles.mT)) ** 0.5
    pairs = {PATTERNS[:2]: sites[:, [1, 2]], PATTERNS[2:]: sites[:, [0, 3]]}
    mismatch, patterns = min((np.abs(np.diff(greens)).mean(), patterns) for patterns, greens in pairs.items())
    colour = np.abs(sites - pairs[patterns].mean(1, keepdims=True)).max(1).mean()
    # For these three ratios, DiffuserCam's mosaics reach 1.0, 10 and 0.02. A drawn grid has 0.82 of the first.
    return patterns if colour > max(0.9 * detail, 7 * mismatch, 0.01 * np.abs(sites).mean()) else ()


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
