"""The defaults that follow the budget and the hardware. They are reckoned and not timed, so that a run repeats."""

from collections.abc import Mapping
from typing import Any

import torch

from lensnet.models.methods import NETWORKS
from lensnet.networks.on_camera import OnCamera, frame_of
from lensnet.training.process_group import ProcessGroup

_EXAMPLES_A_MINUTE = 200  # on one CPU core, for a network of the smallest size
_GPU_CORES, _MOST_CORES = 50, 8  # what a GPU is worth; and the most that work on one small example
_GPU_BATCH = 8
_USUAL = 30.0  # core minutes, for which the sizes below were chosen
_WIDTHS = {"udn": 3, "lenslessgan": 8}
_WIDTH, _UDN_DEPTH, _FRAME_PIXELS = 16, 4, 16_000
_ON_CAMERA = {
    "optimizer": "muon",
    "learning_rate": 2e-3,
    "beta2": 0.99,
    "gradient_clip": 0,
    "error": "log-mse",
    "ssim_weight": 0.03,
    "feature_weight": 0.0,
    "adversarial_weight": 0.0,
}
CHOSEN = {*_ON_CAMERA, "start", "batch_size", "width", "depth", "frame_pixels", "calibration_rounds"}


def batch_size_for(device: torch.device) -> int:
    return _GPU_BATCH if device.type == "cuda" else 1


def core_minutes(budget: Mapping[str, float], group: ProcessGroup, batch: int, pairs: int) -> float:
    """The work that a budget buys. `batch` is the examples that one process takes for an update."""
    if "minutes" not in budget:
        return (budget.get("steps", 0) * batch * group.size + budget.get("epochs", 0) * pairs) / _EXAMPLES_A_MINUTE
    cores = _GPU_CORES if group.device.type == "cuda" else min(torch.get_num_threads(), _MOST_CORES)
    return budget["minutes"] * cores * group.size


def suited_settings(method: str, work: float) -> dict[str, Any]:
    """For a network on the calibrated camera, and `work` in core minutes."""
    if method not in NETWORKS:
        return {"calibration_rounds": min(int(work / 5), 2)}
    published, growth = NETWORKS[method].defaults, max(work / _USUAL, 1) ** 0.3
    width = _WIDTHS.get(method, _WIDTH) * growth
    sizes = {
        "width": min(round(width) if method == "udn" else 8 * round(width / 8), published.width),
        "frame_pixels": round(_FRAME_PIXELS * growth**2) * (4 if method == "flatnet" else 1),  # it takes 2x2 blocks
    }
    if method == "udn":
        sizes["depth"] = min(round(_UDN_DEPTH * growth), published.depth)
    return _ON_CAMERA | sizes


def describe_size(method: str, network: OnCamera) -> str:
    own, published = network.method.settings, NETWORKS[method].defaults
    keys = [key for key in ("width", "depth") if hasattr(published, key)]
    sizes = " and ".join(f"a {key} of {getattr(own, key)} (published: {getattr(published, key)})" for key in keys)
    height, width = frame_of(network.camera, network.binning)
    return (
        f"{method} has {sizes}, on frames of {height}x{width}. These grow with the budget, unless --config sets them."
    )
