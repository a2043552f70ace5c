"""Turns `model`, `psf` and their options into one model."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Unpack

from lensnet.errors import SettingsError
from lensnet.io.reading import Reader
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.models.sources import open_psf, with_solver
from lensnet.optics.display import Display
from lensnet.optics.resampling import to_tensor
from lensnet.options import ModelOptions, among, takes_options
from lensnet.settings import build_settings
from lensnet.solvers.deconvolver import SolverSettings


def choose_reader(options: Mapping[str, Any], own: Reader | None = None) -> Reader:
    """The given one, or else a model's `own`, with the options that are given one by one."""
    return replace(options.get("reader") or own or Reader(), **among(options, Reader))


@takes_options
def open_model(**options: Unpack[ModelOptions]) -> Model:
    """The model that `reconstruct` would use under these options. A given `Model` is left as it is."""
    given, solver = options.get("model"), among(options, SolverSettings)
    if ("model" in options) == ("psf" in options):
        raise SettingsError("Give either --model FILE or --psf FILE.")
    if not 0 < options.get("exposure", 1) < 1e12:
        raise SettingsError("--exposure is a factor above 0. Give one.")
    if given is None:
        settings = build_settings(SolverSettings, solver, "The command")
        source = open_psf(options["psf"], choose_reader(options))
        reader = choose_reader(options, source.reader)
        dark = to_tensor(reader(options["dark"], "The dark frame")) if "dark" in options else None
        background = to_tensor(reader(options["background"], "The background")) if "background" in options else None
        model = with_solver(source, settings, dark, background)
    elif misplaced := solver.keys() | (options.keys() & {"dark", "background"}):
        flag = min(misplaced).replace("_", "-")
        raise SettingsError(f"A model has its own method. Leave --{flag} out, or give the camera as --psf.")
    else:
        model = given if isinstance(given, Model) else load(given, device="cpu")
    display = build_settings(Display, asdict(model.display) | among(options, Display), "The command")
    exposure = options.get("exposure", model.exposure)
    model = replace(model, display=display, reader=choose_reader(options, model.reader), exposure=exposure)
    if not isinstance(given, Model):
        return model.to(options.get("device", "auto"), options.get("precision", "auto"))
    if (device := options.get("device", "auto")) not in ("auto", str(model.device)):
        model.module = copy.deepcopy(model.module)
    elif "precision" not in options:
        return model
    return model.to(str(model.device) if device == "auto" else device, options.get("precision", "auto"))
