"""How much work a job may do."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """What a long job tells its caller."""

    phase: str
    done: float  # of the phase, from 0 to 1
    seconds_left: float | None = None
    status: str = ""


Reporter = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The reporter of a caller that gave none."""


@dataclass(frozen=True)
class Budget:
    """A number of steps, a moment on `time.monotonic`, or whichever comes first."""

    steps: float = math.inf
    deadline: float = math.inf

    def fractions(self, first_step: int = 0, first_fraction: float = 0.0) -> Iterator[float]:
        """Before each step, the fraction of the budget that is spent."""
        start, step = time.monotonic(), first_step
        while step < self.steps:
            spent = time.monotonic() - start
            one_step = spent / max(step - first_step, 1)
            if start + spent + one_step >= self.deadline:
                return
            yield max(step / self.steps, first_fraction + (1 - first_fraction) * spent / (self.deadline - start))
            step += 1


def share_of_time(deadline: float, share: float) -> float:
    """The moment by which `share` of the time to `deadline` has passed."""
    now = time.monotonic()
    return now + share * (deadline - now)
