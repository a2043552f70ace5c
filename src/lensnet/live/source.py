"""What every live camera offers."""

from collections.abc import Callable

import numpy as np

from lensnet.errors import CameraError, LensnetError
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader

Exposure = dict[str, float]  # a camera's settings, by name


class FrameSource:
    """Only one thread calls `read`, `lock` and `close`. `interrupt` may come from any."""

    name = "The camera"
    remedy = "Check that it is plugged in and running."
    patience = 10.0  # seconds without a frame that mean a stall; a webcam takes a few to start

    def read(self) -> Image:
        """Wait for the next frame. After a `CameraError` it may be called again, and tries to reconnect."""
        raise NotImplementedError

    def lock(self, exposure: Exposure | None) -> Exposure:
        """Hold exposure and white balance at these settings, or as they are if there are none; None lets them go.

        Returns the settings that are held, which are none where the source has no such control.
        """
        return {}

    def interrupt(self) -> None:
        """End a `read` that is waiting."""

    def close(self) -> None:
        """Leave the camera as it was found."""


class FunctionSource(FrameSource):
    """The user's own function, which returns a frame as an array or a path."""

    patience = 60.0  # it may take stills

    def __init__(self, function: Callable[[], np.ndarray], reader: Reader) -> None:
        self._function, self._reader = function, reader

    def read(self) -> Image:
        try:
            return self._reader(self._function(), "A frame")
        except LensnetError:
            raise
        except Exception as error:
            raise CameraError(f"The camera's function failed with {error!r}. {self.remedy}") from error
