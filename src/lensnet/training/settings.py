"""What a configuration file can set about training."""

from dataclasses import dataclass
from typing import Literal

from lensnet.calibration.survey import MOST_PIXELS
from lensnet.settings import require_range


@dataclass(frozen=True)
class TrainingSettings:
    batch_size: int = 1
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 1e-3
    error: Literal["mse", "log-mse"] = "mse"
    ssim_weight: float = 0.2
    lpips_weight: float = 0.2  # counts once a backbone is named
    start: Literal["calibrated", "random"] = "calibrated"  # of the PSF, where none is given
    most_pixels: int = MOST_PIXELS

    def __post_init__(self) -> None:
        require_range(self, 1, 4096, "batch_size")
        require_range(self, 1e-8, 1, "learning_rate")
        require_range(self, 0, 1000, "ssim_weight", "lpips_weight")
        require_range(self, 1024, 1e8, "most_pixels")
