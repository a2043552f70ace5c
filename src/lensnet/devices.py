"""Where, in what precision and from what seed PyTorch runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lensnet.errors import SettingsError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the backend
        raise SettingsError(f"The device {name!r} is not available. Use auto, cpu, or one that is present.") from error
    return torch.device(name)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """`auto` reduces the precision of convolutions only on hardware that has instructions for it."""
    if precision not in ("auto", "float32"):
        raise SettingsError(f"There is no precision called {precision!r}. Choose auto or float32.")
    if precision == "float32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable randomness that leaves the caller's generator as it was. All drawing is done on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**63)
        yield
