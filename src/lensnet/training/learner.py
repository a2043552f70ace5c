"""A network with all that changes as it learns."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lensnet.evaluation.scoring import with_fitted_gain
from lensnet.networks.gan import Discriminator
from lensnet.networks.on_camera import OnCamera
from lensnet.training.examples import Example
from lensnet.training.loss import Loss, adversarial_losses
from lensnet.training.optimizer import make_optimizers
from lensnet.training.process_group import ProcessGroup


class Learner:
    def __init__(self, network: Any, channels: int, loss: Loss, group: ProcessGroup, bfloat16: bool) -> None:
        self.network, self.loss, self.group, self.bfloat16 = network, loss.to(group.device), group, bfloat16
        self.settings = settings = loss.settings
        self.trained = nn.ModuleDict({"network": network})
        self.discriminator = None
        if settings.adversarial_weight:
            self.discriminator = self.trained["discriminator"] = Discriminator(channels, settings.discriminator_width)
        if group.size > 1 and group.device.type == "cuda" and not isinstance(network, OnCamera):  # its norms are frozen
            nn.SyncBatchNorm.convert_sync_batchnorm(network)
        self.trained.to(group.device)
        self.optimizers = [one for part in self.trained.values() for one in make_optimizers(part, settings)]

    def update(self, batches: list[Example], rate: float) -> float:
        """The loss before it, or NaN if the gradient was not finite and nothing was changed."""
        self.trained.train().zero_grad()
        total = torch.zeros((), device=self.group.device)
        for inputs, targets in batches:
            critic_loss: Tensor | float = 0.0
            with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self.bfloat16):
                pictures = self.network.restore(inputs).float()
            pictures = with_fitted_gain(pictures, targets) if self.network.scale_free else pictures
            value = self.loss(pictures, targets)
            if self.discriminator is not None:
                fooling, critic_loss = adversarial_losses(self.discriminator, pictures, targets)
                value = value + self.settings.adversarial_weight * fooling
            ((value + critic_loss) / len(batches)).backward()
            total += value.detach() / len(batches)
        self.group.average([total, *(weight.grad for weight in self.trained.parameters() if weight.grad is not None)])
        limit = self.settings.gradient_clip or math.inf
        norms = [nn.utils.clip_grad_norm_(part.parameters(), limit) for part in self.trained.values()]
        if not math.isfinite(sum(norms) + total):
            return math.nan
        for optimizer in self.optimizers:
            (group,) = optimizer.param_groups
            group["lr"] = rate * group.get("pace", 1)
            optimizer.step()
        return float(total)

    def tensors(self) -> dict[str, Tensor]:
        return self.trained.state_dict() | {
            f"optimizer.{number}.{index}.{name}": tensor
            for number, optimizer in enumerate(self.optimizers)
            for index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        own = self.trained.state_dict()  # a camera's ideal parts need not be stored
        self.trained.load_state_dict(own | {name: tensors[name] for name in own if ".camera." not in name})
        for key, tensor in tensors.items():
            if key.startswith("optimizer."):
                _, number, index, name = key.split(".")
                optimizer = self.optimizers[int(number)]
                weight = optimizer.param_groups[0]["params"][int(index)]
                # The fused optimiser takes its state to be laid out as the weight is.
                alike = torch.empty_like(weight) if tensor.shape == weight.shape else weight.new_empty(tensor.shape)
                optimizer.state[weight][name] = alike.copy_(tensor)
