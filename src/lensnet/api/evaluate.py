"""`evaluate`: how close a method's pictures come to the scenes."""

import json
from pathlib import Path
from typing import Unpack

from lensnet.api.open_model import choose_reader, open_model
from lensnet.budget import Reporter, silent
from lensnet.data.layouts import PairsSource, open_data_set
from lensnet.devices import choose_device
from lensnet.errors import SettingsError
from lensnet.evaluation.scores import Scores
from lensnet.evaluation.scoring import predicted, reconstructed, score
from lensnet.io.files import check_apart
from lensnet.io.results import check_replaceable, write_result
from lensnet.metrics.lpips import Lpips
from lensnet.models.sources import published_psf
from lensnet.options import EvaluateOptions, ModelOptions, Placing, Reading, Solving, among, takes_options

# A saved crop or gamma is for the eye. Flips and turns stay, as they bring the picture to its scene.
AS_SCORED: ModelOptions = {"crop": False, "crop_box": (), "gamma": 1.0, "linear": False}  # type: ignore[typeddict-item]


@takes_options
def evaluate(pairs: PairsSource, *, progress: Reporter = silent, **options: Unpack[EvaluateOptions]) -> Scores:
    """Score a model, a solver with a PSF, or a folder of pictures, on whole frames and on the picture region.

    A `method` with no `psf` takes the data set's.
    """
    sources, solving = options.keys() & {"model", "psf", "predictions"}, AS_SCORED | among(options, Solving)
    if len(sources) > 1 or not (sources or "method" in options) or {"predictions", "method"} <= options.keys():
        raise SettingsError("Give one of --model FILE, --psf FILE (with any --method) and --predictions DIR.")
    if "predictions" in options and (
        misplaced := among(options, Solving).keys() - {*Reading.__annotations__, *Placing.__annotations__}
    ):
        raise SettingsError(
            f"Finished pictures are scored as they are. Leave --{min(misplaced).replace('_', '-')} out."
        )
    if "json" in options:
        check_apart([options["json"]], map(options.get, ("model", "psf", "dark", "background")))
        check_replaceable(Path(options["json"]), overwrite=options.get("overwrite", False))
    lpips = Lpips(options["lpips"]).to(choose_device(options.get("device", "auto"))) if "lpips" in options else None
    model = open_model(**solving) if sources & {"model", "psf"} else None
    data_set = open_data_set(pairs, model.reader if model else choose_reader(options))
    opened = data_set.pairs(options.get("split", data_set.scored), options.get("limit"))
    if "predictions" in options:
        name, comparisons = "predictions", predicted(Path(options["predictions"]), opened, data_set.reader.axes)
    else:
        if model is None and opened.psf is None:
            raise SettingsError(f"{data_set.source} has no psf.png. Give --psf FILE.")
        model = model or open_model(**solving | {"psf": published_psf(opened), "reader": data_set.reader})
        name, comparisons = model.method, reconstructed(model, opened)
    scores = score(comparisons, opened, name, options.get("region"), lpips, progress, options.get("fit_gain", False))
    if "json" in options:
        write_result(Path(options["json"]), json.dumps(scores.as_dict(), indent=2).encode())
    return scores
