"""The captures that the viewer offers: given files, followed folders and a live camera."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lensnet.errors import LensnetError, SettingsError
from lensnet.io.pixels import Image
from lensnet.io.reading import natural_order, split_key
from lensnet.live.feed import Feed
from lensnet.live.folder import FolderWatch, Stamp, stamp

LIVE, NEWEST = "live", "newest"
_LISTED = 500  # of a followed folder, the last to arrive


@dataclass(frozen=True)
class Given:
    path: Path
    name: str  # as the user knows it: an upload's path is ours
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the page names files by this, so it can reach no other

    @property
    def version(self) -> str:
        return f"{self.id} {stamp(split_key(self.path)[0])}"


@dataclass(frozen=True)
class Shot:
    """A capture as it is at one moment."""

    file: Given | None  # a live frame has none
    version: str
    image: Image | None = None  # kept where the file may since have been half overwritten


class Followed:
    """A folder of captures, or of pairs."""

    def __init__(self, folder: Path, admits: Callable[[Path], bool]) -> None:
        self.folder = folder
        self._plain, self._pairs = FolderWatch(folder, admits), FolderWatch(folder / "lensless")
        self.scenes = FolderWatch(folder / "lensed")

    @property
    def captures(self) -> FolderWatch:
        return self._pairs if self._pairs.folder.is_dir() else self._plain


class Captures:
    def __init__(self, read: Callable[[Path], Image], feed: Feed | None) -> None:
        self._read, self.feed = read, feed
        self._given: dict[str, Given] = {}
        self._found: dict[Path, Given] = {}  # in followed folders
        self._versions: dict[str, str] = {}  # of those, when last whole
        self._removed: set[str] = set()  # versions
        self._scenes: dict[str, Given] = {}  # by their capture's id
        self._found_scenes: dict[tuple[Path, str], Path] = {}
        self._followed: list[Followed] = []
        self._newest: Shot | None = None
        self._news, self._scanning = threading.Condition(), threading.Lock()
        self.not_captures: list[Path] = []  # the PSF and the dark frame may lie among them
        self.fault = ""

    def add(self, file: Given) -> None:
        with self._news:
            self._given[file.id] = file

    def remove(self, id: str) -> Given:
        """From the list alone."""
        with self._news:
            file = self.file(id)
            if self._given.pop(file.id, None) is None:
                self._removed.add(self._versions[file.id])
            return file

    def follow(self, folder: Path) -> None:
        self._followed.append(Followed(folder, self._is_capture))

    def set_scene(self, id: str, scene: Given) -> None:
        self._scenes[self.file(id).id] = scene

    def scene(self, file: Given | None) -> Given | None:
        if file is None or file.id in self._scenes:
            return file and self._scenes[file.id]
        path = self._found_scenes.get((file.path.parent, file.path.stem))
        return Given(path, str(path), "") if path else None

    def file(self, id: str) -> Given:
        if (file := self.shot(id).file) is None:
            raise SettingsError("A live frame is no file. Keep it first.")
        return file

    def shot(self, id: str) -> Shot:
        if id == LIVE and self.feed:
            frame = self.feed.after(-float("inf"))
            return Shot(None, str(frame.arrived), frame.image)
        with self._news:
            file = self._given.get(id) or next((one for one in self._found.values() if one.id == id), None)
            if self._newest and self._newest.file and id in (NEWEST, self._newest.file.id):
                return self._newest
            if file is None:
                raise SettingsError("There is no such capture. Add one.")
            return Shot(file, self._versions.get(id) or file.version)

    def shot_after(self, id: str, version: str, seconds: float) -> Shot | None:
        """The live or newest capture, as soon as it is another than `version`."""
        if id == LIVE and self.feed:
            self.feed.require_running()
            self.feed.wait_for(lambda frame: str(frame.arrived) != version, seconds)
        else:
            with self._news:
                self._news.wait_for(lambda: self.shot(id).version != version, seconds)
        return shot if (shot := self.shot(id)).version != version else None

    def listing(self) -> list[dict[str, Any]]:
        with self._news:
            files = [one for one in self._found.values() if self._versions[one.id] not in self._removed]
            given = {one.path for one in self._given.values()}
            files = [one for one in files if one.path not in given]
            files += [one for one in self._given.values() if split_key(one.path)[0].exists()]
            entries = [
                self._entry(file.id, label, file, self._versions.get(file.id) or file.version)
                for file, label in zip(files, labels([file.name for file in files]), strict=True)
            ]
            streams = [self._entry(LIVE, "Live camera")] if self.feed else []
            streams += [self._entry(NEWEST, "Newest file", self._newest.file)] if self._newest else []
        return streams + entries

    def keep_following(self, stop: threading.Event) -> None:
        while self._followed and not stop.wait(max(one.captures.rest + one.scenes.rest for one in self._followed) / 2):
            self.scan()

    def read_anew(self) -> None:
        with self._scanning:
            for followed in self._followed:
                followed.captures.forget()

    def scan(self) -> None:
        with self._scanning:
            self._scan()

    def _scan(self) -> None:
        listed, scenes, arrivals, faults = dict[Path, Stamp](), dict[tuple[Path, str], Path](), {}, []
        for followed in self._followed:
            watch = followed.captures
            try:
                watch.scan()
                followed.scenes.scan()
            except LensnetError as error:
                faults.append(str(error))
            if found := watch.newest(self._read):
                arrivals[watch.whole[found[0]]] = found
            faults.append(watch.fault and f"The newest file is not whole, or cannot be read. {watch.fault}")
            listed |= {path: watch.whole[path] for path in sorted(list(watch.whole)[-_LISTED:], key=natural_order)}
            scenes |= {(followed.folder / "lensless", path.stem): path for path in followed.scenes.stamps}
        with self._news:
            self._found = {path: self._found.get(path) or Given(path, str(path)) for path in listed}
            self._versions = {file.id: f"{file.id} {listed[path]}" for path, file in self._found.items()}
            self._found_scenes, self.fault = scenes, next(filter(None, faults), "")
            if arrivals:
                path, image = arrivals[max(arrivals)]
                self._newest = Shot(file := self._found[path], self._versions[file.id], image)
                self._news.notify_all()

    @property
    def following(self) -> bool:
        return bool(self._followed)

    def _entry(self, id: str, label: str, file: Given | None = None, version: str = "") -> dict[str, Any]:
        scene = self.scene(file)
        return {"id": id, "label": label, "version": version, "scene": scene and scene.version}

    def _is_capture(self, path: Path) -> bool:
        namesakes = (other.resolve() for other in self.not_captures if other.name == path.name)
        return path.stem.lower() not in ("psf", "dark") and not any(other == path.resolve() for other in namesakes)


def labels(names: list[str]) -> list[str]:
    """As few of each name's last parts as tell it from the others, and a number where none do."""
    parts = [PurePath(name).parts for name in names]
    endings = Counter(own[-length:] for own in set(parts) for length in range(1, len(own) + 1))
    seen, result = Counter[tuple[str, ...]](), []
    for own in parts:
        ending = next((own[-n:] for n in range(1, len(own)) if endings[own[-n:]] == 1), own)
        seen[own] += 1
        result.append(str(PurePath(*ending)) + (f" ({seen[own]})" if seen[own] > 1 else ""))
    return result
