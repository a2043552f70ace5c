"""The weights that `lensnet-lite` starts from. `scripts/pretrain.py` made them, on simulated cameras alone."""

from importlib.resources import files

import safetensors.torch
import torch

from lensnet.networks.lite import LensNetLite

WIDTH = 32  # a network of any other starts from its solver alone


@torch.no_grad()
def start_from_shipped(network: LensNetLite) -> None:
    """Any number of the first stages is a whole network. Stages beyond the last repeat it."""
    weights = safetensors.torch.load(files("lensnet.networks").joinpath("lite.safetensors").read_bytes())
    bands = torch.arange(network.framing.channels).clamp(max=2)  # luminance, then colour differences
    for stage, refiner in enumerate(network.refiners):
        shipped = min(stage, len(weights["step_gains"]) - 1)
        refiner.load_state_dict({name: weights[f"refiners.{shipped}.{name}"] for name in refiner.state_dict()})
        network.step_gains[stage] = weights["step_gains"][shipped, bands]
