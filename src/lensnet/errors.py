"""Mistakes that a user can put right. Each message names the file, the cause and the remedy."""

import importlib
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any


class LensnetError(Exception):
    """Base of every error that is the input's fault and not the program's."""


class ImageError(LensnetError):
    """An image cannot be read, or does not fit the model that it was given to."""


class PairsError(LensnetError):
    """A set of pairs is incomplete, or its captures do not belong to its scenes."""


class ModelFileError(LensnetError):
    """A model file or checkpoint is damaged, foreign or too new."""


class SettingsError(LensnetError):
    """An option or a configuration file asks for something that cannot be done."""


class OutputError(LensnetError):
    """An output cannot be written, or would replace something."""


class WeightsError(LensnetError):
    """Pretrained weights cannot be had."""


class CameraError(LensnetError):
    """A live camera gives no frames, or not those that it should."""


class TrainingError(LensnetError):
    """Training cannot go on."""


class LensnetWarning(UserWarning):
    """Something was put right, or is likely to spoil the picture."""


def note(message: str) -> None:
    warnings.warn(message, LensnetWarning, stacklevel=3)


def attempt[Result](work: Callable[..., Result], *arguments: Any) -> Result | ImageError:
    """The result, or the fault of its image, so that one bad image stops no other."""
    try:
        return work(*arguments)
    except ImageError as error:
        return ImageError(str(error))  # its traceback would keep the images in memory


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SettingsError(f"{purpose} needs {module}. Run: pip install 'lensnet[{extra}]'") from error


def list_some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
