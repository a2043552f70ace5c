"""An imperfect camera that films a screen, with the faults of a cheap webcam."""

import bisect
import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from lensnet.devices import seeded
from lensnet.io.pixels import Image
from lensnet.live.source import Exposure, FrameSource
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import size_of
from lensnet.optics.resampling import match_channels, to_array, to_tensor
from lensnet.simulation.captures import Sensor
from lensnet.simulation.imperfect import perturbed
from lensnet.simulation.sample_camera import sample_psf, sample_scenes
from lensnet.simulation.scenes import clouds

_SCREEN_GAMMA = 2.2  # sRGB's
_SCREEN_RESPONSE = 0.01  # seconds for 63% of a change, as on an office LCD
_SCREEN_SHARE = 0.8  # of the sensor's frame
_METERED_LEVEL = 0.3  # the mean that automatic exposure aims for
_METERING_PACE = 0.25  # of the way there, with each frame
_MOST_GAIN = 8.0
_BLACK_LEVEL = 0.01
_SLIDE_SECONDS = 3.0
_HISTORY = 256  # changes of the screen; enough for seconds of delay


@dataclass(frozen=True)
class Faults:
    """The default is a camera with none."""

    delay: float = 0.0  # seconds from the exposure to the frame's arrival
    jitter: float = 0.0  # the mean of a further random delay
    dropped: float = 0.0  # the share of frames that never arrive
    automatic_exposure: bool = False
    lockable: bool = True
    skew: float = 0.0  # how far the screen's corners are from a rectangle's, as a share of its size
    room_light: float = 0.0  # as a share of the white screen's


WEBCAM = Faults(delay=0.15, jitter=0.04, dropped=0.1, automatic_exposure=True, skew=0.03, room_light=0.03)


class SimulatedCamera(FrameSource):
    """Films what it is told to `show`. Unless `real_time`, its clock jumps from frame to frame."""

    name = "The simulated camera"
    interval = 1 / 15  # seconds between frames

    def __init__(
        self, psf: Tensor, faults: Faults = WEBCAM, sensor: Sensor | None = None, real_time: bool = False
    ) -> None:
        self.faults, self.real_time, self.size = faults, real_time, size_of(psf)
        self._sensor = sensor or Sensor(0.004, 0.001, bits=10)
        self._random = np.random.default_rng(0)
        with seeded(0):
            self._optics = _imperfect_optics(psf)
            self._room = faults.room_light * (0.5 * clouds(3, self.size, 2)).exp()
        self._corner_shifts = faults.skew * np.array([[1, 0.6], [-0.3, -1], [0.5, 1], [0.8, -0.4]])
        self._white = float(self._optics(torch.ones(1, 3, *self.size)).max())
        self.gain, self._automatic = 1.0, faults.automatic_exposure
        self._exposed = self._arrived = time.monotonic() if real_time else 0.0
        self._shown = deque([(-math.inf, self.irradiance(np.zeros((*self.size, 3), np.float32)))] * 2, _HISTORY)

    def now(self) -> float:
        return time.monotonic() if self.real_time else self._arrived

    def show(self, picture: Image) -> None:
        self._shown.append((self.now(), self.irradiance(picture)))

    def irradiance(self, picture: Image) -> Tensor:
        """On the sensor, from the room and a screen that shows `picture`."""
        scale = _SCREEN_SHARE * min(side / own for side, own in zip(self.size, picture.shape, strict=False))
        # Drawn at twice the sensor's resolution, so that the skew does not blur it.
        extent = np.round(2 * scale * np.array(picture.shape[1::-1])).astype(int)
        screen = cv2.resize(picture**_SCREEN_GAMMA, extent, interpolation=cv2.INTER_AREA)
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        seen = (corners - 0.5 + self._corner_shifts) * extent + self.size[::-1]
        homography = cv2.getPerspectiveTransform((corners * extent).astype(np.float32), seen.astype(np.float32))
        view = cv2.warpPerspective(screen, homography, (2 * self.size[1], 2 * self.size[0]), flags=cv2.INTER_CUBIC)
        view = np.atleast_3d(cv2.resize(view, self.size[::-1], interpolation=cv2.INTER_AREA))
        return self._optics(match_channels(to_tensor(view), 3)[None] + self._room)[0] / self._white

    def still(self, picture: Image) -> Image:
        """The capture of a picture that has been on the screen for long."""
        light = self.irradiance(picture)
        if self._automatic:
            self._meter(light, 1)
        return self._record(light)

    def read(self) -> Image:
        faults = self.faults
        self._exposed += self.interval * self._random.geometric(1 - faults.dropped)
        if self.real_time:  # a reader that falls behind loses frames
            self._exposed = max(self._exposed, time.monotonic() - faults.delay - self.interval)
        # Frames keep their order, so a late one holds up those behind it.
        self._arrived = max(self._arrived, self._exposed + faults.delay + self._random.exponential(faults.jitter))
        if self.real_time:
            time.sleep(max(self._arrived - time.monotonic(), 0))
        light = self._rolling_shutter(self._exposed)
        frame = self._record(light)
        if self._automatic:
            self._meter(light, _METERING_PACE)
        return frame

    def lock(self, exposure: Exposure | None) -> Exposure:
        if not self.faults.lockable:
            return {}
        self._automatic = self.faults.automatic_exposure and exposure is None
        self.gain = (exposure or {}).get("gain", self.gain)
        return {"gain": self.gain}

    def _rolling_shutter(self, end: float) -> Tensor:
        """Each row is read at its own moment of the frame's interval, while the screen may still be fading."""
        moments = end - self.interval * np.linspace(1, 0, self.size[0])[:, None]
        shown = list(self._shown)
        first = max(bisect.bisect([when for when, _ in shown], end - self.interval - 10 * _SCREEN_RESPONSE) - 1, 0)
        light = shown[first][1]
        for when, later in shown[first + 1 :]:
            share = -np.expm1(-(moments - when).clip(min=0) / _SCREEN_RESPONSE)
            light = light.lerp(later, torch.from_numpy(share).float())
        return light

    def _meter(self, light: Tensor, pace: float) -> None:
        wanted = min(_METERED_LEVEL / max(float(light.mean()), 1e-9), _MOST_GAIN)
        self.gain *= (wanted / self.gain) ** pace

    def _record(self, light: Tensor) -> Image:
        return to_array(self._sensor.record(self.gain * light + _BLACK_LEVEL))


class Slideshow(SimulatedCamera):
    """The sample camera, live, before a screen that shows its scenes in turn."""

    def __init__(self) -> None:
        super().__init__(sample_psf(), real_time=True)
        self._scenes, self._due = itertools.cycle(map(to_array, sample_scenes().values())), 0.0

    def read(self) -> Image:
        if self.now() > self._due:
            self.show(next(self._scenes))
            self._due = self.now() + _SLIDE_SECONDS
        return super().read()


def _imperfect_optics(psf: Tensor) -> Callable[[Tensor], Tensor]:
    """From light on the sensor's frame to irradiance."""
    simulator = perturbed(Camera.from_psf(psf, 3, margin=0.05))
    return lambda light: simulator.operator(simulator.camera.to_field(light))
