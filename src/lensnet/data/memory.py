"""Pairs that a program holds: two stacks, a list of pairs, or a map-style PyTorch Dataset."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from lensnet.data.pairs import Pair, Stored
from lensnet.errors import ImageError, PairsError

type InMemory = Sequence[Any] | Dataset[Any]

IN_MEMORY = "The set in memory"
_REMEDY = "Give a tuple (captures, scenes) of N images each, or a list or map-style Dataset of (capture, scene) tuples."


def pairs_in_memory(source: Any) -> list[Pair]:
    stacks = _are_stacks(source)
    lock, last = threading.Lock(), threading.local()

    def read(index: int, side: int) -> np.ndarray:
        # Both sides come from one call, since a Dataset may draw at random. It need not be thread-safe either.
        if getattr(last, "index", None) != index:
            with lock:
                try:
                    item = [stack[index] for stack in source] if stacks else source[index]
                except Exception as error:
                    raise ImageError(f"cannot be read: the Dataset raised {error!r}. Correct that item.") from error
                images = [_pixels(image) for image in item] if isinstance(item, tuple | list) else []
            if len(images) != 2 or any(sum(length > 1 for length in image.shape) not in (2, 3) for image in images):
                raise PairsError(f"captures[{index}] and scenes[{index}] are not two images. {_REMEDY}")
            last.index, last.images = index, images
        return last.images[side]

    with suppress(ImageError):  # a wrong form is refused now, a damaged pair only when it is asked for
        read(0, 0)
    return [
        Pair(str(n), Stored(f"captures[{n}]", partial(read, n, 0)), Stored(f"scenes[{n}]", partial(read, n, 1)))
        for n in range(len(source[0] if stacks else source))
    ]


def _are_stacks(source: Any) -> bool:
    """Whether this is (captures, scenes), and not a row of pairs."""
    two = isinstance(source, tuple | list) and len(source) == 2
    for part in source if two else [source]:
        if isinstance(part, np.ndarray | Tensor) and (part.ndim < 3 or (part.ndim == 3 and min(part.shape[::2]) <= 4)):
            raise PairsError(f"An array of {tuple(part.shape)} may be one image. Give each side as N x H x W x C.")
        if isinstance(part, Mapping | IterableDataset) or not all(hasattr(part, f) for f in ("__len__", "__getitem__")):
            raise PairsError(f"A {type(part).__name__} cannot be read as pairs. {_REMEDY}")
        if not len(part):
            raise PairsError(f"{IN_MEMORY} is empty. {_REMEDY}")
    if two and len(source[0]) != len(source[1]):
        raise PairsError(f"{IN_MEMORY} has {len(source[0])} captures and {len(source[1])} scenes. {_REMEDY}")
    if two and len(source[0]) == 2 and isinstance(source, tuple) == isinstance(source[0], tuple):
        raise PairsError(f"{IN_MEMORY} may be two pairs, or two captures and then two scenes. {_REMEDY}")
    return two and not (isinstance(source, list) and isinstance(source[0], tuple))


def _pixels(image: Any) -> np.ndarray:
    """A copy, since a Dataset may fill one buffer again."""
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)  # NumPy has no bfloat16
    return np.array(None if isinstance(image, tuple | list) else image)  # a nested pair is no image
