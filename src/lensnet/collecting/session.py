"""One sitting: aim, measure the camera, then store each scene with its capture."""

import math
from collections.abc import Callable

import numpy as np

from lensnet.budget import Progress, Reporter
from lensnet.collecting.handshake import Handshake, exposure_is_fixed, let_exposure_settle, shake_hands, signal_to_noise
from lensnet.collecting.measures import centroid, same_view, saturated_share
from lensnet.collecting.patterns import Markers, scene_size
from lensnet.collecting.playlist import Playlist
from lensnet.collecting.rig import Frames, Paused, Screen, Status
from lensnet.collecting.shutter import SATURATED, NotSeen, Shutter, Still
from lensnet.collecting.store import SET_ASIDE, PairStore
from lensnet.data.collected import DARK, is_pattern
from lensnet.errors import CameraError, ImageError, list_some, note
from lensnet.io.pixels import Image
from lensnet.optics.fourier import Size

_CHECK_EVERY = 50  # pairs, between checks that nothing has moved
_AIMING_SECONDS = 0.6  # that each marker stays
_WEAK_SIGNAL, _AMPLE_SIGNAL = 15.0, 35.0  # dB; simulated cameras lose about 4 dB of PSNR between them
_MOST_AVERAGED, _AVERAGING_SECONDS = 8, 1.0
_STRENGTHEN = "Brighten the screen, move the camera nearer, or lengthen its exposure."


class Session:
    def __init__(
        self, frames: Frames, screen: Screen, store: PairStore, playlist: Playlist, status: Status, report: Reporter
    ) -> None:
        self.frames, self.screen, self.store, self.playlist = frames, screen, store, playlist
        self.status, self.report = status, report
        self.shutter, self._unchecked = Shutter(frames, screen), list[str]()  # pairs since the view was last checked
        self._count()

    def run(self, trial: Callable[[Size], Image]) -> tuple[Image, Image]:
        """Collect all that the folder lacks. Returns the scene `trial` and its capture, which are not stored."""
        while True:
            try:
                if not self.screen.started:
                    self._aim()
                return self._collect(trial)
            except Paused:
                pass
            except CameraError as error:
                self.screen.halt(error)

    def _size(self) -> Size:
        """Of the scenes. Until there is a pair, it follows the screen."""
        if self.store.names:
            return tuple(self.store.record["scene_size"])
        capture = self.shutter.hold(0)
        return scene_size(self.screen.size, (capture.shape[0], capture.shape[1]))

    def _aim(self) -> None:
        status, shutter = self.status, Shutter(self.frames, self.screen)
        status.phase, last = "aiming", None
        self.frames.lock(self.store.record["exposure"] if self.store.names else None)
        markers = Markers.of(self._size())
        while not self.screen.started:
            for marker in (markers.left, markers.right):
                try:
                    still = shutter.take(marker)
                except NotSeen:
                    still = None
                status.signal_to_noise = status.centre = None
                if last and still:
                    status.signal_to_noise = signal_to_noise(last, still)
                    status.centre = centroid(last.capture + still.capture)
                status.advice = advise(shutter.hold(_AIMING_SECONDS), status.signal_to_noise)
                last = still

    def _collect(self, trial: Callable[[Size], Image]) -> tuple[Image, Image]:
        status, store = self.status, self.store
        status.phase, status.fault, self.shutter = "measuring", "", Shutter(self.frames, self.screen)
        self.report(Progress("Measuring the camera", 0))
        size = self._size()
        self.markers = Markers.of(size)
        handshake = self._measure(size)
        if not (store.names and store.has(DARK)):
            store.add_frame(DARK, self._take(np.zeros((*size, 3), np.float32), most_frames(handshake.interval)).capture)

        status.phase, saturated = "collecting", []
        for name in [name for name in self.playlist if name not in store.names]:
            if (scene := self._scene(name, size)) is None:
                continue
            # A network must learn from photographs the noise of the single frames that it will be given.
            still = self._take(scene, store.record["averaged"] if is_pattern(name) else 1)
            store.add(name, scene, still.capture)
            self._count()
            self.report(
                Progress("Collecting", status.pairs / status.wanted, None, f"{status.pairs} of {status.wanted}")
            )
            saturated += [name] if saturated_share(still.last_frame) > SATURATED else []
            self._unchecked.append(name)
            if len(self._unchecked) == _CHECK_EVERY:
                self._require_same_view(shake_hands(self.shutter, self.markers))
        if saturated:
            self._note(f"The captures of {list_some(saturated)} are saturated. Dim the screen, and collect anew.")
        scene = trial(size)
        capture = self._take(scene).capture
        if self._unchecked:
            self._require_same_view(shake_hands(self.shutter, self.markers))
        return scene, capture

    def _measure(self, size: Size) -> Handshake:
        """Lock the camera as in the first sitting, or make this the first."""
        shutter, store = self.shutter, self.store
        if not store.names:
            self.frames.lock(None)
            let_exposure_settle(shutter, self.markers)
        exposure = self.frames.lock(store.record["exposure"] if store.names else {})
        handshake = shake_hands(shutter, self.markers)
        self.status.latency, self.status.signal_to_noise = handshake.latency, handshake.signal_to_noise
        if store.names:
            self._require_same_view(handshake)
            return handshake
        if automatic := not exposure_is_fixed(shutter, self.markers):
            self._note(
                "The captures' brightness does not follow the screen's: the camera sets its own exposure, or the room "
                "is far brighter. Pictures will be better if you fix its exposure and white balance, in a dark room."
            )
        if handshake.signal_to_noise < _WEAK_SIGNAL:
            self._note(f"The screen stands only {handshake.signal_to_noise:.0f} dB above the noise. {_STRENGTHEN}")
        store.begin(
            {
                "scene_size": size,
                "exposure": exposure,
                "automatic_exposure": automatic,
                "averaged": frames_to_average(handshake.signal_to_noise, handshake.interval),
                "signatures": handshake.signatures.tolist(),
            }
        )
        return handshake

    def _take(self, scene: Image, count: int = 1) -> Still:
        try:
            return self.shutter.take(scene, count)
        except NotSeen:
            # The scene looks like the last, or its frames are very late. A handshake clears away both.
            shake_hands(self.shutter, self.markers)
            return self.shutter.take(scene, count)

    def _require_same_view(self, handshake: Handshake) -> None:
        doubtful, self._unchecked = self._unchecked, []
        if same_view(np.array(self.store.record["signatures"]), handshake.signatures):
            return
        when = "since the pairs in this folder were taken"
        if doubtful:
            when = f"at some time since {doubtful[0]}, so the captures from there on were set aside in {SET_ASIDE}/"
            self.store.set_aside(doubtful)
            self._count()
        raise CameraError(
            f"The camera or the screen has moved {when}. Put it back as it was, with the page at the same size, "
            "or collect into a new folder."
        )

    def _scene(self, name: str, size: Size) -> Image | None:
        try:
            stored = self.store.scene(name)
            return self.playlist[name](size) if stored is None else stored
        except ImageError as error:
            self._note(f"Left out a scene: {error}")
            del self.playlist[name]
            self._count()
            return None

    def _count(self) -> None:
        self.status.pairs, self.status.wanted = len(self.store.names & self.playlist.keys()), len(self.playlist)

    def _note(self, message: str) -> None:
        if message not in self.status.notes:
            self.status.notes.append(message)
            note(message)


def advise(capture: Image, signal: float | None) -> str:
    """The one thing to put right first, or nothing."""
    if saturated_share(capture) > SATURATED:
        return "The capture is saturated. Dim the screen, or shorten the exposure."
    if signal is None:
        return "The camera does not see this screen change. Point it here, and hold it still."
    if signal < _WEAK_SIGNAL:
        return f"The signal is weak. {_STRENGTHEN}"
    return ""


def frames_to_average(signal: float, interval: float) -> int:
    """As many as make the signal ample, if they come quickly."""
    return min(math.ceil(10 ** ((_AMPLE_SIGNAL - signal) / 10)), most_frames(interval))


def most_frames(interval: float) -> int:
    return max(min(_MOST_AVERAGED, int(_AVERAGING_SECONDS / interval)), 1)
