"""The files that the user gave the viewer, and the models that its controls describe."""

import shutil
import threading
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lensnet.api.open_model import capture_reader, choose_reader, open_model
from lensnet.errors import ImageError, LensnetWarning, SettingsError
from lensnet.io.pixels import Image
from lensnet.io.reading import READABLE, Reader, is_image, list_images, read_image, split_key
from lensnet.live.feed import Feed
from lensnet.models.model import Model
from lensnet.models.sources import open_psf
from lensnet.options import Placing, ViewOptions, among
from lensnet.simulation.sample_camera import write_sample_camera
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.viewer.captures import Captures, Given, Shot
from lensnet.viewer.commands import command_line
from lensnet.viewer.controls import ADJUSTING, READING, View, describe, in_page_words
from lensnet.viewer.opened import OpenedCamera

_TURN = threading.RLock()


@contextmanager
def working(notes: list[str] | None = None) -> Iterator[None]:
    """One piece of work at a time, whose warnings go to `notes`."""
    with _TURN, warnings.catch_warnings(record=True, action="always", category=LensnetWarning) as caught:
        yield
    if notes is not None:
        notes += [str(one.message) for one in caught or [] if one.category is LensnetWarning]


class Workbench:
    """Shared by all tabs. `version` changes with whatever changes every picture."""

    def __init__(self, scratch: Path, options: ViewOptions, feed: Feed | None = None) -> None:
        self.scratch, self.placement, self.feed = scratch, among(options, Placing), feed
        self.reading = {name: value for name, value in asdict(choose_reader(options)).items() if value}
        self.captures = Captures(self.read, feed)
        self.camera: OpenedCamera | None = None
        self.dark: Given | None = None
        self.exposure_locked = False
        self.server = self.version = uuid.uuid4().hex
        self._earlier: OpenedCamera | None = None  # returns if its successor turns out to be a capture
        self._uploads: dict[str, Given] = {}

    def read(self, path: Path) -> Image:
        return (capture_reader(self.reading, self.camera.model) if self.camera else choose_reader(self.reading))(path)

    def image(self, shot: Shot) -> Image:
        return self.read(shot.file.path) if shot.image is None and shot.file else shot.image  # type: ignore[return-value]

    def new_file(self, name: str, suffix: str) -> Given:
        file = Given(self.scratch / f"{uuid.uuid4().hex}{suffix}", name)
        self._uploads[file.id] = file
        return file

    def as_folder(self, files: list[Given]) -> Given:
        """Uploads that are one stack, under the names that give their order."""
        folder = Given(self.scratch / uuid.uuid4().hex, str(Path(files[0].name).parent).strip(".") or "psfs")
        if len({Path(file.name).name for file in files}) < len(files):
            raise SettingsError("Two of these PSFs share a name. Drop one folder, with a file for each depth or place.")
        folder.path.mkdir()
        for file in files:
            self._uploads.pop(file.id).path.rename(folder.path / Path(file.name).name)
        self._uploads[folder.id] = folder
        return folder

    def upload(self, id: str) -> Given:
        if id not in self._uploads:
            raise SettingsError("There is no such file. Drop it in again.")
        return self._uploads[id]

    def discard(self, file: Given) -> None:
        """Delete our copy of an upload. Any other file is the user's."""
        if self._uploads.pop(file.id, None):
            shutil.rmtree(file.path) if file.path.is_dir() else file.path.unlink(missing_ok=True)

    def set_camera(self, file: Given) -> None:
        self._earlier, self.camera = self.camera, self._open(file, self.reading)
        if self.camera.model.reader != (self._earlier.model.reader if self._earlier else Reader(**self.reading)):
            self.captures.read_anew()
        self._changed()

    def set_dark(self, file: Given | None) -> None:
        if file:
            self.read(file.path)
        self.dark = file
        self._changed()

    def set_scene(self, capture: str, file: Given) -> None:
        read_image(file.path)
        self.captures.set_scene(capture, file)

    def set_reading(self, reading: dict[str, Any]) -> None:
        Reader(**reading)
        self.camera, self._earlier = self.camera and self._open(self.camera.file, reading), None
        self.reading = reading
        self.captures.read_anew()
        self._changed()

    def swap(self, psf: bool, capture: str | None) -> str | None:
        """Make the PSF a capture, or a capture the PSF, or both. Returns the new capture."""
        demoted = self.require_camera().file if psf else None
        if demoted and not (is_image(demoted.path) and type(self.require_camera().model.module) is PsfDeconvolver):
            raise SettingsError(
                f"{demoted.name} is a model or a stack, and cannot be a capture. Drop in a PSF to replace it."
            )
        if capture is None:
            self.camera, self._earlier = self._earlier, None
            self._changed()
        else:
            self.set_camera(self.captures.file(capture))
            self.captures.remove(capture)
            self._earlier = None if demoted else self._earlier
        if demoted:
            self.captures.add(demoted)
        return demoted.id if demoted else None

    def add_input(self, path: Path) -> None:
        """A capture, or a folder of captures or of pairs, which is followed."""
        if path.is_dir():
            self.captures.follow(path)
            own = [one for one in list_images(path) if one.stem.lower() == "psf"]
            if own and self.camera is None:
                self.set_camera(Given(own[0], str(own[0])))
        elif split_key(path)[0].is_file():
            self.captures.add(Given(path, str(path)))
        else:
            raise ImageError(f"{path} does not exist. Check the path.")

    def add_sample_camera(self, captures: bool = True) -> str | None:
        """Its files go by their real paths, so that its command runs. Returns its first capture."""
        folder = Path(self.scratch, f"simulated-{uuid.uuid4().hex[:6]}")
        with working():
            write_sample_camera(folder)
        self.set_camera(Given(folder / "psf.png", str(folder / "psf.png")))
        files = [Given(path, str(path)) for path in list_images(folder / "test/lensless") if captures]
        for file in files:
            self.captures.add(file)
            self.captures.set_scene(file.id, Given(scene := folder / "test/lensed" / file.path.name, str(scene)))
        return files[0].id if files else None

    def state(self) -> dict[str, Any]:
        return {
            "server": self.server,
            "version": self.version,
            "camera": self.camera and self.camera.describe(),
            "dark": self.dark and Path(self.dark.name).name,
            "captures": self.captures.listing(),
            "following": self.captures.following,
            "fault": self.in_users_words(self.captures.fault),
            "live": self.feed and {"locked": self.exposure_locked},
            "options": list(map(describe, ADJUSTING)),
            "reading": list(map(describe, READING)),
            "reader": self.reading,
            "suffixes": [*READABLE, ".safetensors"],
        }

    def model(self, view: View) -> Model:
        camera = self.require_camera()
        role, options = camera.keywords(view, self.dark)
        # A dark frame comes off the pictures of a field as they are read.
        is_field = camera.file.path.is_dir() and not isinstance(camera.model.module, PsfDeconvolver)
        options[role] = camera.file.path if is_field and "dark" in options else camera.model
        return open_model(**options, **self.reading, **self.placement)

    def command(self, view: View, capture: Given) -> str:
        """The one that gives the same picture."""
        camera = self.require_camera()
        role, options = camera.keywords(view, self.dark)
        names = (
            {role: camera.file.name} | options | ({"dark": self.dark.name} if self.dark and "dark" in options else {})
        )
        output = "picture.tiff" if view.options.get("linear") else "picture.png"
        return command_line("reconstruct", capture.name, **names, **self.reading, output=output)

    def in_users_words(self, message: str) -> str:
        message = in_page_words(message)
        for file in list(self._uploads.values()):
            message = message.replace(str(file.path), file.name).replace(file.path.name, file.name)
        return message

    def require_camera(self) -> OpenedCamera:
        if self.camera is None:
            raise SettingsError("Add a PSF or a model first.")
        return self.camera

    def _open(self, file: Given, reading: dict[str, Any]) -> OpenedCamera:
        with working(notes := list[str]()):
            model = open_psf(file.path, Reader(**reading), depths=True).to(**self.placement)
        return OpenedCamera(file, model, notes)

    def _changed(self) -> None:
        self.version = uuid.uuid4().hex
        self.captures.not_captures = [file.path for file in (self.camera and self.camera.file, self.dark) if file]
