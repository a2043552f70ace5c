"""Gets in step with the camera, and measures it, by showing it markers."""

import math
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np

from lensnet.collecting.measures import distance, shrunk, signature, thumbnail
from lensnet.collecting.patterns import SCENE_SIDE, Markers
from lensnet.collecting.shutter import NotSeen, Shutter, Still

_DRAIN_SECONDS = (1.0, 3.0, 9.0)  # waited for older frames to pass, in each attempt
_LIKE = 0.3  # of the distance between the markers: nearer captures show the same one
_LEAST_CHANGE = 0.08  # of that distance
_METERED_GREY = 0.8  # 60% of white's light; a webcam exposes it to well under full scale
_METERING_SECONDS = 1.5  # for a webcam's automatic exposure to act


@dataclass(frozen=True)
class Handshake:
    signatures: np.ndarray
    latency: float
    interval: float
    signal_to_noise: float


def shake_hands(shutter: Shutter, markers: Markers) -> Handshake:
    """Afterwards the shutter is in step, and knows how soon and how late a change can show."""
    known = 3 * shutter.least_latency
    shutter.least_latency = shutter.least_change = 0.0
    for drain in _DRAIN_SECONDS[:-1]:
        with suppress(NotSeen):
            return _attempt(shutter, markers, drain + known)
    return _attempt(shutter, markers, _DRAIN_SECONDS[-1] + known)


def _attempt(shutter: Shutter, markers: Markers, drain: float) -> Handshake:
    """A camera that is a scene or more behind changes as often as the screen does, but repeats in other places."""
    shutter.patience = 2 + drain
    shutter.screen.show(markers.top)
    shutter.hold(drain)
    order = (markers.left, markers.right, markers.left, markers.top, markers.right)
    stills = [shutter.take(marker) for marker in order]
    left, right, left_again, _, right_again = (thumbnail(still.capture) for still in stills)
    contrast = distance(left, right)
    if max(distance(left_again, left), distance(right_again, right)) > _LIKE * contrast:
        raise NotSeen("The camera's frames do not repeat when the screen does. Keep the camera and the room still.")
    latencies, interval = [still.latency for still in stills], median(still.interval for still in stills)
    shutter.least_latency, shutter.patience = 0.5 * min(latencies), 3 + 3 * max(latencies)
    shutter.least_change = _LEAST_CHANGE * contrast
    signatures = np.stack([signature(stills[a].capture, stills[b].capture) for a, b in ((0, 1), (2, 4))])
    return Handshake(signatures, median(latencies), interval, signal_to_noise(stills[0], stills[1]))


def signal_to_noise(first: Still, second: Still) -> float:
    """In dB: how two scenes differ against how two frames of one do, at the resolution that is calibrated."""
    other, frame, witness = (shrunk(image, SCENE_SIDE) for image in (first.capture, second.last_frame, second.witness))
    signal, noise = distance(other, frame) + 1e-12, distance(witness, frame)
    return 20 * math.log10(signal / max(noise, 1e-3 * signal))  # a codec may repeat a still picture exactly


def let_exposure_settle(shutter: Shutter, markers: Markers) -> None:
    """On a scene so bright that hardly any other will saturate."""
    shutter.screen.show(np.full_like(markers.top, _METERED_GREY))
    shutter.hold(_METERING_SECONDS)


def exposure_is_fixed(shutter: Shutter, markers: Markers) -> bool:
    """Under a fifth of the light, the level falls and stays there. Automatic exposure brings it back."""
    bright = float(shutter.take(markers.left).capture.mean())
    at_first = float(shutter.take(markers.right / np.float32(2)).witness.mean())
    later = float(shutter.hold(_METERING_SECONDS).mean())
    return later < 0.9 * bright and later < 1.15 * at_first
