"""`train`: from pairs, or from a PSF alone, to a model within a budget."""

import math
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from lensnet.api.outcome import check_output, conclude
from lensnet.budget import Progress, Reporter, silent
from lensnet.calibration.survey import survey_pairs
from lensnet.data.layouts import open_pairs
from lensnet.data.pairs import Pairs
from lensnet.devices import choose_device, seeded, uses_bfloat16
from lensnet.errors import OutputError, SettingsError, import_extra
from lensnet.io.files import PathLike, check_writable
from lensnet.io.reading import Reader
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.models.sources import Psf, open_psf
from lensnet.simulation.captures import simulate_captures
from lensnet.simulation.photos import list_photos
from lensnet.simulation.training_set import imperfect_camera, write_varied_pairs
from lensnet.training.checkpoint import Checkpoint, checkpoint_path, require_same_run
from lensnet.training.job import Job
from lensnet.training.loss import Loss
from lensnet.training.recipes import DEFAULT_METHOD, find_recipe
from lensnet.training.settings import Config, read_config
from lensnet.training.team import Team

DEFAULT_MINUTES = 10.0
_SIMULATED_PAIRS = {"minutes": 120, "steps": 0.4, "epochs": 1000}  # for each unit of the budget


def train(
    pairs: PathLike | Pairs | None = None,
    output: PathLike | None = None,
    *,
    method: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    limit: int | None = None,
    psf: Psf | None = None,
    photos: PathLike | None = None,
    lpips: str | None = None,
    config: Config = None,
    seed: int = 0,
    resume: bool = False,
    tensorboard: PathLike | None = None,
    reader: Reader | None = None,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
    progress: Reporter = silent,
    started: float | None = None,
) -> Model:
    """Train a network on a camera's pairs, or on pairs simulated through `psf`. Returns the best on those held out.

    With an `output`, the model is saved there, and a report and checkpoints beside it. `minutes` counts from `started`,
    a moment on `time.monotonic`, or else from now. `config` is "paper", a TOML file or a mapping with the same keys.
    """
    started = time.monotonic() if started is None else started
    values, source = read_config(config)
    method = method or str(values.get("method", DEFAULT_METHOD))
    recipe = find_recipe(method)
    settings, network_settings = recipe.configure(method, values, source)
    if lpips is not None:
        settings = replace(settings, lpips=lpips)  # type: ignore[arg-type]
    budget = choose_budget(minutes, steps, epochs, settings.epochs)
    if pairs is None and psf is None:
        raise SettingsError("Give PAIRS to learn from, or --psf FILE to simulate them through.")
    if photos is not None and pairs is not None and recipe.needs != "camera":
        raise SettingsError("This method learns from real pairs alone. Leave --photos out, or train lensnet-lite.")
    if output is not None and ":" in method:
        raise SettingsError(f"A model file cannot hold the code of {method}. Score it with lensnet benchmark.")
    if resume and output is None:
        raise SettingsError("A run is resumed from the checkpoint beside its output. Give that output.")
    if tensorboard is not None:
        import_extra("tensorboard", "tensorboard", "--tensorboard")
        check_writable(Path(tensorboard) / "events", overwrite=True)
    checkpoint = None if output is None else checkpoint_path(output)
    unfinished = checkpoint is not None and checkpoint.exists()
    if unfinished and not (resume or overwrite):
        raise OutputError(
            f"{checkpoint} holds an unfinished run. Pass --resume to go on, or --overwrite to start anew."
        )
    check_output(output, overwrite or resume, [pairs, psf, config])

    team, reader = Team(choose_device(device)), reader or Reader()
    job = Job(
        method,
        recipe,
        network_settings,
        Loss(settings),
        team,
        uses_bfloat16(precision, team.device),
        seed,
        budget,
        started,
        progress if team.leads else silent,
        photos=[] if photos is None else list_photos(photos),
        given=None if psf is None else open_psf(psf, reader),
        reader=reader,
        checkpoint=checkpoint,
        tensorboard=None if tensorboard is None else Path(tensorboard),
    )
    resumed = Checkpoint(checkpoint) if checkpoint and resume and unfinished else None
    job.started -= resumed.seconds if resumed else 0

    with ExitStack() as stack, seeded(seed + team.rank):
        if pairs is None:
            opened = _simulated_pairs(Path(stack.enter_context(tempfile.TemporaryDirectory())), job, limit)
        else:
            opened = open_pairs(pairs, limit, reader=reader)
        plan = job.plan(opened)
        if resume and output and not unfinished and Path(output).exists():
            finished = load(output, device=str(team.device), precision=precision)
            require_same_run(finished, plan, Path(output))
            return finished
        job.report(Progress("Checking the pairs", 0))
        survey = survey_pairs(opened, settings.most_pixels)
        model = job.run(survey, plan, resumed)
        if team.leads:
            model.habits = job.given.habits if isinstance(job.given, Model) else None
            conclude(model, survey, output, job.started, simulated=pairs is None)
            if checkpoint and not model.provenance["training"]["interrupted"]:
                checkpoint.unlink(missing_ok=True)
    return team.from_leader(lambda: model).to(str(team.device), precision)


def choose_budget(
    minutes: float | None, steps: int | None, epochs: int | None, default_epochs: int
) -> dict[str, float]:
    named = {"minutes": minutes, "steps": steps, "epochs": epochs}
    given = {name: value for name, value in named.items() if value is not None}
    if len(given) > 1:
        raise SettingsError(f"--{' and --'.join(given)} are each a budget. Give only one.")
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise SettingsError(f"--{name} is {value}. Give a number above 0.")
    if not given:
        return {"epochs": default_epochs} if default_epochs else {"minutes": DEFAULT_MINUTES}
    return given


def _simulated_pairs(folder: Path, job: Job, limit: int | None) -> Pairs:
    ((unit, amount),) = job.budget.items()
    count = limit or int(min(max(_SIMULATED_PAIRS[unit] * amount, 40), 2000))
    if isinstance(job.given, Tensor):
        capture, size = imperfect_camera(job.given, job.loss.settings.most_pixels)
        job.given = None if job.recipe.needs == "camera" else job.given
    else:
        camera = job.given.calibration.camera  # type: ignore[union-attr]
        capture, size = partial(simulate_captures, camera), camera.framing.scene_size
    with seeded(job.seed):
        write_varied_pairs(folder, capture, size, count, job.photos, job.report)
    return open_pairs(folder)
