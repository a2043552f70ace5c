"""The training loop."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from lensnet.budget import Budget, Progress, Reporter
from lensnet.errors import TrainingError
from lensnet.training.loss import Loss
from lensnet.training.optimizer import make_optimizers
from lensnet.training.settings import TrainingSettings

Batch = tuple[Tensor, Tensor]

_CHECKS = (0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)  # when to validate, as fractions of the budget
_MOST_FAILED_STEPS = 20


@dataclass
class History:
    steps: int = 0
    interrupted: bool = False
    curve: list[dict[str, float]] = field(default_factory=list)  # step, seconds, psnr, and loss since the last entry


class _Restoring(nn.Module):
    """A reconstructor's learned part as its `forward`, which is what Accelerate wraps."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.restore(inputs)  # type: ignore[operator]


def rate_factor(step: int, done: float) -> float:
    """Up over the first steps, then down in a straight line to 0 at the end of the budget."""
    return min((step + 1) / 20, 1, 1.25 * (1 - done))


def fit(
    network: nn.Module,
    batches: Iterator[Batch],
    validate: Callable[[], float],
    loss: Loss,
    settings: TrainingSettings,
    budget: Budget,
    *,
    device: torch.device,
    bfloat16: bool,
    report: Reporter,
) -> History:
    """Train `network`, and leave in it the weights that `validate` scored highest. Ctrl-C ends training early."""
    accelerator = Accelerator(device_placement=False)
    restoring, *optimizers = accelerator.prepare(
        _Restoring(network), *make_optimizers(network, settings.optimizer, settings.learning_rate)
    )
    history, start = History(), time.monotonic()
    losses: list[float] = []
    best_psnr, best_weights = -math.inf, copy.deepcopy(network.state_dict())

    def check() -> None:
        nonlocal best_psnr, best_weights
        network.eval()
        psnr = validate()
        network.train()
        if math.isfinite(psnr):
            point = {"step": history.steps, "seconds": time.monotonic() - start, "psnr": psnr}
            history.curve.append(point | ({"loss": sum(losses) / len(losses)} if losses else {}))
        losses.clear()
        if psnr > best_psnr:
            best_psnr, best_weights = psnr, copy.deepcopy(network.state_dict())

    check()
    # The last check, and the caller's scoring, must also end by the deadline.
    check_seconds = time.monotonic() - start
    budget = replace(budget, deadline=budget.deadline - 3.5 * check_seconds)
    affordable = 0.1 * (budget.deadline - start) >= len(_CHECKS) * check_seconds
    checks, failures = list(_CHECKS) if affordable else [0.5], 0
    try:
        for done in budget:
            if checks and done >= checks[0]:
                checks = [moment for moment in checks if moment > done]
                check()
            inputs, targets = next(batches)
            with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                pictures = restoring(inputs)
            value = loss(pictures, targets)
            network.zero_grad()
            accelerator.backward(value)
            norm = _normalise_gradients(network)
            failures = 0 if math.isfinite(norm) else failures + 1
            if failures > _MOST_FAILED_STEPS:
                raise TrainingError(
                    "Training diverged: its gradients are NaN. Lower learning_rate, or use --precision float32."
                )
            if not failures:
                for optimizer in optimizers:
                    optimizer.param_groups[0]["lr"] = settings.learning_rate * rate_factor(history.steps, done)
                    optimizer.step()
                losses.append(value.item())
            history.steps += 1
            left = (time.monotonic() - start) * (1 - done) / done if done > 0.002 else None
            report(Progress("Training", done, left, f"step {history.steps}, best {best_psnr:.2f} dB"))
    except KeyboardInterrupt:
        history.interrupted = True
    if losses:
        check()
    network.load_state_dict(best_weights)
    network.zero_grad()
    network.eval()
    return history


def _normalise_gradients(network: nn.Module) -> float:
    """Batches are small, so no single one may outweigh the others. Returns the norm that the gradient had."""
    return float(nn.utils.clip_grad_norm_(network.parameters(), 0.005, foreach=True))
