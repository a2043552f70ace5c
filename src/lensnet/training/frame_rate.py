"""The largest `lensnet-lite` that holds a frame rate on this machine."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import cast

from lensnet.errors import LensnetWarning, SettingsError
from lensnet.io.pixels import Image
from lensnet.models.model import Model
from lensnet.networks.lite import LensNetLite, LiteSettings

_FRAMES = 9
_SPARE = 1.1  # a machine's speed varies by as much


class TooSlowError(SettingsError):
    """Not even the smallest network holds the rate, on a camera of this many pixels."""

    pixels: float = 0  # at which one might


def frame_rate(model: Model, capture: Image) -> float:
    frames, seconds = model.stream([capture] * _FRAMES), []
    with warnings.catch_warnings(action="ignore", category=LensnetWarning):
        for _ in range(_FRAMES):
            start = time.perf_counter()
            next(frames)
            seconds.append(time.perf_counter() - start)
    return 1 / median(seconds)


def describe_rate(model: Model, capture: Image) -> str:
    (height, width), depth = model.module.camera.sensor, cast(LensNetLite, model.module).settings.depth
    return f"With a depth of {depth} at {height}x{width}, it makes {frame_rate(model, capture):.0f} frames a second."


def largest_at(fps: float, settings: LiteSettings, build: Callable[[LiteSettings], Model], capture: Image) -> Model:
    """No larger than `settings`. A coarser camera loses less than a narrower network, which has no starting weights."""
    for depth in range(settings.depth, 0, -1):
        model = build(replace(settings, depth=depth))
        if (rate := frame_rate(model, capture)) >= _SPARE * fps:
            return model
    height, width = model.module.camera.sensor
    error = TooSlowError(
        f"On this machine the smallest network for this camera holds {rate // _SPARE:.0f} frames a second. "
        "Lower --fps, or give pairs with no calibrated camera, so that it can be fitted more coarsely."
    )
    error.pixels = height * width * min(0.7 * rate / fps, 0.6)
    raise error
