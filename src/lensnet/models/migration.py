"""Brings the contents of a model file or checkpoint from each earlier format to the next."""

import re
from typing import Any

import torch
from torch import Tensor

Contents = tuple[dict[str, Any], dict[str, Tensor]]

_RENAMED_IN_2 = {
    "camera.lit": "prior.support",
    "camera.mean_light": "prior.mean",
    "camera.light_power": "prior.power",
    "camera.finish": "camera.output_correction",
    "habits.pattern": "statistics.pattern",
}


def _from_1(description: dict[str, Any], tensors: dict[str, Tensor]) -> Contents:
    """Format 2 parts the prior from the camera, gives every network a camera, and keeps no guess of exposure."""
    method, structure, habits = description["method"], description["structure"], description.pop("habits")
    usual: dict[str, Any] = habits["exposure"] if habits else {"known": False, "levels": [0, 0, 1e30]}
    simulated, (_, median, white) = bool(habits) and not usual["known"], usual["levels"]
    pattern = re.compile(f"({'|'.join(map(re.escape, _RENAMED_IN_2))})$")
    tensors = {pattern.sub(lambda old: _RENAMED_IN_2[old[1]], name): tensor for name, tensor in tensors.items()}
    black = 0.0
    if "solver" in structure:
        solver = structure["solver"] | {"method": method}
        if solver["iterations"] and method in ("gd", "nesterov", "fista", "apgd"):
            solver["strength"] = 1.0  # it had no effect
        structure = {"solver": solver}
    elif "camera" in structure:
        inverse, prefix = structure.pop("inverse"), "inverse." * ("network" in structure)
        black, exposure = (float(tensors[f"{prefix}camera.{name}"].mean()) for name in ("black", "exposure"))
        layout = {key: structure["camera"][key] for key in ("field", "binning")}
        structure["camera"] = layout | {"level": simulated * max(median - black, 0) / exposure}
        structure["prior"] = {"spectrum": inverse["smoothness"], "tv": inverse["flatness"], "edge": 0.02}
        structure["solver"] = {"iterations": inverse["iterations"]}
        if prefix:
            structure["network"]["most_gain"] = 1.0
    else:
        gain = float(tensors["gain"])
        structure["camera"] = {"field": [0, 0, *description["framing"]["grid"]], "level": simulated * median * gain}
        for prefix in [name.removesuffix("gain") for name in ("gain", "training.network.gain") if name in tensors]:
            tensors[f"{prefix}camera.exposure"] = 1 / tensors.pop(f"{prefix}gain")
            tensors[f"{prefix}white_level"] = torch.tensor(min(1.15 * white * gain, 1e30))

    provenance = description["provenance"]
    if "plan" in provenance:
        provenance["plan"]["numbering"] = provenance["plan"].pop("pairs")
        provenance["plan"] |= {"patched_share": 0.0, "poses": False}
        if method != "lensnet-lite" and provenance["plan"]["start"] == "calibrated":  # only its PSF was
            provenance["plan"]["start"] = "raw"
    if "checkpoint" in description:
        provenance["training"] = {"curve": description["checkpoint"]["history"]["curve"]}
    framing, imported = description["framing"], "imported" in provenance
    follows = imported or (simulated and framing["scene_size"] == framing["capture_size"])
    units = {"black": max(black, 0.0), "full_scale": 1.0 if white <= 2 else 2 * white}
    return description | {
        "structure": structure,
        "framing": framing | {"follows_captures": follows, "stretches": imported},
        "statistics": habits and {"units": units, "evidence": habits["evidence"]},
        "display": description["presentation"],
        "exposure": None,
    }, tensors


MIGRATIONS = {1: _from_1}  # by the format that each takes
