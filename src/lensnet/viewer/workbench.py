"""The files that the user gave the viewer, and the models that its controls describe."""

import shlex
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lensnet.api.open_model import open_model
from lensnet.errors import ImageError, SettingsError
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader, is_image, list_images, read_image, split_key
from lensnet.models.model import Model
from lensnet.networks.framed import Framed
from lensnet.optics.display import Display
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.simulation.sample_camera import write_sample_camera
from lensnet.solvers.deconvolver import SOLVERS

OWN_METHOD = "model"
_LISTED = 500  # of a followed folder, the last


@dataclass(frozen=True)
class Given:
    path: Path
    name: str  # as the user knows it: an upload's path is ours


@dataclass(frozen=True)
class Controls:
    capture: int = -1
    method: str = "auto"
    strength: float = 1.0
    crop: bool = False
    flip: str = "none"
    turn: int = 0
    gamma: float = 1.0


class Workbench:
    """The page names files by number, so it can reach no other."""

    def __init__(self, scratch: Path, reader: Reader | None, device: str, precision: str) -> None:
        self.scratch, self.reader, self.placement = scratch, reader, {"device": device, "precision": precision}
        self.camera: Model | None = None
        self.camera_file: Given | None = None
        self.camera_notes: list[str] = []
        self.captures: list[Given] = []
        self.scenes: dict[int, Given] = {}
        self.folders: list[Path] = []
        self._numbers: dict[Path, int] = {}

    def set_camera(self, file: Given) -> None:
        options: Any = {self._kind(file): file.path, "reader": self.reader} | self.placement
        self.camera = open_model(**options)
        self.camera_file = file

    def add_capture(self, file: Given) -> int:
        if file.path not in self._numbers:
            self._numbers[file.path] = len(self.captures)
            self.captures.append(file)
        return self._numbers[file.path]

    def add_input(self, path: Path) -> None:
        """A capture, a folder to follow, or a folder of pairs."""
        if (path / "lensless").is_dir():
            scenes = {one.stem: one for one in list_images(path / "lensed")} if (path / "lensed").is_dir() else {}
            for capture in list_images(path / "lensless"):
                number = self.add_capture(Given(capture, str(capture)))
                if scene := scenes.get(capture.stem):
                    self.scenes[number] = Given(scene, str(scene))
        elif path.is_dir():
            self.folders.append(path)
        elif split_key(path)[0].is_file():
            self.add_capture(Given(path, str(path)))
        else:
            raise ImageError(f"{path} does not exist. Check the path.")

    def add_scene(self, capture: int, file: Given) -> None:
        self.capture(capture)
        read_image(file.path)
        self.scenes[capture] = file

    def add_sample_camera(self) -> None:
        write_sample_camera(self.scratch / "sample")
        self.set_camera(Given(self.scratch / "sample/psf.png", "demo/psf.png"))
        folder = self.scratch / "sample/test"
        for path in list_images(folder / "lensless"):
            number = self.add_capture(Given(path, f"demo/test/lensless/{path.name}"))
            self.scenes[number] = Given(folder / "lensed" / path.name, path.name)

    def capture(self, number: int) -> Given:
        if not 0 <= number < len(self.captures):
            raise SettingsError("There is no such capture. Add one.")
        return self.captures[number]

    def state(self) -> dict[str, Any]:
        for folder in self.folders:
            for path in list_images(folder)[-_LISTED:] if folder.is_dir() else []:
                if self.camera_file is None or path != self.camera_file.path:
                    self.add_capture(Given(path, str(path)))
        present = [(number, file, _changed(file.path)) for number, file in enumerate(self.captures)]
        camera = self.camera
        return {
            "camera": camera and self.camera_file and self._describe(camera, self.camera_file),
            "following": bool(self.folders),
            "captures": [
                {"id": number, "name": Path(file.name).name, "changed": changed, "scene": number in self.scenes}
                for number, file, changed in present
                if changed is not None
            ],
        }

    def options(self, controls: Controls) -> dict[str, Any]:
        """Of `open_model`, less the camera: those that differ from what the camera's file gives by itself."""
        camera = self.require_camera()
        chosen = asdict(controls)
        usual = asdict(Controls())
        del chosen["capture"]
        if controls.method == OWN_METHOD:
            usual = chosen | asdict(camera.display)
        return {name: value for name, value in chosen.items() if value != usual[name]}

    def model(self, controls: Controls) -> Model:
        camera = self.require_camera()
        source: Any = {"model": camera} if controls.method == OWN_METHOD else {"psf": camera, **self.placement}
        return open_model(**source | self.options(controls) | {"reader": self.reader})

    def presented(self, scene: Image, controls: Controls) -> Image:
        """A true scene, cropped as the picture is. Flips and turns are there to bring the picture to the scene."""
        camera = self.require_camera()
        box = camera.module.field_of_view((scene.shape[0], scene.shape[1]))
        return to_array(Display(controls.crop, gamma=controls.gamma).apply(to_tensor(scene), box))

    def command(self, controls: Controls) -> str:
        """The one that gives the same picture."""
        self.require_camera()
        reading = {name: value for name, value in asdict(self.reader or Reader()).items() if value}
        words = ["lensnet", "reconstruct", _as_argument(self.capture(controls.capture).name)]
        words += ["--model" if controls.method == OWN_METHOD else "--psf", _as_argument(self.camera_file.name)]  # type: ignore[union-attr]
        for name, value in (self.options(controls) | reading).items():
            flag = name.replace("_", "-")
            words += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
        return shlex.join([*words, "-o", "picture.png"])

    def in_users_words(self, message: str) -> str:
        for file in (self.camera_file, *self.captures):
            if file and file.path.is_relative_to(self.scratch):
                message = message.replace(str(file.path), file.name)
        return message

    def require_camera(self) -> Model:
        if self.camera is None:
            raise SettingsError("Add a PSF or a model first.")
        return self.camera

    def _describe(self, camera: Model, file: Given) -> dict[str, Any]:
        methods = {} if self._kind(file) == "psf" else {OWN_METHOD: f"this model ({camera.method})"}
        if not isinstance(camera.module, Framed):
            methods |= {name: name for name in SOLVERS}
        return {
            "name": Path(file.name).name,
            "version": zlib.crc32(bytes(file.path)),
            "methods": methods,
            "presentation": asdict(camera.display),
            "notes": self.camera_notes,
        }

    @staticmethod
    def _kind(file: Given) -> str:
        return "psf" if is_image(file.path) else "model"


def _changed(path: Path) -> float | None:
    try:
        return split_key(path)[0].stat().st_mtime
    except OSError:
        return None


def _as_argument(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name
