"""What collecting needs of a camera and of a screen, and the simulated camera as both."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from lensnet.io.pixels import Image
from lensnet.live.feed import Frame
from lensnet.live.simulated import SimulatedCamera
from lensnet.live.source import Exposure
from lensnet.optics.fourier import Size


class Paused(Exception):
    """The screen no longer shows the scene, or the user asked to stop."""


@dataclass
class Status:
    """What the user is told."""

    phase: Literal["aiming", "measuring", "collecting", "calibrating", "done"] = "aiming"
    pairs: int = 0
    wanted: int = 0
    latency: float | None = None  # seconds from a change of the screen to its first clean frame
    signal_to_noise: float | None = None  # dB, in one frame; None while the camera does not see the screen
    centre: tuple[float, float] | None = None  # of the screen's light, as shares of the sensor's height and width
    advice: str = "Point the camera at this screen."
    fault: str = ""  # why collecting stopped
    notes: list[str] = field(default_factory=list)


class Frames(Protocol):
    """See `Feed`."""

    def now(self) -> float: ...
    def after(self, moment: float, check: Callable[[], object]) -> Frame: ...
    def lock(self, exposure: Exposure | None) -> Exposure: ...


class Screen(Protocol):
    @property
    def size(self) -> Size: ...

    @property
    def started(self) -> bool:
        """Whether aiming is over, and the screen shows nothing but scenes."""

    def show(self, scene: Image) -> None:
        """Return once the scene is drawn."""

    def check(self) -> None:
        """Raise `Paused` if the screen is known to have changed since `show`."""

    def confirm(self) -> None:
        """The same, after asking the screen."""

    def halt(self, error: Exception) -> None:
        """Go back to aiming, so that the user can put `error` right; or raise it, if nobody is there."""


class SimulatedRig:
    """The simulated camera before its own screen, as fast as it can be computed."""

    size, started = (1080, 1920), True

    def __init__(self, camera: SimulatedCamera) -> None:
        self.camera = camera
        self.now, self.lock, self.show = camera.now, camera.lock, camera.show

    def after(self, moment: float, check: Callable[[], object]) -> Frame:
        check()
        while True:
            frame = Frame(self.camera.read(), self.now())
            if frame.arrived > moment:
                return frame

    def check(self) -> None:
        """Nothing disturbs this screen."""

    confirm = check

    def halt(self, error: Exception) -> None:
        raise error
