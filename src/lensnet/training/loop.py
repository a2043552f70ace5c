"""The training loop."""

import copy
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from torch import Tensor

from lensnet.budget import Budget, Progress, Reporter, silent
from lensnet.errors import TrainingError
from lensnet.training.examples import Example
from lensnet.training.learner import Learner
from lensnet.training.optimizer import learning_rate

_CHECKS = (0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)  # when to validate, as fractions of the budget
_MOST_FAILED_STEPS = 20


@dataclass
class History:
    steps: int = 0
    done: float = 0.0  # of the budget
    seconds: float = 0.0
    interrupted: bool = False
    curve: list[dict[str, float]] = field(default_factory=list)  # step, seconds, psnr, and loss since the last entry
    recent_loss: float = 0.0  # summed since the curve's last entry
    recent_steps: int = 0

    @property
    def best_psnr(self) -> float:
        return max((point["psnr"] for point in self.curve), default=-math.inf)


def _ignore(*values: object) -> None:
    """For a caller that wants no checkpoints, or no log."""


class Run:
    """One training, from its start or from a checkpoint. The first process validates and keeps the best weights."""

    def __init__(self, learner: Learner, validate: Callable[[], float]) -> None:
        self.learner, self.validate, self.history = learner, validate, History()
        self.best: dict[str, Tensor] = copy.deepcopy(learner.network.state_dict())

    def fit(
        self,
        updates: Iterator[list[Example]],
        budget: Budget,
        report: Reporter = silent,
        keep: Callable[["Run"], None] = _ignore,
        log: Callable[[str, float, int], None] = _ignore,
    ) -> None:
        """Leaves the best weights in the network. `keep` is called now and then, and at Ctrl-C, which ends training."""
        learner, history, group = self.learner, self.history, self.learner.group
        start, first_done, earlier_seconds = time.monotonic(), history.done, history.seconds
        if not history.curve:
            self._check(log)
        # The last check, and the caller's scoring, must also end by the deadline.
        check_seconds = time.monotonic() - start
        budget = replace(budget, deadline=budget.deadline - 4.5 * check_seconds)
        checks = _CHECKS if 0.1 * (budget.deadline - start) >= len(_CHECKS) * check_seconds else (0.5,)
        schedule, failures = budget.fractions(history.steps, history.done), 0
        keep_at = start + learner.settings.checkpoint_seconds
        with _deferred_interrupt() as interrupt:
            while True:
                done, interrupts = group.total(next(schedule, -1) if group.leads else 0, interrupt.is_set())
                history.seconds = earlier_seconds + time.monotonic() - start
                if done < 0:
                    break
                if group.leads and (interrupts or time.monotonic() >= keep_at):
                    now = time.monotonic()
                    keep(self)
                    keep_at = now + learner.settings.checkpoint_seconds * max(1, time.monotonic() - now)
                if interrupts:
                    history.interrupted = True
                    break
                if any(history.done < moment <= done for moment in checks):
                    self._check(log)
                rate = learning_rate(learner.settings, history.steps, done)
                loss = learner.update(next(updates), rate)
                history.steps, history.done = history.steps + 1, done
                failures = failures + 1 if math.isnan(loss) else 0
                if failures > _MOST_FAILED_STEPS:
                    raise TrainingError(
                        "Training diverged: its gradients are NaN. Lower learning_rate, or use --precision float32."
                    )
                if not failures:
                    history.recent_loss, history.recent_steps = history.recent_loss + loss, history.recent_steps + 1
                    log("training/loss", loss, history.steps)
                    log("training/learning_rate", rate, history.steps)
                pace = (time.monotonic() - start) / (done - first_done) if done > first_done + 0.002 else None
                status = f"step {history.steps}, best {history.best_psnr:.2f} dB"
                report(
                    Progress(
                        "Training",
                        done,
                        pace and min(pace * (1 - done), max(budget.deadline - time.monotonic(), 0)),
                        status,
                    )
                )
        if history.recent_steps:
            self._check(log)
        learner.network.load_state_dict(self.best)
        learner.network.eval().zero_grad()

    def _check(self, log: Callable[[str, float, int], None]) -> None:
        history, network = self.history, self.learner.network.eval()
        psnr = self.validate() if self.learner.group.leads else math.nan
        if psnr > history.best_psnr:
            self.best = copy.deepcopy(network.state_dict())
        if math.isfinite(psnr):
            loss = {"loss": history.recent_loss / history.recent_steps} if history.recent_steps else {}
            history.curve.append({"step": history.steps, "seconds": history.seconds, "psnr": psnr} | loss)
            log("validation/psnr", psnr, history.steps)
        history.recent_loss, history.recent_steps = 0.0, 0


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """A first Ctrl-C only sets the event, so that no update is left half made. A second one interrupts."""
    event, usual = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread():
        yield event
        return

    def defer(number: int, frame: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, defer)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, usual)
