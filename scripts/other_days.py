"""Scores a model on captures that were taken, or saved, otherwise than its own; and calibrates on stretched ones.

python scripts/other_days.py MODEL PSF TEST_PAIRS [TRAIN_PAIRS]
"""

import io
import sys
import warnings
from functools import partial

import cv2
import numpy as np
import torch
from PIL import Image

import lensnet
from lensnet.data.layouts import open_pairs
from lensnet.io.reading import read_image
from lensnet.optics.point_source import clean_psf, psf_convolution
from lensnet.optics.resampling import to_array, to_tensor

RANDOM = np.random.default_rng(0)
BLACK, READ_VARIANCE, SHOT_VARIANCE = 0.004, 3.8e-7, 1.9e-5  # as measured on the DiffuserCam


def noisy(capture: np.ndarray, share: float) -> np.ndarray:
    """With this share of the sensor's noise added, in 12 of 16 bits."""
    noise = share * np.sqrt(READ_VARIANCE + SHOT_VARIANCE * capture.clip(min=0)) * RANDOM.normal(size=capture.shape)
    return np.round((capture + noise) * 65535 / 16) * 16 / 65535


def stretched(capture: np.ndarray) -> np.ndarray:
    return (capture - capture.min()) / np.ptp(capture)


def jpeg(capture: np.ndarray) -> np.ndarray:
    Image.fromarray(np.round(capture * 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=95)
    return np.array(Image.open(file))


def with_lamp(capture: np.ndarray, psf: np.ndarray) -> np.ndarray:
    """An even object of 36x160 pixels above the screen, with 8% of the light, through `psf` in the frame's middle."""
    scene = torch.zeros(1, 3, *capture.shape[:2])
    scene[..., 16:52, 170:330] = 1
    light = to_array(psf_convolution(clean_psf(to_tensor(psf)))(scene)[0])
    return noisy(capture + light * 0.08 * (capture - BLACK).sum() / light.sum(), 0.25)


def zoomed(capture: np.ndarray, scale: float) -> np.ndarray:
    middle = (capture.shape[1] - 1) / 2, (capture.shape[0] - 1) / 2
    zoom = cv2.getRotationMatrix2D(middle, 0, scale)
    return cv2.warpAffine(capture, zoom, capture.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


CHANGES = {
    "As taken": lambda capture: capture,
    "Mean of two frames": lambda capture: (capture + noisy(capture, 1)) / 2,
    "30% more noise": lambda capture: noisy(capture, 0.83),
    "12 bits in a 16-bit file": lambda capture: np.round(capture * 65535 / 16).astype(np.uint16),
    "8 bits": lambda capture: np.round(capture * 255).astype(np.uint8),
    "Half the light": lambda capture: noisy(BLACK + (capture - BLACK) / 2, 0.7),
    "Three times the light": lambda capture: noisy(BLACK + (capture - BLACK) * 3, 0),
    "JPEG, quality 95": jpeg,
    "100 hot pixels": lambda capture: np.where(RANDOM.random(capture.shape) < 100 / capture.size, 1, capture),
    "Even room light, 10% of the mean": lambda capture: noisy(capture + 0.1 * capture.mean(), 0.3),
    "Room light of 30%, from one side": lambda capture: noisy(
        capture + 0.3 * capture.mean() * np.linspace(0.8, 1.2, capture.shape[1])[:, None], 0.55
    ),
    "Pattern 1% larger, as from nearer": partial(zoomed, scale=1.01),
    "Pattern 4% larger": partial(zoomed, scale=1.04),
    "Pattern 4% smaller, as from further": partial(zoomed, scale=0.96),
}


def main(path: str, psf: str, test: str, train: str = "") -> None:
    warnings.simplefilter("ignore", lensnet.LensnetWarning)
    model, (tests, truths) = lensnet.load(path), zip(*open_pairs(test).read(), strict=True)

    def psnr(change, **options) -> str:
        return f"{lensnet.evaluate(([*map(change, tests)], list(truths)), fit_gain=True, **options).frame.psnr:.2f}"

    if train:
        captures, scenes = zip(*open_pairs(train).read(), strict=True)
        camera = lensnet.calibrate(([*map(stretched, captures)], list(scenes)))
        print(f"calibrate, stretched: {psnr(stretched, model=camera)}", flush=True)
    pattern = model.module.camera.point_image(0.25, 0.5)
    above = model.framing.as_point_source(pattern.roll(pattern.shape[1] // 4 + 1, 1))
    lamps = {"the camera's PSF for the top of the screen": to_array(above), "the measured PSF": read_image(psf)}
    lit = {f"An object above the screen, through {name}": partial(with_lamp, psf=one) for name, one in lamps.items()}
    for name, change in (CHANGES | lit).items():
        print(f"| {name} | {psnr(change, model=model)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
