"""Pictures from lensless cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lensnet.errors import LensnetError

if TYPE_CHECKING:
    from lensnet.api.calibrate import calibrate
    from lensnet.api.demo import demo
    from lensnet.api.evaluate import evaluate
    from lensnet.api.import_checkpoint import import_checkpoint
    from lensnet.api.info import info
    from lensnet.api.reconstruct import reconstruct
    from lensnet.api.train import train
    from lensnet.model import Model, load

__all__ = [
    "LensnetError",
    "Model",
    "calibrate",
    "demo",
    "evaluate",
    "import_checkpoint",
    "info",
    "load",
    "reconstruct",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `lensnet --help` does not wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'lensnet' has no attribute {name!r}")
    return getattr(import_module("lensnet.model" if name in ("Model", "load") else f"lensnet.api.{name}"), name)


def __dir__() -> list[str]:
    return __all__
