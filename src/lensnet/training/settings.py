"""What a configuration can set about training."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lensnet.errors import SettingsError
from lensnet.io.files import PathLike
from lensnet.optics.resampling import MOST_PIXELS
from lensnet.settings import read_toml, require_range

Config = PathLike | Mapping[str, Any] | None
FEWEST_PIXELS = 1024


@dataclass(frozen=True)
class TrainingSettings:
    batch_size: int = 1  # in each process
    accumulation: int = 1  # batches to an update
    epochs: int = 0  # the budget, where the command gives none
    optimizer: Literal["muon", "adamw", "adam"] = "muon"
    learning_rate: float = 1e-3
    beta2: float = 0.99
    weight_decay: float = 0.0  # of AdamW
    anchor: float = 0.0  # the rate at which Muon's weights decay to their start
    schedule: Literal["linear", "cosine"] = "linear"
    gradient_clip: float = 0.005  # so low that no one small batch outweighs the others; 0 for none
    error: Literal["mse", "log-mse"] = "mse"
    ssim_weight: float = 0.2
    lpips: Literal["none", "alex", "vgg"] = "none"
    lpips_weight: float = 0.2
    feature_weight: float = 0.0  # of the MSE between VGG16's features
    adversarial_weight: float = 0.0
    discriminator_width: int = 64
    augment: bool = False  # flips and turns capture and scene together
    # On the calibrated camera; on captures as they are, with a PSF; or on those, with none unless one is given.
    start: Literal["calibrated", "raw", "random"] = "calibrated"
    calibration_rounds: int = 0  # beyond `calibrate`'s own fit
    patched_share: float = 0.0  # of the simulated examples: real pairs with parts of their scenes swapped
    poses: bool = False  # the refiners of `lensnet-lite` see each update mirrored and moved
    frame_pixels: int = 10**8  # the most, of a published network on the calibrated camera
    most_pixels: int = MOST_PIXELS
    checkpoint_seconds: float = 60.0

    def __post_init__(self) -> None:
        require_range(self, 1, 4096, "batch_size", "accumulation", "discriminator_width")
        require_range(self, 1e-8, 1, "learning_rate")
        require_range(self, 0, 0.9999, "beta2", "weight_decay")
        require_range(self, 0, 1000, "ssim_weight", "lpips_weight", "feature_weight", "adversarial_weight")
        require_range(self, 0, 1e6, "epochs", "gradient_clip", "checkpoint_seconds")
        require_range(self, FEWEST_PIXELS, 1e8, "most_pixels", "frame_pixels")
        require_range(self, 0, 1, "patched_share", "anchor")
        require_range(self, 0, 100, "calibration_rounds")


_PAPER_RECIPE = {
    "optimizer": "adamw",
    "learning_rate": 2e-4,
    "beta2": 0.999,
    "weight_decay": 0.01,
    "schedule": "cosine",
    "gradient_clip": 0,
    "lpips": "alex",
    "augment": True,
}
_NAMED: dict[str, dict[str, Any]] = {
    "paper": {
        "method": "lensnet",
        "batch_size": 16,
        "epochs": 200,
        "lensnet-fixed-psf": _PAPER_RECIPE | {"start": "raw"},
        **{name: {"start": "raw"} for name in ("tiknet", "flatnet", "lenslessgan", "udn", "mwdn")},
        **dict.fromkeys(("lensnet", "lensnet-three-down", "lensnet-no-recb"), _PAPER_RECIPE | {"start": "random"}),
    }
}


def read_config(config: Config) -> tuple[dict[str, Any], str]:
    """Keys for every method and tables for single ones, with any `base` filled in; and its name for messages."""
    if config is None or isinstance(config, Mapping):
        values, source = dict(config or {}), "The configuration"
    elif str(config) in _NAMED:
        values, source = {"base": str(config)}, str(config)
    else:
        values, source = read_toml(Path(config)), str(config)
    name = values.pop("base", None)
    if name is not None and name not in list(_NAMED):
        raise SettingsError(f"{source} has the base {name!r}. Choose from: {', '.join(_NAMED)}.")
    base = _NAMED.get(name, {})
    own = {
        method: {key: value for key, value in table.items() if key not in values} | values.get(method, {})
        for method, table in base.items()
        if isinstance(table, dict) and isinstance(values.get(method, {}), dict)
    }
    return base | values | own, source
