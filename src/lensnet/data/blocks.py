"""Keeps the last few unpacked blocks of a packed data set."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

Block = TypeVar("Block")

_KEPT = 6  # shuffling draws from four at a time, and reading runs a little ahead


def kept_blocks(unpack: Callable[[int], Block], thinning: int = 1) -> Callable[[int], Block]:
    """One thread at a time, so that two never unpack the same block. Thinned blocks fit that many times over."""
    cached, lock = lru_cache(_KEPT * thinning)(unpack), threading.Lock()

    def get(number: int) -> Block:
        with lock:
            return cached(number)

    return get
