"""How `calibrate` and `train` end: scores on the held-out pairs, the model's file, and its report."""

import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from lensnet.budget import silent
from lensnet.calibration.survey import Survey
from lensnet.evaluation.scoring import Comparison, mean_psnr, reconstructed, score
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.models.exposure import highlight, learn_exposure
from lensnet.models.fingerprint import learn_fingerprint
from lensnet.models.model import Habits, Model
from lensnet.optics.framing import crop, scale_box

_HABIT_PAIRS = 64


def report_path(model_path: PathLike) -> Path:
    return Path(model_path).with_suffix(".report.png")


def check_output(output: PathLike | None, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    if output is not None:
        check_apart([output], inputs)
        check_writable(Path(output), overwrite=overwrite)
        check_writable(report_path(output), overwrite=True)


def conclude(model: Model, survey: Survey, output: PathLike | None, started: float, simulated: bool = False) -> Model:
    validation, framing = survey.validation, model.framing
    model.exposure, shortfalls = 1.0, []

    def watched(comparison: Comparison) -> Comparison:
        made, true = (highlight(crop(images[0], framing.region)) for images in comparison)
        shortfalls.append(max(made, 0.01) / max(true, 0.01))
        return comparison

    comparisons = map(watched, reconstructed(model, validation))
    scores = score(comparisons, validation, model.method, framing.region, None, silent)
    if "training" in model.provenance and model.calibration is not None:
        plain = mean_psnr(replace(model, module=model.calibration, bfloat16=False), validation)
        if plain > scores.frame.psnr + 0.1:
            survey.findings.append(f"lensnet calibrate alone scores more, {plain:.2f} dB. Use it, or train for longer.")
    model.habits = model.habits or _learn_habits(survey, min(shortfalls), simulated)
    model.provenance |= {
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.monotonic() - started, 1),
        "simulated": simulated,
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
    model.exposure = 0.0
    return model


def _learn_habits(survey: Survey, shortfall: float, simulated: bool) -> Habits:
    sample, framing = survey.sample, survey.sample.framing
    scenes = crop(sample.scenes, scale_box(framing.region, framing.scene_size, framing.grid))
    captures = framing.unarrange(sample.captures)
    exposure = replace(learn_exposure(captures, scenes, shortfall), known=not simulated)
    pattern, evidence = learn_fingerprint(captures[:_HABIT_PAIRS])
    return Habits(exposure, pattern, (0.0, 0.0, 0.0) if simulated else evidence)
