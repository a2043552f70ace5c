"""The collecting page, as the screen that the camera looks at."""

import threading
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from fastapi import APIRouter

from lensnet.collecting.measures import saturated_share, shrunk
from lensnet.collecting.rig import Paused, Status
from lensnet.errors import CameraError, SettingsError, note
from lensnet.io.pixels import Image, white_level
from lensnet.live.feed import Feed
from lensnet.optics.fourier import Size
from lensnet.viewer.previews import data_url
from lensnet.viewer.site import Json

_SYNC_SECONDS = 0.25  # the longest that the page waits for news
_FAREWELL_SECONDS = 10.0


@dataclass(frozen=True)
class PageState:
    page: str  # made up by each tab
    height: int
    width: int
    run: int  # counts presses of Start
    running: bool


@dataclass(frozen=True)
class Sync:
    state: PageState
    ticket: int  # the last that the page has acted on
    scene: int  # the one that it has drawn


class PageScreen:
    """Each request to the page is a ticket, which the page hands back once it has drawn the scene."""

    def __init__(self, feed: Feed, status: Status) -> None:
        self.feed, self.status = feed, status
        self._news = threading.Condition()
        self._state = PageState("", 1080, 1920, 0, False)
        self._pages: set[str] = set()
        self._halted: tuple[str, int] | None = None
        self._disturbed = False
        self._ticket = self._answered = self._scene_number = 0
        self._scene = ""
        self._result: dict[str, Any] | None = None

    @property
    def size(self) -> Size:
        return max(self._state.height, 1), max(self._state.width, 1)

    @property
    def started(self) -> bool:
        return self._state.running and (self._state.page, self._state.run) != self._halted

    def show(self, scene: Image) -> None:
        encoded = data_url(scene)
        with self._news:
            self._scene, self._scene_number = encoded, self._scene_number + 1
            self.confirm()

    def check(self) -> None:
        with self._news:
            if self._disturbed:
                self._disturbed = False
                raise Paused

    def confirm(self) -> None:
        with self._news:
            self._issue_ticket()
            while not (self._disturbed or self._is_answered()):
                self._news.wait(_SYNC_SECONDS)  # in short waits, which Ctrl-C ends on Windows too
            self.check()

    def halt(self, error: Exception) -> None:
        if self.started:
            self._halted, self.status.fault = (self._state.page, self._state.run), str(error)
            note(f"{error} The {self.status.pairs} pairs so far are kept.")
        time.sleep(_SYNC_SECONDS)  # the fault may last

    def finish(self, command: str, pictures: dict[str, Image]) -> None:
        """The page keeps this after the server has gone."""
        with self._news:
            self._result = {"command": command, "pictures": {name: data_url(one) for name, one in pictures.items()}}
            self.status.phase = "done"
            self._issue_ticket()
            self._news.wait_for(self._is_answered, _FAREWELL_SECONDS)

    def sync(self, sync: Sync) -> dict[str, Any]:
        state = sync.state
        with self._news:
            if state.page != self._state.page and state.page in self._pages:
                raise SettingsError("This page was opened again in another tab. Go on there, or reload this one.")
            self._pages.add(state.page)
            self._disturbed |= state != self._state
            self._state = state
            if sync.scene == self._scene_number:
                self._answered = sync.ticket
            self._news.notify_all()
            self._news.wait_for(lambda: self._ticket != sync.ticket, _SYNC_SECONDS)
            answer = {
                "ticket": self._ticket,
                "scene": self._scene_number,
                "picture": self._scene if sync.scene != self._scene_number else None,
                "started": self.started,
                "status": asdict(self.status),
                "result": self._result,
            }
        return answer | {"camera": self._camera() if self.status.phase == "aiming" else None}

    def routes(self) -> APIRouter:
        routes = APIRouter()

        @routes.post("/sync")
        def sync(sync: Sync) -> Json:
            return Json(self.sync(sync))

        return routes

    def _issue_ticket(self) -> None:
        self._ticket += 1
        self._news.notify_all()

    def _is_answered(self) -> bool:
        return self._answered == self._ticket

    def _camera(self) -> dict[str, Any] | None:
        """For aiming: the newest frame, with its clipped pixels in red."""
        try:
            self.feed.require_running()
        except CameraError as error:
            return {"fault": str(error)}
        if (frame := self.feed.newest) is None:
            return None
        small = shrunk(frame.image, 320) / np.float32(white_level(float(frame.image.max())))
        marked = np.where(small.max(2, keepdims=True) >= 0.99, np.array([1, 0, 0], np.float32), small[..., :3])
        return {
            "image": data_url(marked),
            "peak": float(small.max()),
            "saturated": saturated_share(frame.image),
        }
