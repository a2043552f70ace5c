"""The defaults that follow the budget and the hardware. They are reckoned and not timed, so that a run repeats."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from lensnet.data.pairs import Pairs
from lensnet.models.methods import NETWORKS
from lensnet.models.model import Model
from lensnet.networks.lite import LiteSettings
from lensnet.networks.on_camera import OnCamera, frame_of
from lensnet.training.process_group import ProcessGroup
from lensnet.training.settings import TrainingSettings
from lensnet.training.starting_weights import WIDTH

_EXAMPLES_A_MINUTE = 200  # on one CPU core, for a network of the smallest size
_GPU_CORES, _MOST_CORES = 50, 8  # what a GPU is worth; and the most that work on one small example
_GPU_BATCH = 8
_USUAL = 30.0  # core minutes, for which the sizes below were chosen
_WIDTHS = {"udn": 3, "lenslessgan": 8}
_WIDTH, _UDN_DEPTH, _FRAME_PIXELS = 16, 4, 16_000
_MOST_ROUNDS, _MOST_STAGES = 4, 5
_FINE_TUNING = {"learning_rate": 1.5e-3, "anchor": 0.3}
# Under LensNet's steps TikNet diverges, as its batch normalisation is frozen.
_BASELINE_RATES = {"tiknet": 5e-4, "mwdn": 5e-4, "lenslessgan": 5e-4, "flatnet": 1e-3, "udn": 1e-3}
_ON_CAMERA = {
    "optimizer": "muon",
    "beta2": 0.99,
    "gradient_clip": 0.005,
    "error": "log-mse",
    "ssim_weight": 0.03,
    "feature_weight": 0.0,
    "adversarial_weight": 0.0,
}
_SIZES = "batch_size", "width", "depth", "frame_pixels", "most_pixels"
_CHOSEN = {*_ON_CAMERA, *_SIZES, *_FINE_TUNING, "start", "calibration_rounds", "patched_share", "poses"}
SIMULATED_EPOCH = 1000  # pairs

Configure = Callable[[Mapping[str, Any]], tuple[TrainingSettings, Any]]  # the user's settings, over these defaults


def suited_settings(
    method: str, configure: Configure, budget: Mapping[str, float], group: ProcessGroup, pairs: Pairs | None
) -> dict[str, Any]:
    batch = {"batch_size": _GPU_BATCH if group.device.type == "cuda" else 1}
    training, network = configure(batch)
    # A separable mask is no convolution, and a camera cannot turn with its pairs.
    if training.start != "calibrated" or training.augment or getattr(network, "separable", False):
        return {"start": "raw"}
    if "minutes" in budget:
        cores = _GPU_CORES if group.device.type == "cuda" else min(torch.get_num_threads(), _MOST_CORES)
        work = budget["minutes"] * cores * group.size
    else:
        examples = budget.get("steps", 0) * training.batch_size * training.accumulation * group.size
        work = (examples + budget.get("epochs", 0) * (len(pairs) if pairs else SIMULATED_EPOCH)) / _EXAMPLES_A_MINUTE
    return batch | (_published_at(method, work) if method in NETWORKS else _lite_at(network, work))


def chosen_for(earlier: Model | None) -> dict[str, Any]:
    """What a run began with holds when it is resumed, on any machine."""
    plan = earlier.provenance.get("plan", {}) if earlier else {}
    return {key: plan[key] for key in _CHOSEN & plan.keys()}


def _lite_at(network: LiteSettings, core_minutes: float) -> dict[str, Any]:
    chosen = {"calibration_rounds": min(int(core_minutes / 5), _MOST_ROUNDS), "patched_share": 0.75, "poses": True}
    chosen["depth"] = min(round(network.depth * max(core_minutes / _USUAL, 1) ** 0.6), _MOST_STAGES)
    return chosen | (_FINE_TUNING if network.width == WIDTH else {})


def _published_at(method: str, core_minutes: float) -> dict[str, Any]:
    published, growth = NETWORKS[method].defaults, max(core_minutes / _USUAL, 1) ** 0.3
    width = _WIDTHS.get(method, _WIDTH) * growth
    sizes = {
        "width": min(round(width) if method == "udn" else 8 * round(width / 8), published.width),
        "frame_pixels": round(_FRAME_PIXELS * growth**2) * (4 if method == "flatnet" else 1),  # it takes 2x2 blocks
    }
    if method == "udn":
        sizes["depth"] = min(round(_UDN_DEPTH * growth), published.depth)
    if method in _BASELINE_RATES:
        return _ON_CAMERA | sizes | {"learning_rate": _BASELINE_RATES[method]}
    return _ON_CAMERA | sizes | {"learning_rate": 2e-3, "gradient_clip": 0}


def describe_size(method: str, network: OnCamera) -> str:
    own, published = network.method.settings, NETWORKS[method].defaults
    keys = [key for key in ("width", "depth") if getattr(own, key, 0) != getattr(published, key, 0)]
    sizes = " and ".join(f"a {key} of {getattr(own, key)} (published: {getattr(published, key)})" for key in keys)
    height, width = frame_of(network.camera, network.binning)
    return (
        f"{method} has {sizes or 'its published size'}, on frames of {height}x{width}. "
        "These follow the budget, unless --config sets them."
    )
