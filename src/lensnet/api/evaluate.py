"""`evaluate`: how close a method's pictures come to the scenes."""

import json as json_text
from pathlib import Path
from typing import Any

from lensnet.api.open_model import open_model
from lensnet.budget import Reporter, silent
from lensnet.data.layouts import open_data_set
from lensnet.devices import choose_device
from lensnet.errors import OutputError, SettingsError
from lensnet.evaluation.scores import Scores
from lensnet.evaluation.scoring import predicted, reconstructed, score
from lensnet.io.files import PathLike, check_writable, write_atomically
from lensnet.metrics.lpips import Lpips
from lensnet.models.model import Model
from lensnet.models.presentation import Presentation
from lensnet.models.sources import Psf
from lensnet.optics.framing import Box


def evaluate(
    pairs: PathLike,
    *,
    model: Model | PathLike | None = None,
    psf: Psf | None = None,
    method: str | None = None,
    predictions: PathLike | None = None,
    split: str | None = None,
    lpips: str | None = None,
    region: Box | None = None,
    fit_gain: bool = False,
    limit: int | None = None,
    json: PathLike | None = None,
    progress: Reporter = silent,
    **options: Any,
) -> Scores:
    """Score a model, a solver with a PSF, or a folder of pictures, on whole frames and on the picture region.

    A `method` with no `psf` takes the data set's. The `options` are those of `open_model`.
    """
    sources = sum(source is not None for source in (model, psf, predictions))
    if sources > 1 or not (sources or method) or (predictions and method):
        raise SettingsError("Give one of --model FILE, --psf FILE (with any --method) and --predictions DIR.")
    if json is not None:
        if Path(json).suffix.lower() != ".json" and Path(json).exists():
            raise OutputError(f"{json} exists and is not a .json file. Choose another name for the scores.")
        check_writable(Path(json), overwrite=True)
    perceptual = Lpips(lpips).to(choose_device(options.get("device") or "auto")) if lpips else None
    chosen = open_model(model=model, psf=psf, method=method, **options) if sources and predictions is None else None
    data_set = open_data_set(pairs, chosen.reader if chosen else options.get("reader"))
    opened = data_set.pairs(split or data_set.scored, limit)
    if predictions is not None:
        name, comparisons = "predictions", predicted(Path(predictions), opened)
    else:
        if chosen is None and opened.psf is None:
            raise SettingsError(f"{pairs} has no psf.png. Give --psf FILE.")
        chosen = chosen or open_model(psf=opened.psf.read(), method=method, **options)  # type: ignore[union-attr]
        chosen.presentation = Presentation(flip=chosen.presentation.flip, turn=chosen.presentation.turn)
        name, comparisons = chosen.method, reconstructed(chosen, opened)
    scores = score(comparisons, opened, name, region, perceptual, progress, fit_gain)
    if json is not None:
        write_atomically(Path(json), json_text.dumps(scores.as_dict(), indent=2).encode())
    return scores
