"""Scores a model on captures that were taken, or saved, otherwise than its own; and calibrates on stretched ones.

python scripts/other_days.py MODEL TRAIN_PAIRS TEST_PAIRS
"""

import sys
import warnings

import numpy as np

import lensnet
from lensnet.data.layouts import open_pairs

RANDOM = np.random.default_rng(0)
BLACK, READ_VARIANCE, SHOT_VARIANCE = 0.004, 3.8e-7, 1.9e-5  # as measured on the DiffuserCam


def noisy(capture: np.ndarray, share: float) -> np.ndarray:
    """With this share of the sensor's noise added, in 12 of 16 bits."""
    noise = share * np.sqrt(READ_VARIANCE + SHOT_VARIANCE * capture.clip(min=0)) * RANDOM.normal(size=capture.shape)
    return np.round((capture + noise) * 65535 / 16) * 16 / 65535


def stretched(capture: np.ndarray) -> np.ndarray:
    return (capture - capture.min()) / np.ptp(capture)


CHANGES = {
    "As taken": lambda capture: capture,
    "Mean of two frames": lambda capture: (capture + noisy(capture, 1)) / 2,
    "30% more noise": lambda capture: noisy(capture, 0.83),
    "12 bits in a 16-bit file": lambda capture: np.round(capture * 65535 / 16).astype(np.uint16),
    "8 bits": lambda capture: np.round(capture * 255).astype(np.uint8),
    "Half the light": lambda capture: noisy(BLACK + (capture - BLACK) / 2, 0.7),
    "Three times the light": lambda capture: noisy(BLACK + (capture - BLACK) * 3, 0),
}


def main(model: str, train: str, test: str) -> None:
    warnings.simplefilter("ignore", lensnet.LensnetWarning)
    (captures, scenes), (tests, truths) = (zip(*open_pairs(pairs).read(), strict=True) for pairs in (train, test))

    def psnr(change, **options) -> str:
        return f"{lensnet.evaluate(([*map(change, tests)], list(truths)), **options).frame.psnr:.2f}"

    for name, change in CHANGES.items():
        print(f"| {name} | {psnr(change, model=model)} | {psnr(change, model=model, fit_gain=True)} |", flush=True)
    for name, change in (("As taken", CHANGES["As taken"]), ("Stretched", stretched)):
        camera = lensnet.calibrate(([*map(change, captures)], list(scenes)))
        print(f"calibrate, {name}: {psnr(change, model=camera, fit_gain=True)} after one fitted gain", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
