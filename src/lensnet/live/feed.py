"""A source's frames, each with the moment of its arrival."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

import numpy as np

from lensnet.errors import CameraError, LensnetError
from lensnet.io.pixels import Image
from lensnet.live.source import Exposure, FrameSource

_RECONNECT_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image
    arrived: float  # on the feed's clock


class Feed(AbstractContextManager["Feed"]):
    """Reads the source without pause and keeps only the newest frame, so that no driver's queue makes frames old."""

    def __init__(self, source: FrameSource) -> None:
        self.source = source
        self.newest: Frame | None = None
        self._error: Exception | None = None
        self._heard = self.now()
        self._news = threading.Condition()
        self._requests: list[tuple[Exposure | None, Future[Exposure]]] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)  # a driver may hang for good
        self._thread.start()

    def now(self) -> float:
        return time.monotonic()

    def after(self, moment: float, check: Callable[[], object] = lambda: None) -> Frame:
        """The newest frame, once one has arrived after `moment`. `check` may end the wait by raising."""
        while True:
            check()
            with self._news:
                if self.newest and self.newest.arrived > moment:
                    return self.newest
                self.require_running()
                self._news.wait(0.1)

    def average(self, most: int, seconds: float) -> Image:
        """Of the next frames, as many as come in that time."""
        frame = self.after(self.after(self.now()).arrived)  # the first may have been exposed before this call
        total, count, end = frame.image, 1, frame.arrived + seconds
        while count < most and frame.arrived < end and (frame := self.after(frame.arrived)).image.shape == total.shape:
            total, count = total + frame.image, count + 1
        return total / np.float32(count)

    def wait_for(self, wanted: Callable[[Frame], bool], seconds: float) -> None:
        with self._news:
            self._news.wait_for(lambda: self.newest is not None and wanted(self.newest), seconds)

    def require_running(self) -> None:
        source = self.source
        if self._error is not None:
            raise self._error.with_traceback(None)
        if self._closed.is_set():
            raise CameraError(f"{source.name} was closed.")
        if self.now() - self._heard > source.patience:
            raise CameraError(f"{source.name} has given no frame for {source.patience:g} s. {source.remedy}")

    def lock(self, exposure: Exposure | None) -> Exposure:
        """`FrameSource.lock`, between two frames."""
        self._requests.append((exposure, answer := Future[Exposure]()))
        try:
            while not answer.done():
                self.after(self.now())
        finally:
            answer.cancel()  # one that failed must not take effect later
        return answer.result()

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self.source.interrupt()
        self._thread.join(2)

    def _read(self) -> None:
        try:
            while not self._closed.is_set():
                try:
                    if self._requests:
                        exposure, answer = self._requests[0]
                        if not answer.cancelled():
                            with suppress(InvalidStateError):
                                answer.set_result(self.source.lock(exposure))
                        del self._requests[0]
                    image = self.source.read()
                except LensnetError as error:
                    self._error = CameraError(str(error))
                    self._closed.wait(_RECONNECT_SECONDS)
                    continue
                with self._news:
                    # Windows's clock may not have moved since the last frame.
                    self._heard = max(self.now(), self._heard + 1e-6)
                    self.newest, self._error = Frame(image, self._heard), None
                    self._news.notify_all()
        except Exception as error:  # raised again in the thread that waits for frames
            self._error = error
        finally:
            self.source.close()
