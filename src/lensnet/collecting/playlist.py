"""The scenes to collect, under the names that their pairs will have."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lensnet.collecting.patterns import pattern
from lensnet.data.collected import pattern_name
from lensnet.errors import SettingsError
from lensnet.io.files import PathLike
from lensnet.io.pixels import Image
from lensnet.optics.fourier import Size
from lensnet.optics.resampling import match_channels, to_array
from lensnet.simulation.photos import cover, list_photos, read_photo

USUAL_PATTERNS = 30

Playlist = dict[str, Callable[[Size], Image]]


def make_playlist(count: int | None, photos: PathLike | None) -> Playlist:
    if count is not None and not 0 < count <= 100_000:
        raise SettingsError(f"--count is {count}. Give a number from 1 to 100000.")
    if photos is None:
        return {pattern_name(number): partial(pattern, number) for number in range(1, (count or USUAL_PATTERNS) + 1)}
    paths = list_photos(photos)
    if count is not None and count > len(paths):
        raise SettingsError(f"{photos} holds {len(paths)} photographs. Give a --count of no more, or leave it out.")
    return {_name(path): partial(_photograph, path) for path in paths[:count]}


def _name(path: Path) -> str:
    """Tells apart photographs of one name from different folders."""
    check = zlib.crc32(ascii((path.name, path.stat().st_size if path.exists() else 0)).encode())
    return f"photo-{path.stem[:40]}-{check:08x}"


def _photograph(path: Path, size: Size) -> Image:
    return to_array((255 * match_channels(cover(read_photo(path), size), 3)).round() / 255)
