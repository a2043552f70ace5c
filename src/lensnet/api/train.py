"""`train`: from pairs, or from a PSF alone, to a model within a budget."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from lensnet.api.open_model import open_given
from lensnet.api.outcome import conclude, holding
from lensnet.budget import Reporter, silent
from lensnet.data.layouts import PairsSource, open_pairs
from lensnet.data.pairs import Pairs
from lensnet.devices import choose_device, seeded, uses_bfloat16
from lensnet.errors import OutputError, SettingsError, import_extra
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.options import TrainOptions, takes_options
from lensnet.simulation.photos import list_photos
from lensnet.training.checkpoint import Checkpoint, checkpoint_path, require_same_run
from lensnet.training.job import Job
from lensnet.training.loss import Loss
from lensnet.training.process_group import ProcessGroup
from lensnet.training.recipes import DEFAULT_METHOD, find_recipe
from lensnet.training.separable import separable_start
from lensnet.training.settings import read_config
from lensnet.training.sizing import chosen_for, suited_settings

DEFAULT_MINUTES = 10.0


@takes_options
def train(
    pairs: PairsSource | Pairs | None = None,
    output: PathLike | None = None,
    *,
    progress: Reporter = silent,
    started: float | None = None,
    **options: Unpack[TrainOptions],
) -> Model:
    """Train a network on a camera's pairs, or on pairs simulated through `psf`. Returns the best on those held out.

    With an `output`, the model is saved there, and a report and checkpoints beside it. `minutes` counts from `started`,
    a moment on `time.monotonic`, or else from now. `config` is "paper", a TOML file or a mapping with the same keys.
    """
    started = time.monotonic() if started is None else started
    values, source = read_config(options.get("config"))
    method = options.get("method") or str(values.get("method", DEFAULT_METHOD))
    recipe = find_recipe(method)
    settings, _ = recipe.configure(method, values, source)
    budget, precision = choose_budget(options, settings.epochs), options.get("precision", "auto")
    resume, overwrite = options.get("resume", False), options.get("overwrite", False)
    if pairs is None and "psf" not in options:
        raise SettingsError("Give PAIRS to learn from, or --psf FILE to simulate them through.")
    if output is not None and ":" in method:
        raise SettingsError(f"A model file cannot hold the code of {method}. Score it with lensnet benchmark.")
    if "fps" in options and not (method == DEFAULT_METHOD and 0 < options["fps"] < math.inf):
        raise SettingsError(f"--fps sizes {DEFAULT_METHOD}, and takes a number above 0. Correct it, or leave it out.")
    if resume and output is None:
        raise SettingsError("A run is resumed from the checkpoint beside its output. Give that output.")
    if "tensorboard" in options:
        import_extra("tensorboard", "tensorboard", "--tensorboard")
        check_writable(Path(options["tensorboard"]) / "events", overwrite=True)
    check_apart([output], [pairs, options.get("psf"), options.get("config")])
    photos = list_photos(options["photos"]) if "photos" in options else []
    group = ProcessGroup(choose_device(options.get("device", "auto")))
    bfloat16 = uses_bfloat16(precision, group.device)
    seed, checkpoint = options.get("seed", 0), None if output is None else checkpoint_path(output)

    with holding(output if group.leads else None, overwrite, resume), seeded(seed + group.rank):
        unfinished = checkpoint is not None and checkpoint.exists()
        if unfinished and not (resume or overwrite):
            raise OutputError(
                f"{checkpoint} holds an unfinished run. Pass --resume to go on, or --overwrite to start anew."
            )
        given, reader = open_given(options)
        separable = separable_start(given, method)
        resumed = Checkpoint(checkpoint) if checkpoint and resume and unfinished else None
        opened = None if pairs is None else open_pairs(pairs, options.get("limit"), reader)
        finished = None
        if resume and output and Path(output).exists():
            finished = load(output, device=str(group.device), precision=precision)
        earlier = resumed.model if resumed else finished
        configure = partial(recipe.configure, method, values, source)
        chosen = {"start": "raw"} if separable else suited_settings(method, configure, budget, group, opened)
        settings, network_settings = configure(chosen | chosen_for(earlier))
        settings = replace(settings, lpips=options.get("lpips", settings.lpips))  # type: ignore[arg-type]
        if photos and opened and settings.start != "calibrated":
            raise SettingsError("Off the calibrated camera, networks learn from real pairs alone. Leave --photos out.")
        # bfloat16 would lose the first weights' picture in their biases.
        exact = settings.start == "calibrated" and method != DEFAULT_METHOD and precision == "auto"
        job = Job(
            method,
            recipe,
            network_settings,
            Loss(settings),
            group,
            bfloat16 and not exact,
            seed,
            budget,
            started - (resumed.seconds if resumed else 0),
            progress if group.leads else silent,
            given,
            photos,
            reader,
            checkpoint,
            Path(options["tensorboard"]) if "tensorboard" in options else None,
            options.get("fps", 0),
        )
        plan = job.plan(opened)
        if finished and output:  # it is replaced only by the run that it is of
            if not (unfinished and overwrite):
                require_same_run(finished, plan, Path(output), opened)
            if not unfinished:
                return finished
        if resumed:
            require_same_run(resumed.model, plan, resumed.path, opened)
        model, survey = job.train(opened, options.get("limit"), plan, resumed)
        if group.leads:
            conclude(model, survey, output, job.started, overwrite or resume)
            if checkpoint and not model.provenance["training"]["interrupted"]:
                checkpoint.unlink(missing_ok=True)
    return group.from_leader(lambda: model).to(str(group.device), precision)


def choose_budget(options: Mapping[str, Any], default_epochs: int) -> dict[str, float]:
    given = {name: options[name] for name in ("minutes", "steps", "epochs") if name in options}
    if len(given) > 1:
        raise SettingsError(f"--{' and --'.join(given)} are each a budget. Give only one.")
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise SettingsError(f"--{name} is {value}. Give a number above 0.")
    return given or ({"epochs": default_epochs} if default_epochs else {"minutes": DEFAULT_MINUTES})
