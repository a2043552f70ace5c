"""Writing that loses nothing: checked before the work, and atomic after it."""

import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from lensnet.errors import OutputError

PathLike = str | os.PathLike[str]

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\.([0-9a-f]{8})-([0-9]+)-[0-9a-f]{32}\.partial")  # host and process of its writer


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Fail now if `path` could not be written later."""
    with _naming_faults(path):
        if path.is_dir():
            raise OutputError(f"{path} is a folder. Give the name of a file.")
        if path.exists() and not overwrite:
            raise _exists(path)
        # Not `tempfile`: on Windows it takes a folder closed by its ACL for a name in use, and tries 2**31 others.
        probe = _partial(next(folder for folder in path.absolute().parents if folder.exists()))
        probe.touch(exist_ok=False)
        probe.unlink()


def check_apart(outputs: Iterable[PathLike | None], inputs: Iterable[object]) -> None:
    """No output may be another, or one of those `inputs` that are paths, under any name, link or `:key`."""
    named = (os.fspath(path) for path in inputs if isinstance(path, str | os.PathLike))
    read = {_identity(Path(name)) or _identity(Path(name.rpartition(":")[0] or name)) for name in named} - {None}
    claimed = set()
    for output in (Path(path) for path in outputs if path is not None):
        if _identity(output) in read:
            raise OutputError(f"{output} is an input, and would be replaced. Choose another output.")
        if (name := os.path.abspath(output).casefold()) in claimed:  # noqa: PTH100
            raise OutputError(f"Two outputs would both be written to {output}. Give them different names.")
        claimed.add(name)


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Holds an output against other runs. The lock is the system's, so it ends with the process."""
    from filelock import FileLock, Timeout

    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    with ExitStack() as held:
        with _naming_faults(path):
            lock.parent.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise OutputError(f"{path} is being written by another run. Wait, or choose another name.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses while it is held; there, releasing removes it
                lock.unlink()


@contextmanager
def replacing(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """A hidden file to write, which then becomes `path`. Whenever the process dies, that is the old file or the new."""
    partial = _partial(path.parent, path.suffix)
    with _naming_faults(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _sweep(path.parent.absolute(), time.monotonic() // 5)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if not overwrite and path.exists():
                raise _exists(path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, overwrite: bool = True) -> None:
    with replacing(path, overwrite=overwrite) as partial:
        partial.write_bytes(content)


def _partial(folder: Path, suffix: str = "") -> Path:
    return folder / f".{_HOST}-{os.getpid()}-{uuid.uuid4().hex}.partial{suffix}"


@lru_cache
def _sweep(folder: Path, period: float) -> None:
    """Removes what killed writers left, once in each `period`. Another host's may live, so its files get a day."""
    for path in folder.glob(".*.partial*"):
        if writer := _PARTIAL.match(path.name):
            import psutil  # type: ignore[import-untyped]

            with suppress(OSError):
                if writer[1] == _HOST:
                    abandoned = not psutil.pid_exists(int(writer[2]))
                else:
                    abandoned = time.time() - path.stat().st_mtime > 86_400
                if abandoned:
                    path.unlink()


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _exists(path: Path) -> OutputError:
    return OutputError(f"{path} already exists. Choose another name, or pass --overwrite.")


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror}. Choose another place.") from error
