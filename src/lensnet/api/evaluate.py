"""`evaluate`: how close a method's pictures come to the scenes."""

import json as json_text
from pathlib import Path

from lensnet.api.choice import choose_model
from lensnet.budget import Reporter, silent
from lensnet.data.pairs import Pairs
from lensnet.devices import choose_device
from lensnet.errors import OutputError, SettingsError
from lensnet.evaluation.scores import Scores
from lensnet.evaluation.scoring import predicted, reconstructed, score
from lensnet.io.files import PathLike, check_writable, write_atomically
from lensnet.metrics.lpips import Lpips
from lensnet.model import Model
from lensnet.optics.framing import Box
from lensnet.psf_model import Psf


def evaluate(
    pairs: PathLike,
    *,
    model: Model | PathLike | None = None,
    psf: Psf | None = None,
    method: str | None = None,
    predictions: PathLike | None = None,
    lpips: str | None = None,
    region: Box | None = None,
    limit: int | None = None,
    json: PathLike | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: Reporter = silent,
) -> Scores:
    """Score a model, a solver with a PSF, or a folder of pictures, on whole frames and on the picture region."""
    if sum(source is not None for source in (model, psf, predictions)) != 1 or (predictions and method):
        raise SettingsError("Give one of --model FILE, --psf FILE (with any --method) and --predictions DIR.")
    if json is not None:
        if Path(json).suffix.lower() != ".json" and Path(json).exists():
            raise OutputError(f"{json} exists and is not a .json file. Choose another name for the scores.")
        check_writable(Path(json), overwrite=True)
    perceptual = Lpips(lpips).to(choose_device(device or "auto")) if lpips else None
    opened = Pairs.open(pairs, limit)
    if predictions is not None:
        name, comparisons = "predictions", predicted(Path(predictions), opened)
    else:
        chosen = choose_model(model, psf, method, device, precision)
        name, comparisons = chosen.method, reconstructed(chosen, opened)
    scores = score(comparisons, opened, name, region, perceptual, progress)
    if json is not None:
        write_atomically(Path(json), json_text.dumps(scores.as_dict(), indent=2).encode())
    return scores
