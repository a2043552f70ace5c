"""How `calibrate` and `train` end: scores on the held-out pairs, the model's file, and its report."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from lensnet.budget import silent
from lensnet.calibration.survey import Survey
from lensnet.evaluation.scoring import reconstructed, score
from lensnet.io.files import PathLike, check_writable
from lensnet.model import Model


def report_path(model_path: PathLike) -> Path:
    return Path(model_path).with_suffix(".report.png")


def check_output(output: PathLike | None, overwrite: bool) -> None:
    if output is not None:
        check_writable(Path(output), overwrite=overwrite)
        check_writable(report_path(output), overwrite=True)


def conclude(model: Model, survey: Survey, output: PathLike | None, started: float) -> Model:
    validation, framing = survey.validation, model.framing
    scores = score(reconstructed(model, validation), validation, model.method, framing.region, None, silent)
    model.provenance |= {
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.monotonic() - started, 1),
        "training_pairs": sum(pair.name not in survey.left_out for pair in survey.training.items),
        "validation_pairs": [pair.name for pair in validation.items],
        "validation": {
            "frame": asdict(scores.frame),
            "region": asdict(scores.region),
            "protocol": asdict(scores.protocol),
        },
        "notes": survey.notes,
    }
    if output is not None:
        from lensnet.report import draw_report  # Matplotlib takes a second to import

        model.save(output, overwrite=True)
        draw_report(model, validation, report_path(output))
    return model
