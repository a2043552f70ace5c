"""Tells what kind of camera a SOURCE names."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lensnet.errors import SettingsError
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader
from lensnet.live.command import CommandSource
from lensnet.live.folder import FolderSource
from lensnet.live.opencv import OpenCvSource
from lensnet.live.simulated import SimulatedCamera
from lensnet.live.source import FrameSource, FunctionSource
from lensnet.simulation.sample_camera import sample_psf

SIMULATED = "simulated"

LiveCamera = int | PathLike | Sequence[str] | Callable[[], np.ndarray] | FrameSource


def open_source(camera: LiveCamera, reader: Reader) -> FrameSource:
    if isinstance(camera, FrameSource):
        return camera
    if callable(camera):
        return FunctionSource(camera, reader)
    if not isinstance(camera, int | str | os.PathLike):
        return _command([os.fspath(word) for word in camera], reader)
    text = str(camera)
    if camera == SIMULATED:
        return SimulatedCamera(sample_psf())
    if re.fullmatch(r"[0-9]{1,4}", text) and not isinstance(camera, os.PathLike):
        return OpenCvSource(int(text))
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9+]+://\S+|/dev/(video|v4l/)\S+", text):
        return OpenCvSource(text)
    if text and os.path.isdir(text):  # noqa: PTH112 (Path.is_dir raises on a long command)
        return FolderSource(Path(text), reader)
    try:
        return _command([text] if isinstance(camera, os.PathLike) else _words(text), reader)
    except ValueError as error:
        raise SettingsError(f"--camera {text} has a quote that is not closed. Close it.") from error


def _words(text: str) -> list[str]:
    """Split at spaces outside quotes. On Windows a backslash belongs to a path."""
    return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)


def _command(words: list[str], reader: Reader) -> CommandSource:
    if not words or not shutil.which(words[0]):
        raise SettingsError(
            f"There is no folder or program called {words[0] if words else ''!r}. Give --camera a webcam's number, "
            f"a stream's address, a command in quotes, a folder that exists, or {SIMULATED}."
        )
    return CommandSource(words, reader)
