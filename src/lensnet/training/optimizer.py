"""Muon (Jordan et al. 2024) for convolutions, AdamW for the rest, and their schedules."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lensnet.networks.on_camera import OnCamera
from lensnet.training.settings import TrainingSettings

_MOMENTUM = 0.9
_LAST_COSINE_RATE = 1e-6


class Muon(torch.optim.Optimizer):
    """Momentum with all singular values of a layer's update set near 1, at the size of an AdamW step.

    `torch.optim.Muon` takes no convolutions, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, weights: list[nn.Parameter], lr: float, weight_decay: float, anchor: float = 0) -> None:
        """With an `anchor`, weights decay at that rate to where they started, and not to 0."""
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "anchor": anchor})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        alike = defaultdict(list)
        for weight in group["params"]:
            alike[weight.shape].append(weight)
        for weights in alike.values():
            gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradients))
            updates = _orthogonalise(gradients.lerp(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                if not group["anchor"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                elif "start" in (state := self.state[weight]):
                    weight.lerp_(state["start"], group["lr"] * group["anchor"])
                else:
                    state["start"] = weight.clone()
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * size)


def _orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):  # the quintic Newton-Schulz iteration
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445
        )
    return matrices


def make_optimizers(network: nn.Module, settings: TrainingSettings) -> list[torch.optim.Optimizer]:
    """Weights that the network lists in its `paces()` go by Adam at that share of the learning rate."""
    paces: dict[float, list[nn.Parameter]] = network.paces() if isinstance(network, OnCamera) else {}
    slow, rate = {id(weight) for weights in paces.values() for weight in weights}, settings.learning_rate
    trained = [weight for weight in network.parameters() if weight.requires_grad and id(weight) not in slow]
    convolutions = (layer.weight for layer in network.modules() if isinstance(layer, nn.Conv2d))
    wide = {id(weight) for weight in convolutions if settings.optimizer == "muon" and min(weight.shape[:2]) >= 8}
    matrices, rest = ([weight for weight in trained if (id(weight) in wide) == side] for side in (True, False))
    kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.AdamW
    adam = partial(kind, lr=rate, betas=(0.9, settings.beta2), weight_decay=settings.weight_decay, fused=True)
    muon = [Muon(matrices, rate, 0.02, settings.anchor)] if matrices else []
    return [adam(rest), *muon, *(adam([{"params": weights, "pace": pace}]) for pace, weights in paces.items())]


def learning_rate(settings: TrainingSettings, step: int, done: float) -> float:
    if settings.schedule == "cosine":
        return _LAST_COSINE_RATE + (settings.learning_rate - _LAST_COSINE_RATE) * math.cos(math.pi / 2 * done) ** 2
    return settings.learning_rate * min((step + 1) / 20, 1, 1.25 * (1 - done))
