"""`calibrate`: from pairs, or captures alone, to a camera that reconstructs with no network."""

import time
from pathlib import Path
from typing import Unpack

from lensnet.api.calibrate_captures import as_captures, calibrate_captures
from lensnet.api.open_model import open_given, open_model
from lensnet.api.outcome import conclude, holding, report_path
from lensnet.budget import Progress, Reporter, silent
from lensnet.calibration.fit import fit_camera
from lensnet.calibration.survey import survey_pairs
from lensnet.calibration.verification import prediction_errors
from lensnet.data.layouts import PairsSource, open_pairs
from lensnet.data.pairs import Pairs
from lensnet.devices import seeded
from lensnet.errors import PairsError
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.writing import check_format, write_image
from lensnet.models.model import Model
from lensnet.models.sources import one_depth
from lensnet.options import CalibrateOptions, Reading, among, takes_options


@takes_options
def calibrate(
    pairs: PairsSource | Pairs,
    output: PathLike | None = None,
    *,
    progress: Reporter = silent,
    **options: Unpack[CalibrateOptions],
) -> Model:
    """Fit an explicit camera to pairs, to pairs and a `psf`, or to a `psf` and a folder, list or array of captures.

    With an `output`, the model is saved there. For pairs, a report is drawn beside it.
    """
    started = time.monotonic()
    save_psf, overwrite = options.get("save_psf"), options.get("overwrite", False)
    check_apart([output, output and report_path(output), save_psf], [pairs, options.get("psf")])
    if save_psf is not None:
        check_format(Path(save_psf))
        check_writable(Path(save_psf), overwrite=overwrite)
    with holding(output, overwrite), seeded(0):
        if (captures := as_captures(pairs)) is None:
            progress(Progress("Checking the pairs", 0))
            given, reader = open_given(options)
            survey = survey_pairs(
                open_pairs(pairs, options.get("limit"), reader), known=given.module if given else None
            )
            inverse = fit_camera(survey, report=progress)
            provenance = {"prediction_errors": prediction_errors(inverse.camera, survey)}
            model = Model("calibrated", inverse, provenance, survey.statistics(inverse.camera), reader)
            conclude(model, survey, output, started, overwrite)
        elif "psf" not in options:
            raise PairsError(
                "These captures have no scenes. Give --psf FILE, or put lensless/ and lensed/ side by side."
            )
        else:
            source = one_depth(open_model(psf=options["psf"], **among(options, Reading)))
            model = calibrate_captures(captures[: options.get("limit")], source, progress)
            if output is not None:
                model.save(output, overwrite=overwrite)
    if save_psf is not None:
        write_image(Path(save_psf), model.psf(), deep=True)
    return model
