"""A lazy, indexed set of captures and scenes."""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial

import numpy as np

from lensnet.data.collected import Collected
from lensnet.errors import LensnetError
from lensnet.io.pixels import Image, as_image, name_axes, white_level
from lensnet.io.prefetch import prefetch
from lensnet.io.reading import Reader, naming_faults
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Box

_SHUFFLED_BLOCKS = 4
_KEPT_BLOCKS = _SHUFFLED_BLOCKS + 2  # reading runs a little ahead
_WHITE_SAMPLES = 8


@dataclass(frozen=True, slots=True)
class Stored:
    """Pixels that are read when asked for."""

    label: str  # where they are
    read: Callable[[], np.ndarray] = field(compare=False)
    axes: str = ""  # where they are known

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True, slots=True)
class Pair:
    name: str
    capture: Stored
    scene: Stored
    block: int | None = None  # pairs of one block are unpacked together

    def read(self) -> tuple[Image, Image]:
        return self.capture.read(), self.scene.read()


@dataclass(frozen=True)
class Pairs:
    source: str
    items: tuple[Pair, ...]
    psf: Stored | None = None
    region: tuple[Box, Size] | None = None  # the published scoring region, and the frame that it is in
    validation: tuple[Pair, ...] = ()  # the published split, where there is one
    collected: Collected | None = None

    def __len__(self) -> int:
        return len(self.items)

    def signature(self, most: int | None = None) -> str:
        """Tells one set from another by the pixels of at most `most` pairs, however it has been moved or renamed."""

        def content(pair: Pair) -> list[int]:
            with suppress(LensnetError):
                return [digest(image) for image in pair.read()]
            return []

        digests = list(prefetch(content, self.spread(len(self) if most is None else most).items))
        return f"{len(self)} (content {hashlib.sha256(ascii(digests).encode()).hexdigest()[:16]})"

    @property
    def names_signature(self) -> str:
        """Tells how a set is numbered, on which its split depends."""
        return f"{len(self)} (names {zlib.crc32(ascii([pair.name for pair in self.items]).encode()):08x})"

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
        return self.having(replace(own, scene=other.scene) for own, other in moved)

    def shuffled(self, random: np.random.Generator) -> list[Pair]:
        """Blocks in random order, and pairs at random from a few blocks at a time, so that each is unpacked once."""
        blocks = [pair.block or 0 for pair in self.items]
        turns = random.permutation(max(blocks) + 1)[blocks] // _SHUFFLED_BLOCKS
        return [self.items[index] for index in np.argsort(turns + random.random(len(self)))]


def kept_blocks[Block](unpack: Callable[[int], Block], thinning: int = 1) -> Callable[[int], Block]:
    """Keeps the last few, or `thinning` times as many. One thread at a time, so that two never unpack the same."""
    cached, lock = lru_cache(_KEPT_BLOCKS * thinning)(unpack), threading.Lock()

    def get(number: int) -> Block:
        with lock:
            return cached(number)

    return get


def digest(image: Image) -> int:
    """63 bits, to fit an int64, from the shape and the pixels."""
    hashed = hashlib.sha256(ascii(image.shape).encode())
    hashed.update(np.ascontiguousarray(image, np.float32).data)
    return int.from_bytes(hashed.digest()[:8], "big") >> 1


def readable(images: Iterable[Stored], axes: str = "") -> Iterator[np.ndarray]:
    """For probing a set: a damaged image is reported only to whoever asks for that one."""
    for stored in images:
        with suppress(Exception):  # each format's library has its own
            as_picture(pixels := stored.read(), stored.label, stored.axes or axes)
            yield pixels


def decoded(pairs: Sequence[Pair], reader: Reader) -> tuple[Pair, ...]:
    """Pairs of raw pixels as pairs of images, with the scenes' white at 1."""
    scene = scene_reader([pair.scene for pair in pairs], reader.axes)

    def capture(stored: Stored) -> Image:
        with naming_faults(stored):
            return reader(stored.read(), stored.label)

    return tuple(
        Pair(
            pair.name,
            Stored(pair.capture.label, partial(capture, pair.capture)),
            Stored(pair.scene.label, partial(scene, pair.scene)),
            pair.block,
        )
        for pair in pairs
    )


def scene_reader(scenes: Sequence[Stored], axes: str = "") -> Callable[[Stored], Image]:
    """Reads any of these as an image with white at 1. What white is, the set decides: one scene may well be dark."""

    def decode(pixels: np.ndarray, stored: Stored) -> tuple[Image, bool]:
        image = as_picture(pixels, stored.label, stored.axes or axes)
        return image, (pixels.dtype.kind, pixels.itemsize) == ("u", 2) or bool(image.max() > 2)

    @cache
    def usual_peak() -> float:
        sample = (decode(pixels, scenes[0]) for pixels in readable(scenes[:: len(scenes) // _WHITE_SAMPLES + 1], axes))
        return max((float(image.max()) for image, has_counts in sample if has_counts), default=0.0)

    def scaled(stored: Stored) -> Image:
        with naming_faults(stored):
            image, has_counts = decode(stored.read(), stored)
        return image / np.float32(white_level(max(usual_peak(), float(image.max())))) if has_counts else image

    return scaled


def as_picture(pixels: np.ndarray, label: str, axes: str) -> Image:
    """Its shape goes before the `axes`, which may be meant for the captures alone."""
    return as_image(pixels, label, name_axes(pixels.shape) or axes.upper())
