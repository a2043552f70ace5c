"""A simulated FlatCam, in the layout of github.com/tanjasper/flatcam. It shares no code with the product."""

import numpy as np
from scipy import ndimage
from scipy.io import savemat
from scipy.signal import max_len_seq

SITES = {"r": (0, 1, 1), "gb": (1, 0, 1), "gr": (1, 1, 0), "b": (2, 0, 0)}  # colour, row, column


def calibration(path, scene, sensor, angle=0.4):
    """A maximum-length sequence whose shadow is blurred by diffraction, and which each plane samples at its site."""
    sequence, arrays = 2.0 * max_len_seq(8)[0] - 1, {"cSize": np.array([sensor], float), "angle": angle}
    shadow = ndimage.gaussian_filter1d(np.repeat(sequence, 30), 8, mode="wrap")  # three pixels a feature
    for plane, (colour, *site) in SITES.items():
        for side, pixels, points, offset in zip("PQ", sensor, scene, site, strict=True):
            places = 10 * np.arange(pixels)[:, None] + 5 * offset - 13 * np.arange(points) + 900 * (side == "Q")
            falloff = np.cos(np.linspace(-0.6, 0.6, points)) ** 2
            matrix = shadow[places % len(shadow)] * falloff * (1 + 0.1 * colour)
            arrays[f"{side}1{plane}"] = (matrix - matrix.mean(0)) * 0.4 / np.sqrt(points)
    savemat(path, arrays)
    return arrays


def capture(arrays, scene, spare=6, noise=0.0, seed=0):
    """A raw BGGR frame, with the offsets of rows and columns that a mask of 0 and 1 adds."""
    random = np.random.default_rng(seed)
    mosaic = np.zeros([2 * (int(length) + 2 * spare) for length in arrays["cSize"][0]], np.float32)
    for plane, (colour, row, column) in SITES.items():
        light = arrays[f"P1{plane}"] @ scene[..., colour] @ arrays[f"Q1{plane}"].T
        light = np.pad(light, spare, "edge")
        down, across = (np.sin(np.arange(length) / 5) for length in light.shape)
        light += 0.3 + 0.05 * colour + 0.02 * down[:, None] + 0.02 * across
        mosaic[row::2, column::2] = ndimage.rotate(light, -arrays["angle"], reshape=False, mode="nearest")
    return mosaic + noise * random.standard_normal(mosaic.shape, np.float32)


def published_picture(arrays, mosaic, ridge):
    """The published reconstruction before its clipping and scaling, by dense linear algebra."""
    height, width = map(int, arrays["cSize"][0])
    planes = []
    for plane, (_, row, column) in SITES.items():
        turned = ndimage.rotate(mosaic[row::2, column::2].astype(float), arrays["angle"], reshape=False)
        top, left = (turned.shape[0] - height) // 2, (turned.shape[1] - width) // 2
        cut = turned[top : top + height, left : left + width]
        cut = cut - cut.mean(0) - cut.mean(1, keepdims=True) + cut.mean()
        left, right = arrays[f"P1{plane}"], arrays[f"Q1{plane}"]
        normal = np.kron(left.T @ left, right.T @ right)
        solved = np.linalg.solve(normal + ridge * np.eye(len(normal)), (left.T @ cut @ right).ravel())
        planes.append(solved.reshape(left.shape[1], -1))
    return np.dstack([planes[0], (planes[1] + planes[2]) / 2, planes[3]])
