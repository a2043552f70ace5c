"""How `calibrate` and `train` end: scores on the held-out pairs, the model's file, and its report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from lensnet.calibration.survey import Survey
from lensnet.evaluation.scoring import held_out_scores
from lensnet.io.files import PathLike, check_writable, claim
from lensnet.io.results import check_replaceable
from lensnet.models.model import Model


def report_path(model_path: PathLike) -> Path:
    path = Path(model_path)
    return path.parent / f"{path.stem}.report.png"  # `with_suffix` raises for ".", before that can be refused


@contextmanager
def holding(output: PathLike | None, overwrite: bool, resume: bool = False) -> Iterator[None]:
    """Checks a model's path and its report's, and keeps other runs off them."""
    with nullcontext() if output is None else claim(Path(output)):
        if output is not None:
            check_writable(Path(output), overwrite=overwrite or resume)
            check_replaceable(report_path(output), overwrite=overwrite or (resume and Path(output).exists()))
        yield


def conclude(model: Model, survey: Survey, output: PathLike | None, started: float, overwrite: bool) -> None:
    scores = held_out_scores(model, survey.validation)
    model.provenance |= {
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.monotonic() - started, 1),
        "simulated": survey.simulated,
        "training_pairs": sum(pair.name not in survey.left_out for pair in survey.training.items),
        "held_out": survey.simulated or bool(survey.sample.held_out),
        "validation_pairs": [pair.name for pair in survey.validation.items],
        "validation": {part: asdict(getattr(scores, part)) for part in ("frame", "region", "protocol")},
        "notes": survey.notes,
    }
    if output is not None:
        from lensnet.report import draw_report  # Matplotlib takes a second to import

        model.save(output, overwrite=overwrite)
        title = "pairs that it was not fitted to" if model.provenance["held_out"] else "the pairs that it was fitted to"
        draw_report(model, survey.validation, report_path(output), title)
