"""`calibrate`: from a folder of pairs to a camera that reconstructs with no network."""

import time
from pathlib import Path

from lensnet.api.outcome import check_output, conclude, report_path
from lensnet.budget import Progress, Reporter, silent
from lensnet.calibration.fit import fit_camera
from lensnet.calibration.survey import survey_pairs
from lensnet.calibration.verification import prediction_errors
from lensnet.data.layouts import open_pairs
from lensnet.data.pairs import Pairs
from lensnet.devices import seeded
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.reading import Reader
from lensnet.io.writing import check_format, write_image
from lensnet.models.model import Model


def calibrate(
    pairs: PathLike | Pairs,
    output: PathLike | None = None,
    *,
    limit: int | None = None,
    save_psf: PathLike | None = None,
    reader: Reader | None = None,
    overwrite: bool = False,
    progress: Reporter = silent,
) -> Model:
    """Fit an explicit camera to pairs. With an `output`, the model is saved there and a report is drawn beside it."""
    started = time.monotonic()
    check_output(output, overwrite, [pairs])
    check_apart([output, output and report_path(output), save_psf], [])
    if save_psf is not None:
        check_format(Path(save_psf))
        check_writable(Path(save_psf), overwrite=overwrite)
    progress(Progress("Checking the pairs", 0))
    with seeded(0):
        survey = survey_pairs(open_pairs(pairs, limit, reader=reader))
        inverse = fit_camera(survey.sample, report=progress)
    provenance = {"prediction_errors": prediction_errors(inverse.camera, survey)}
    model = Model("calibrated", inverse, survey.sample.framing, provenance, reader=reader or Reader())
    conclude(model, survey, output, started)
    if save_psf is not None:
        write_image(Path(save_psf), model.psf(), deep=True)
    return model
