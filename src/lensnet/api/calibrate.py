"""`calibrate`: from pairs to a camera that reconstructs with no network."""

import time
from pathlib import Path
from typing import Unpack

from lensnet.api.open_model import choose_reader
from lensnet.api.outcome import conclude, holding, report_path
from lensnet.budget import Progress, Reporter, silent
from lensnet.calibration.fit import fit_camera
from lensnet.calibration.survey import survey_pairs
from lensnet.calibration.verification import prediction_errors
from lensnet.data.layouts import PairsSource, open_pairs
from lensnet.data.pairs import Pairs
from lensnet.devices import seeded
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.writing import check_format, write_image
from lensnet.models.model import Model
from lensnet.options import CalibrateOptions, takes_options


@takes_options
def calibrate(
    pairs: PairsSource | Pairs,
    output: PathLike | None = None,
    *,
    progress: Reporter = silent,
    **options: Unpack[CalibrateOptions],
) -> Model:
    """Fit an explicit camera to pairs. With an `output`, the model is saved there and a report is drawn beside it."""
    started, reader = time.monotonic(), choose_reader(options)
    save_psf, overwrite = options.get("save_psf"), options.get("overwrite", False)
    check_apart([output, output and report_path(output), save_psf], [pairs])
    if save_psf is not None:
        check_format(Path(save_psf))
        check_writable(Path(save_psf), overwrite=overwrite)
    with holding(output, overwrite), seeded(0):
        progress(Progress("Checking the pairs", 0))
        survey = survey_pairs(open_pairs(pairs, options.get("limit"), reader))
        inverse = fit_camera(survey, report=progress)
        provenance = {"prediction_errors": prediction_errors(inverse.camera, survey)}
        model = Model("calibrated", inverse, provenance, survey.statistics(inverse.camera), reader)
        conclude(model, survey, output, started, overwrite)
    if save_psf is not None:
        write_image(Path(save_psf), model.psf(), deep=True)
    return model
