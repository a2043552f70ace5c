"""Pictures from lensless cameras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lensnet.errors import LensnetError, LensnetWarning

if TYPE_CHECKING:
    from lensnet.api.benchmark import benchmark
    from lensnet.api.calibrate import calibrate
    from lensnet.api.demo import demo
    from lensnet.api.evaluate import evaluate
    from lensnet.api.export import export
    from lensnet.api.import_checkpoint import import_checkpoint
    from lensnet.api.info import info
    from lensnet.api.open_model import open_model
    from lensnet.api.psf import psf
    from lensnet.api.reconstruct import reconstruct
    from lensnet.api.simulate import simulate
    from lensnet.api.train import train
    from lensnet.io.reading import Reader
    from lensnet.models.loading import load
    from lensnet.models.model import Model
    from lensnet.viewer.collect import collect
    from lensnet.viewer.server import view

__all__ = [
    "LensnetError",
    "LensnetWarning",
    "Model",
    "Reader",
    "benchmark",
    "calibrate",
    "collect",
    "demo",
    "evaluate",
    "export",
    "import_checkpoint",
    "info",
    "load",
    "open_model",
    "psf",
    "reconstruct",
    "simulate",
    "train",
    "view",
]

_HOMES = {
    "Model": "models.model",
    "Reader": "io.reading",
    "load": "models.loading",
    "view": "viewer.server",
    "collect": "viewer.collect",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `lensnet --help` does not wait for PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'lensnet' has no attribute {name!r}")
    return getattr(import_module(f"lensnet.{_HOMES.get(name, f'api.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
