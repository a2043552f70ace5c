"""What a benchmark found of one method."""

import math
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any


@dataclass(frozen=True)
class Row:
    method: str
    scores: dict[str, Any] = field(default_factory=dict, repr=False)  # as `evaluate` writes them
    parameters: int | None = None
    milliseconds: float | None = None  # the median for a frame
    steps: int | None = None
    error: str = ""

    def interval(self, part: str, measure: str) -> tuple[float, float] | None:
        """The mean over test images, and half the width of its 95% confidence interval."""
        from scipy.special import stdtrit

        values = [image[part][measure] for image in self.scores.get("images", [])]
        if not values or values[0] is None:
            return None
        count = len(values)
        return fmean(values), float(stdtrit(count - 1, 0.975)) * stdev(values) / math.sqrt(count) if count > 1 else 0.0
