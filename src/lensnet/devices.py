"""Where, in what precision and from what seed PyTorch runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lensnet.errors import SettingsError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        return torch.device(name)
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the backend
        raise SettingsError(f"The device {name!r} is not available. Use auto, cpu, or one that is present.") from error
    return torch.device(name)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """`auto` reduces the precision of convolutions only on hardware that has instructions for it."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise SettingsError(f"There is no precision called {precision!r}. Choose auto, float32 or bfloat16.")
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def enough_memory() -> Iterator[None]:
    """Each allocator has its own error. Users get one message."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("alloc|out of memory|enough memory", str(error), re.I):
            raise
        raise SettingsError(
            "This machine has too little memory for that. Give a larger --binning, or a smaller batch or network."
        ) from error


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable randomness that leaves the caller's generator as it was. All drawing is done on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield
