"""Gives each new file its role: uploads, and frames taken from the live camera."""

import itertools
from pathlib import PurePosixPath
from typing import Any, Literal

from lensnet.errors import LensnetError, attempt
from lensnet.io.reading import is_image
from lensnet.io.writing import write_image
from lensnet.live.feed import Feed
from lensnet.models.flatcam import is_flatcam
from lensnet.viewer.captures import Given
from lensnet.viewer.roles import guess_psf, sharpness
from lensnet.viewer.workbench import Workbench

Role = Literal["camera", "capture", "scene", "dark"]

_MOST_AVERAGED, _AVERAGING_SECONDS = 16, 1.0


def place(bench: Workbench, files: list[Given], role: Role | Literal["guess"], capture: str) -> dict[str, Any]:
    """`capture` is the one that a scene belongs to. Returns the capture to show, what was guessed, and any errors."""
    errors, captures, scenes, sharpnesses = [], list[Given](), {}, []

    def admit(file: Given, own_role: str) -> bool:
        try:
            if own_role == "camera":
                bench.set_camera(file)
            elif own_role == "dark":
                bench.set_dark(file)
            elif own_role == "scene":
                bench.set_scene(capture, file)
            else:
                sharpnesses.append((file.name, sharpness(bench.read(file.path))))
                captures.append(file)
        except LensnetError as error:
            errors.append(bench.in_users_words(str(error)))
            bench.discard(file)
            return False
        return True

    if role == "camera" and len(files) > 1 and all(is_image(file.path) for file in files):
        files = [bench.as_folder(files)]
    has_model, of_pairs = False, {PurePosixPath(file.name).parent.parent for file in files if _is_in(file, "lensless")}
    for file in sorted(files, key=lambda file: not _is_model(file)):  # a model says how its captures are read
        name = PurePosixPath(file.name)
        if role not in ("guess", "capture"):
            admit(file, role)
        elif _is_model(file):
            has_model |= admit(file, "camera")
        elif _is_in(file, "lensed"):
            scenes[name.parent.parent / "lensless" / name.stem] = file
        elif name.parent in of_pairs and "psf" not in name.stem.lower():  # a dark frame, a first look
            bench.discard(file)
        else:
            admit(file, "capture")

    psf, guessing = None, role == "guess" and not has_model
    if guessing and (found := guess_psf(sharpnesses, bench.camera is None)) is not None:
        psf = file if admit(file := captures.pop(found), "camera") else None
    for file in captures:
        bench.captures.add(file)
        name = PurePosixPath(file.name)
        if scene := scenes.get(name.parent / name.stem):
            bench.captures.set_scene(file.id, scene)
    if scenes and not captures:
        errors.append("lensed/ holds scenes, and no captures. Drop the folder that holds it and lensless/.")
    first = captures[0] if captures else None
    guess = {key: file and {"id": file.id, "name": file.name} for key, file in (("psf", psf), ("capture", first))}
    return {"capture": first and first.id, "guess": guess if guessing and (psf or first) else None, "errors": errors}


def take(bench: Workbench, feed: Feed, role: Role) -> dict[str, Any]:
    """A PSF or a dark frame is the mean of several frames, since its noise would be in every picture."""
    mean = feed.average(1 if role == "capture" else _MOST_AVERAGED, _AVERAGING_SECONDS)
    stem = {"camera": "psf", "capture": "frame"}.get(role, role)
    path = next(path for n in itertools.count(1) if not (path := bench.scratch / f"{stem}-{n}.tiff").exists())
    write_image(path, mean, linear=True)  # a TIFF names its axes, whatever those of the camera's files are
    return place(bench, [Given(path, str(path))], role, "")


def _is_model(file: Given) -> bool:
    return file.path.suffix.lower() == ".safetensors" or attempt(is_flatcam, file.path) is True


def _is_in(file: Given, folder: str) -> bool:
    return PurePosixPath(file.name).parent.name == folder
