"""Matches each scene with frames of its own, by what the frames show.

Frames may be late by any amount, but they keep their order. So once the camera has been seen to show one scene, and
the screen moves on to the next, a frame holds the first, a passing mixture, or the second. Frames that differ from
the first scene and agree with each other are of the second.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lensnet.collecting.measures import afterimage, distance, saturated_share, thumbnail
from lensnet.collecting.rig import Frames, Screen
from lensnet.errors import CameraError
from lensnet.io.pixels import Image
from lensnet.live.feed import Frame

SATURATED = 0.01  # the share of clipped values that is worth a warning
_STEADY_SECONDS = 0.17  # outlasts an LCD's fade, and keeps the screen within WCAG's three flashes a second
_REPEAT_SECONDS = 1.0  # a stream that falters repeats a frame, even a torn one; a still one repeats it for longer
_CLEARANCE = 2.0  # a new scene differs from the last by this many times what its own frames do
_MOST_AFTERIMAGE = 0.02
_FEWEST_FRAMES = 8  # before giving up, however slowly they come


class NotSeen(CameraError):
    """The frames did not become what was waited for."""


@dataclass(frozen=True)
class Still:
    capture: Image  # the mean of the frames
    last_frame: Image
    witness: Image  # the frame before them, of the same scene
    latency: float
    interval: float  # between frames


class Shutter:
    def __init__(self, frames: Frames, screen: Screen) -> None:
        self.frames, self.screen = frames, screen
        self.seen: Image | None = None  # the thumbnail of the scene that the camera last showed
        self.least_latency, self.patience = 0.0, 5.0  # seconds
        self.least_change = 0.0  # below it, a change may be a codec's and not the screen's

    def hold(self, seconds: float) -> Image:
        """A frame from that much later, which becomes what the camera was last seen to show."""
        frame = self.frames.after(self.frames.now() + seconds, self.screen.check)
        self.seen = thumbnail(frame.image)
        return frame.image

    def take(self, scene: Image, count: int = 1) -> Still:
        """Show a scene, and average `count` frames of it."""
        if self.seen is None:
            self.hold(0)
        self.screen.show(scene)
        shown = self.frames.now()
        first: tuple[Frame, Image] | None = None
        for frame in self._frames_after(shown):
            small = thumbnail(frame.image)
            if first is None or not self._agree(first[1], small, frame.image):
                first, total, kept, passed = (frame, small), np.zeros_like(frame.image), 0, 0
                continue
            passed += 1
            repeated = np.array_equal(frame.image, first[0].image)
            if frame.arrived - first[0].arrived >= (_REPEAT_SECONDS if repeated else _STEADY_SECONDS):
                total, kept = total + frame.image, kept + 1
            if kept == count:
                self.screen.confirm()
                self.seen, start = small, first[0].arrived
                return Still(
                    total / np.float32(count),
                    frame.image,
                    first[0].image,
                    start - shown,
                    (frame.arrived - start) / passed,
                )
        raise NotSeen(
            "The camera's frames do not follow the screen. Point it at the screen from nearer, keep it still, "
            "and darken the room."
        )

    def _frames_after(self, shown: float) -> Iterator[Frame]:
        moment, count = shown + self.least_latency, 0
        while moment < shown + self.patience or count < _FEWEST_FRAMES:
            frame = self.frames.after(moment, self.screen.check)
            moment, count = frame.arrived, count + 1
            yield frame

    def _agree(self, first: Image, later: Image, frame: Image) -> bool:
        assert self.seen is not None
        if not first.shape == later.shape == self.seen.shape:
            self.seen = None
            raise CameraError("The camera's frames have changed in size. Keep it at one resolution.")
        change, unrest = distance(self.seen, later), distance(first, later)
        # A distance is on the scale of its second image, so a change to black is large only the other way round.
        if change <= _CLEARANCE * unrest or max(change, distance(later, self.seen)) < self.least_change:
            return False
        by_chance = 3 * unrest / (change * math.sqrt(later.size))
        if afterimage(first, later, self.seen) > _MOST_AFTERIMAGE + by_chance:
            return False
        # Automatic exposure that is still on its way down will stop clipping.
        return bool(later.mean() > 0.98 * first.mean()) or saturated_share(frame) < SATURATED
