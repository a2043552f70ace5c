"""Scores one method on the test pairs, and keeps a few of its pictures."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from lensnet.benchmarking.row import Row
from lensnet.budget import Reporter
from lensnet.data.pairs import Pairs
from lensnet.evaluation.scoring import Comparison, predicted, reconstructed, score
from lensnet.io.writing import write_image
from lensnet.metrics.lpips import Lpips
from lensnet.models.model import Model
from lensnet.optics.resampling import to_array

EXAMPLES = 2


def score_method(
    name: str, method: Model | Path, test: Pairs, folder: Path, lpips: Lpips | None, report: Reporter
) -> Row:
    """`method` is a model, or a folder of predictions."""
    seconds: list[float] = []
    examples = {pair.name: number for number, pair in enumerate(test.spread(EXAMPLES).items)}
    comparisons = predicted(method, test) if isinstance(method, Path) else reconstructed(method, test)

    def watched() -> Iterator[Comparison]:
        for pair in test.items:
            start, comparison = time.perf_counter(), next(comparisons)
            seconds.append(time.perf_counter() - start)
            if pair.name in examples:
                write_image(folder / f"example-{examples[pair.name]}.png", to_array(comparison[0][0]))
            yield comparison

    scores = score(watched(), test, name, None, lpips, report).as_dict()
    if isinstance(method, Path):
        return Row(name, scores)
    steps = method.provenance.get("training", {}).get("steps")
    return Row(name, scores, method.parameter_count, 1000 * median(seconds[1:] or seconds), steps)
