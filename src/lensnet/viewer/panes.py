"""Solves for one pane of one tab, and reports the picture as it converges."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from lensnet.api.open_model import choose_section
from lensnet.data.folders import stored_file
from lensnet.data.pairs import scene_reader
from lensnet.devices import enough_memory
from lensnet.errors import LensnetError, SettingsError, note
from lensnet.io.pixels import Image
from lensnet.models.model import Continuity, Model
from lensnet.models.volumes import count_planes
from lensnet.optics.display import Display
from lensnet.optics.framing import Box, scale_box
from lensnet.optics.projection import Section
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.viewer.captures import Shot
from lensnet.viewer.controls import ADJUSTING, View, checked
from lensnet.viewer.opened import OWN_METHOD
from lensnet.viewer.previews import at_full_range, data_url
from lensnet.viewer.workbench import Workbench, working

_FRAME_SECONDS = 0.08  # between the pictures of a converging solver
_WAIT_SECONDS = 0.5  # for a new frame; a browser has few connections, so none is held for long
_AS_THEY_ARE = ("capture", "scene")

Steps = Iterator[tuple[float, Callable[[], Image]]]


class _Solve:
    """Outlives its request, so that another plane of a volume is shown without starting again."""

    def __init__(self, key: object, steps: Steps) -> None:
        self.key, self.steps = key, steps
        self.last: list[tuple[float, Callable[[], Image]]] = []
        self.notes: list[str] = []

    def resumed(self, notes: list[str]) -> Steps:
        notes += [note for note in self.notes if note not in notes]
        self.notes = notes
        yield from self.last
        try:
            for step in self.steps:
                self.last = [step]
                yield step
        except Exception:
            self.key = None
            raise


class Pane:
    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self._request: object = None
        self._made: tuple[tuple[View, str], Model, Continuity] | None = None
        self._solve: _Solve | None = None

    def updates(self, view: View, after: str | None) -> Iterator[dict[str, Any] | None]:
        """One for each step, which is None if it is not worth sending. A later call ends this one.

        With `after`, a capture's version, only the finished picture of a newer one is sent.
        """
        self._request = request = object()
        bench, notes, about = self.bench, list[str](), dict[str, Any]()
        try:
            shot = (
                bench.captures.shot_after(view.capture, after, _WAIT_SECONDS)
                if after
                else bench.captures.shot(view.capture)
            )
            if shot is None:
                return
            about = {"version": shot.version, "name": Path(shot.file.name).name if shot.file else "frame"}
            if shot.file and view.method not in _AS_THEY_ARE:
                about["command"] = bench.command(view, shot.file)
            start, shown, steps, picture = time.perf_counter(), 0.0, None, None
            while self._request is request:
                with working(notes), enough_memory():
                    steps = steps or self._steps(view, shot, notes)
                    done, picture = next(steps, (None, picture))
                    due = done is None or (not after and done < 1 and time.perf_counter() - shown > _FRAME_SECONDS)
                    image = picture() if due and picture else None
                if image is None:
                    yield None
                else:
                    yield about | {
                        "image": data_url(at_full_range(image) if view.options.get("linear") else image),
                        "done": done or 1,
                        "planes": count_planes(self._made[1]) if self._made and view.method not in _AS_THEY_ARE else 1,
                        "final": done is None,
                        "seconds": time.perf_counter() - start,
                        "notes": list(map(bench.in_users_words, notes)),
                    }
                    shown = time.perf_counter()
                if done is None:
                    return
        except LensnetError as error:
            yield about | {"error": bench.in_users_words(str(error))}

    def _steps(self, view: View, shot: Shot, notes: list[str]) -> Steps:
        bench = self.bench
        if view.method in _AS_THEY_ARE:
            image = self._scene(view, shot) if view.method == "scene" else at_full_range(bench.image(shot))
            return iter([(1.0, lambda: image)])
        options = checked(view.options, ADJUSTING)
        whole = replace(view, capture="", options=options | dict.fromkeys(Section.__annotations__))
        key = whole, bench.version
        if self._made is None or self._made[0] != key:
            self._made = key, bench.model(whole), Continuity()
        _, model, past = self._made
        if bench.dark and view.method == OWN_METHOD:
            note("This model keeps the black that it was made with, so the dark frame is not used.")
        model.section = choose_section(options, replace(model, section=Section()))
        # A file's picture must be the one that its command gives, so only live frames start from the last.
        name = shot.file.name if shot.file else "The frame"
        if not (self._solve and self._solve.key == (model, shot.version)):
            steps = model.iterate(bench.image(shot), name, None if shot.file else past)
            self._solve = _Solve((model, shot.version), steps)
        return self._solve.resumed(notes)

    def _scene(self, view: View, shot: Shot) -> Image:
        """Cropped as the picture is. Flips and turns are there to bring the picture to the scene."""
        if (file := self.bench.captures.scene(shot.file)) is None:
            raise SettingsError("This capture has no true scene. Add one.")
        scene = scene_reader([stored := stored_file(file.path)])(stored)
        options, model = checked(view.options, ADJUSTING), self.bench.require_camera().model
        if own_box := model.display.crop_box:
            size = model.framing.picture_size(to_tensor(self.bench.image(shot)))
            own_box = scale_box(cast(Box, own_box), size, scene.shape[:2])
        display = Display(options.get("crop", False), gamma=options.get("gamma", 1), crop_box=own_box)
        box = model.view(to_tensor(self.bench.image(shot))[None], scene.shape[:2]) if display.crop else None
        return to_array(display.apply(to_tensor(scene), box))
