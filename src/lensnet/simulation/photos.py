"""Users' photographs as scenes."""

from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from lensnet.errors import SettingsError
from lensnet.io.files import PathLike
from lensnet.io.pixels import white_level
from lensnet.io.reading import list_images, read_image
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Framing, crop
from lensnet.optics.resampling import centre, resize, to_bands, to_tensor
from lensnet.simulation.scenes import random_index


def list_photos(folder: PathLike) -> list[Path]:
    if not Path(folder).is_dir() or not (paths := list_images(Path(folder))):
        raise SettingsError(f"{folder} is not a folder with images in it. Give one of photographs.")
    return paths


def read_photo(path: Path) -> Tensor:
    photo = to_tensor(read_image(path))
    return photo / white_level(float(photo.max())) if photo.max() > 2 else photo


def cover(photo: Tensor, size: Size) -> Tensor:
    """The middle of a C x H x W photograph, filling `size` with no distortion."""
    height, width = size_of(photo)
    factor = max(size[0] / height, size[1] / width)
    return centre(resize(photo[None], (round(height * factor), round(width * factor))), size)[0].clamp(0, 1)


def on_screen(photo: Tensor, framing: Framing) -> Tensor:
    """A scene that shows a photograph in the camera's picture region. One of the scenes' own size keeps its place."""
    scene, placed = torch.zeros(framing.channels, *framing.scene_size), size_of(photo) == framing.scene_size
    shown = crop(photo, framing.region) if placed else cover(photo, framing.region[2:])
    crop(scene, framing.region).copy_(to_bands(shown, framing.channels))
    return scene.clamp_(0, 1)


class Photos:
    """Read when first drawn, and kept at little more than the size at which they are used."""

    def __init__(self, paths: list[Path], size: Size) -> None:
        self.paths, self.size = paths, size
        self._read = lru_cache(maxsize=256)(self._read_small)

    def draw(self) -> Tensor:
        return self._read(self.paths[random_index(len(self.paths))])

    def _read_small(self, path: Path) -> Tensor:
        photo = read_photo(path)[None]
        height, width = size_of(photo)
        factor = min(1.3 * max(self.size[0] / height, self.size[1] / width), 1)
        return resize(photo, (round(height * factor), round(width * factor)))[0].clamp(0, 1).half()
