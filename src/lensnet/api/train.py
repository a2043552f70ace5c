"""`train`: from a folder of pairs to a model, within a budget."""

import copy
import math
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lensnet.api.outcome import check_output, conclude
from lensnet.budget import Budget, Progress, Reporter, share_of_time, silent
from lensnet.calibration.fit import fit_camera
from lensnet.calibration.survey import Survey, survey_pairs
from lensnet.calibration.verification import require_same_camera
from lensnet.data.pairs import Pairs
from lensnet.devices import choose_device, seeded, uses_bfloat16
from lensnet.errors import SettingsError
from lensnet.evaluation.scoring import reconstructed
from lensnet.io.files import PathLike
from lensnet.io.images import list_images
from lensnet.methods import look_up
from lensnet.metrics.fidelity import psnr
from lensnet.metrics.lpips import Lpips
from lensnet.model import Model
from lensnet.psf_model import Psf, open_psf
from lensnet.settings import read_toml
from lensnet.solvers.calibrated import CalibratedInverse
from lensnet.training.loop import fit
from lensnet.training.loss import Loss
from lensnet.training.recipes import RECIPES, Recipe, Start
from lensnet.training.settings import TrainingSettings

DEFAULT_MINUTES = 10.0
_CALIBRATION_SHARE = 0.4  # the most that it may take of the time
_CLOSING_SECONDS = 6.0  # for saving and drawing


def train(
    pairs: PathLike,
    output: PathLike | None = None,
    *,
    method: str = "lensnet-lite",
    minutes: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    limit: int | None = None,
    psf: Psf | None = None,
    photos: PathLike | None = None,
    lpips: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    progress: Reporter = silent,
    started: float | None = None,
) -> Model:
    """Train a network on a camera's pairs, and return the one that did best on those held out.

    With an `output`, the model is saved there and a report is drawn beside it. `minutes` counts from `started`, a
    moment on `time.monotonic`, or else from now. `config` is a TOML file or a mapping with the same keys.
    """
    started = time.monotonic() if started is None else started
    deadline = started + 60 * _minutes(minutes, steps, epochs)
    recipe: Recipe = look_up(RECIPES, method, "to train")
    if config is None or isinstance(config, Mapping):
        settings, network_settings = recipe.configure(config or {}, "The configuration")
    else:
        settings, network_settings = recipe.configure(read_toml(Path(config)), str(config))
    check_output(output, overwrite)
    where = choose_device(device)
    bfloat16 = uses_bfloat16(precision, where)
    photo_paths = _list_photos(photos, recipe)
    perceptual = Lpips(lpips).to(where) if lpips else None
    loss = Loss(settings.ssim_weight, settings.lpips_weight, perceptual, settings.error == "log-mse")
    given = None if psf is None else open_psf(psf)

    with seeded(seed):
        progress(Progress("Checking the pairs", 0))
        survey = survey_pairs(Pairs.open(pairs, limit), settings.most_pixels)
        if isinstance(given, CalibratedInverse):
            require_same_camera(given.camera, survey, str(psf))
        start = _start(given, survey, recipe, settings, share_of_time(deadline, _CALIBRATION_SHARE), progress)
        network, batches = recipe.begin(survey, start, network_settings, photo_paths, settings.batch_size)
        model = Model(method, network, network.framing, {"precision": "bfloat16" if bfloat16 else "float32"})  # type: ignore[arg-type]
        model.to(device, precision)
        survey.validation = _affordable(survey.validation, model, deadline)
        if epochs is not None:
            steps = math.ceil(epochs * len(survey.training) / settings.batch_size)
        history = fit(
            network,
            batches,
            lambda: _mean_psnr(model, survey.validation),
            loss,
            settings,
            Budget(steps or math.inf, deadline - _CLOSING_SECONDS),
            device=where,
            bfloat16=bfloat16,
            report=progress,
        )
    if history.steps == 0:
        survey.findings.append("No time was left to train, so the network is as it started. Give more --minutes.")
    model.provenance["training"] = asdict(history) | {"settings": asdict(settings), "seed": seed, "lpips": lpips}
    return conclude(model, survey, output, started)


def _mean_psnr(model: Model, pairs: Pairs) -> float:
    return float(torch.cat([psnr(picture, truth) for picture, truth in reconstructed(model, pairs)]).mean())


def _affordable(pairs: Pairs, model: Model, deadline: float) -> Pairs:
    """As many pairs as `model` can score in a fiftieth of the time left."""
    start = time.monotonic()
    _mean_psnr(model, pairs.spread(1))
    end = time.monotonic()
    return pairs.spread(int(min(max((deadline - end) / 50 / (end - start + 1e-6), 1), len(pairs))))


def _minutes(minutes: float | None, steps: int | None, epochs: int | None) -> float:
    given = {
        name: value for name, value in (("minutes", minutes), ("steps", steps), ("epochs", epochs)) if value is not None
    }
    if len(given) > 1:
        raise SettingsError(f"--{' and --'.join(given)} are each a budget. Give only one.")
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise SettingsError(f"--{name} is {value}. Give a number above 0.")
    return minutes or (math.inf if given else DEFAULT_MINUTES)


def _list_photos(folder: PathLike | None, recipe: Recipe) -> list[Path]:
    if folder is None:
        return []
    if not recipe.simulates:
        raise SettingsError("This method learns from real pairs alone. Leave --photos out, or train lensnet-lite.")
    if not Path(folder).is_dir() or not (paths := list_images(Path(folder))):
        raise SettingsError(f"{folder} is not a folder with images in it. Give --photos one that is.")
    return paths


def _start(
    given: Start, survey: Survey, recipe: Recipe, settings: TrainingSettings, deadline: float, progress: Reporter
) -> Start:
    if isinstance(given, CalibratedInverse):
        return copy.deepcopy(given).cpu()
    if not recipe.simulates and (given is not None or settings.start == "random"):
        return given
    if given is not None:
        survey.findings.append("The PSF picture was not used: this method fits a whole camera to the pairs.")
    return fit_camera(survey.sample, deadline, progress)
