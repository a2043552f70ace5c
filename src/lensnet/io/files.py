"""Writing that loses nothing: checked before the work, and atomic after it."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lensnet.errors import OutputError

PathLike = str | os.PathLike[str]


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Fail now if `path` could not be written later."""
    try:
        if path.is_dir():
            raise OutputError(f"{path} is a folder. Give the name of a file.")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} already exists. Choose another name, or pass --overwrite.")
        tempfile.TemporaryFile(dir=next(folder for folder in path.absolute().parents if folder.exists())).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def check_apart(outputs: Iterable[PathLike | None], inputs: Iterable[object]) -> None:
    """No output may be another, or one of those `inputs` that are paths, under any name or link."""
    read = {_identity(Path(path)) for path in inputs if isinstance(path, str | os.PathLike)} - {None}
    claimed = set()
    for output in (Path(path) for path in outputs if path is not None):
        if _identity(output) in read:
            raise OutputError(f"{output} is an input, and would be replaced. Choose another output.")
        if (name := os.path.abspath(output).casefold()) in claimed:  # noqa: PTH100
            raise OutputError(f"Two outputs would both be written to {output}. Give them different names.")
        claimed.add(name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which then becomes `path`. Whenever the process dies, that is the old file or the new."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _unwritable(path: Path, error: OSError) -> OutputError:
    return OutputError(f"{path} cannot be written: {error.strerror}. Choose another place.")
