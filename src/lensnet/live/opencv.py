"""Webcams and network streams, through OpenCV."""

import re

import cv2

from lensnet.errors import CameraError
from lensnet.io.pixels import Image, as_image
from lensnet.live.source import Exposure, FrameSource

# CAP_PROP_AUTO_EXPOSURE for manual and for automatic. V4L2 passes on the kernel's menu; the others take a flag.
_EXPOSURE_MODES = {"V4L2": (1, 3)}
_OTHER_EXPOSURE_MODES = (0, 1)
_SETTINGS = {"exposure": cv2.CAP_PROP_EXPOSURE, "gain": cv2.CAP_PROP_GAIN, "temperature": cv2.CAP_PROP_WB_TEMPERATURE}


class OpenCvSource(FrameSource):
    def __init__(self, place: int | str) -> None:
        self._place, self._is_stream = place, "://" in str(place)
        self._capture: cv2.VideoCapture | None = None
        self._held: Exposure | None = None
        self._as_found: dict[int, float] = {}
        if self._is_stream:
            self.name = "The stream " + re.sub(r"(?<=://)[^/]*@|\?.*", "", str(place))  # less any password
            self.remedy = "Check its address, and that it is running."
        else:
            self.name = f"Webcam {place}"
            self.remedy = "Check that it is plugged in, that no other program has it, and that this one may use it."

    def read(self) -> Image:
        found, pixels = self._connected().read()
        if not found:
            self._release()
            raise CameraError(f"{self.name} has stopped sending frames. {self.remedy}")
        return as_image(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels, self.name)

    def lock(self, exposure: Exposure | None) -> Exposure:
        if self._is_stream:
            return {}
        capture = self._connected()
        if exposure is None:
            self._held = None
            self._restore(capture)
            return {}
        manual, automatic = _EXPOSURE_MODES.get(capture.getBackendName(), _OTHER_EXPOSURE_MODES)
        present = {name: capture.get(setting) for name, setting in _SETTINGS.items()}
        if not self._as_found:
            was_manual = capture.get(cv2.CAP_PROP_AUTO_EXPOSURE) == manual and manual != 0  # 0 also means "unknown"
            self._as_found = {_SETTINGS[name]: value for name, value in present.items()} | {
                cv2.CAP_PROP_AUTO_EXPOSURE: manual if was_manual else automatic,
                cv2.CAP_PROP_AUTO_WB: capture.get(cv2.CAP_PROP_AUTO_WB),
            }
        capture.set(cv2.CAP_PROP_AUTO_WB, 0)
        if not capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, manual):
            return {}
        wanted = {name: exposure.get(name, value) for name, value in present.items()}
        self._held = {name: value for name, value in wanted.items() if capture.set(_SETTINGS[name], value)}
        return self._held

    def close(self) -> None:
        if self._capture is not None:
            self._restore(self._capture)
        self._release()

    def _connected(self) -> cv2.VideoCapture:
        if self._capture is None:
            timeout = round(1000 * self.patience)
            limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout, cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout]
            backend, parameters = (cv2.CAP_FFMPEG, limits) if self._is_stream else (cv2.CAP_ANY, [])
            capture = cv2.VideoCapture(self._place, backend, parameters)
            if not capture.isOpened():
                raise CameraError(f"{self.name} cannot be opened. {self.remedy}")
            self._capture = capture
            if self._held is not None:  # a webcam forgets its settings when it is unplugged
                self.lock(self._held)
        return self._capture

    def _restore(self, capture: cv2.VideoCapture) -> None:
        """A webcam keeps its settings for the next program, which expects its automatic modes."""
        for setting, value in self._as_found.items():
            capture.set(setting, value)

    def _release(self) -> None:
        if self._capture is not None:
            self._capture.release()
            self._capture = None
