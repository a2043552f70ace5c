"""A lazy, indexed set of captures and scenes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lensnet.errors import ImageError, PairsError, SettingsError
from lensnet.io.files import PathLike
from lensnet.io.images import Image, list_images, read_image
from lensnet.io.prefetch import prefetch


@dataclass(frozen=True)
class Pair:
    capture_path: Path
    scene_path: Path

    @property
    def name(self) -> str:
        return self.capture_path.stem

    def read(self) -> tuple[Image, Image]:
        return read_image(self.capture_path), self.read_scene()

    def read_scene(self) -> Image:
        scene = read_image(self.scene_path)
        if scene.max() > 2:
            raise ImageError(f"{self.scene_path} reaches {scene.max():g}. Scale scenes so that white is 1.")
        return scene


@dataclass(frozen=True)
class Pairs:
    folder: Path
    items: tuple[Pair, ...]

    @classmethod
    def open(cls, folder: PathLike, limit: int | None = None) -> "Pairs":
        """The files of `lensless/` and `lensed/`, matched by stem; the first `limit` of them if it is given."""
        folder = Path(folder)
        if limit is not None and limit < 1:
            raise SettingsError(f"--limit is {limit}. Give 1 or more.")
        if not folder.is_dir():
            raise PairsError(f"{folder} is not a folder. Give one that holds lensless/ and lensed/.")
        if missing := [part for part in ("lensless", "lensed") if not (folder / part).is_dir()]:
            raise PairsError(f"{folder} has no {missing[0]}/. Put the captures in lensless/ and the scenes in lensed/.")
        captures, scenes = images_by_stem(folder / "lensless"), images_by_stem(folder / "lensed")
        if captures.keys() != scenes.keys():
            raise PairsError(_unmatched(folder, captures, scenes))
        return cls(folder, tuple(Pair(path, scenes[stem]) for stem, path in captures.items())[:limit])

    def __len__(self) -> int:
        return len(self.items)

    def read(self) -> Iterator[tuple[Image, Image]]:
        return prefetch(Pair.read, self.items)

    def having(self, items: Iterable[Pair]) -> "Pairs":
        return replace(self, items=tuple(items))

    def spread(self, count: int) -> "Pairs":
        """At most `count` pairs, evenly spaced."""
        count = min(count, len(self))
        return self.having(self.items[index * len(self) // count] for index in range(count))

    def shifted(self, lag: int) -> "Pairs":
        """Each capture with the scene `lag` places later."""
        moved = zip(self.items[max(-lag, 0) :], self.items[max(lag, 0) :], strict=False)
        return self.having(Pair(capture.capture_path, scene.scene_path) for capture, scene in moved)


def images_by_stem(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in list_images(folder):
        if found.setdefault(path.stem, path) != path:
            raise PairsError(f"{found[path.stem]} and {path.name} share a name. Remove one of them.")
    if not found:
        raise PairsError(f"{folder} holds no images. Put PNG, TIFF, JPEG or .npy files in it.")
    return found


def list_some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _unmatched(folder: Path, captures: dict[str, Path], scenes: dict[str, Path]) -> str:
    numbers = [
        [int(digits[-1]) for stem in side if (digits := re.findall("[0-9]+", stem))] for side in (captures, scenes)
    ]
    if len(captures) == len(scenes) == len(numbers[0]) == len(numbers[1]) > 1:
        offsets = {scene - capture for capture, scene in zip(*numbers, strict=True)}
        if len(offsets) == 1 and (offset := offsets.pop()):
            return (
                f"{folder}: the numbering of lensed/ is off by {offset:+d} from that of lensless/. "
                "Rename one side, so that each capture has its scene's name."
            )
    lonely = [
        f"{path.parent.name}/{path.name}"
        for side, other in ((captures, scenes), (scenes, captures))
        for stem, path in side.items()
        if stem not in other
    ]
    return f"{folder}: no file of the same name in the other folder for {list_some(lonely)}. Add it, or remove these."
