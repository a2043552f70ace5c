"""Writing that loses nothing: checked before the work, and atomic after it."""

import os
import tempfile
import uuid
from pathlib import Path

from lensnet.errors import OutputError

PathLike = str | os.PathLike[str]


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Fail now if `path` could not be written later."""
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise OutputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    try:
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process dies."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"{path} cannot be written: {error.strerror}. Choose another place.")
