"""A folder that a camera is writing into."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from lensnet.errors import CameraError, ImageError
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader, list_images, natural_order
from lensnet.live.source import FrameSource

Stamp = tuple[int, ...]

_POLL_SECONDS = 0.02  # a file that is rewritten in place is whole only for a moment
_MOST_TRIED = 8  # files in one scan, where none can be read
_RETRY_SECONDS = 1.0  # Windows keeps a file from readers until its writer closes it, which changes no stamp


def stamp(path: Path) -> Stamp | None:
    """Changes when the file does, and sorts by arrival: `cp -p` sets the time of modification back, but not ctime."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size


class FolderWatch:
    """Hands on a folder's images as they become whole."""

    def __init__(self, folder: Path, admits: Callable[[Path], bool] = lambda path: True) -> None:
        self.folder, self._admits = folder, admits
        self.stamps: dict[Path, Stamp] = {}
        self.unread: dict[Path, float] = {}  # oldest first, each with the moment when it changed
        self.whole: dict[Path, Stamp] = {}  # oldest first: those that were read or passed over, as they were then
        self.fault = ""  # why the newest file cannot be read, once it has stopped changing
        self._faulty: Path | None = None
        self.rest = _POLL_SECONDS  # between scans, so that a large folder does not take a whole core

    def scan(self) -> None:
        started = time.monotonic()
        paths = filter(self._admits, list_images(self.folder) if self.folder.is_dir() else [])
        stamps = {path: found for path in paths if (found := stamp(path))}
        changed = [path for path, found in stamps.items() if found != self.stamps.get(path)]
        self.unread = {path: when for path, when in self.unread.items() if stamps.get(path) == self.stamps[path]}
        self.unread |= dict.fromkeys(sorted(changed, key=lambda path: (stamps[path][0], natural_order(path))), started)
        self.whole = {path: found for path, found in self.whole.items() if path in stamps}
        self.fault = self.fault if self._faulty in stamps else ""
        self.stamps, self.rest = stamps, max(_POLL_SECONDS, 4 * (time.monotonic() - started))

    def newest(self, read: Callable[[Path], Image]) -> tuple[Path, Image] | None:
        """The last to arrive of the unread files that are whole. Those before it are passed over."""
        order = list(self.unread)
        for place, path in reversed(list(enumerate(order))[-_MOST_TRIED:]):
            try:
                image = read(path)
            except ImageError as error:
                if time.monotonic() - self.unread[path] > _RETRY_SECONDS:
                    self.fault, self._faulty = str(error), path
                    del self.unread[path]
                continue
            if stamp(path) == self.stamps[path]:  # else it was read while it changed, and the next scan brings it
                for passed in order[: place + 1]:
                    del self.unread[passed]
                    self.whole.pop(passed, None)
                    self.whole[passed] = self.stamps[passed]
                self.fault = ""
                return path, image
        return None

    def forget(self) -> None:
        """Take every file as new."""
        self.stamps, self.unread = {}, {}


class FolderSource(FrameSource):
    """Files that are there at the start are no frames: they may show anything."""

    remedy = "Check that the camera is writing pictures into it."
    patience = 60.0  # a time lapse

    def __init__(self, folder: Path, reader: Reader) -> None:
        self.name, self._reader, self._watch = f"The folder {folder}", reader, FolderWatch(folder)
        self._interrupted = threading.Event()
        self._watch.scan()
        self._watch.unread.clear()

    def read(self) -> Image:
        watch = self._watch
        while not self._interrupted.wait(watch.rest):
            if not watch.folder.is_dir():
                raise CameraError(f"{self.name} is gone. Check that its drive is connected.")
            watch.scan()
            if found := watch.newest(self._reader):
                return found[1]
            if watch.fault:
                fault, watch.fault = watch.fault, ""
                raise CameraError(fault)
        raise CameraError(f"{self.name} is no longer followed.")

    def interrupt(self) -> None:
        self._interrupted.set()
