"""Turns `model`, `psf` and their options into one model."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Unpack

from lensnet.errors import SettingsError
from lensnet.io.reading import Reader
from lensnet.io.stacks import without_depth
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.models.sources import open_psf, with_solver
from lensnet.models.volumes import count_planes, require_stack
from lensnet.optics.depth import Distances
from lensnet.optics.display import Display
from lensnet.optics.projection import Section
from lensnet.optics.resampling import to_tensor
from lensnet.options import ModelOptions, among, takes_options
from lensnet.settings import build_settings
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.stack_deconvolver import at_distances


def choose_reader(options: Mapping[str, Any], own: Reader | None = None) -> Reader:
    """The given one, or else a model's `own`, with the options that are given one by one."""
    given = among(options, Reader)
    levels = {"black_level": 0.0, "white_level": 0.0} if given.get("bayer", "").lower() == "none" else {}
    return replace(options.get("reader") or own or Reader(), **levels | given)


def open_given(options: Mapping[str, Any]) -> tuple[Model | None, Reader]:
    """Any `psf` beside pairs, and the reader of their captures."""
    given = open_psf(options["psf"], choose_reader(options)) if "psf" in options else None
    return given, choose_reader(options, given.reader if given else None)


def capture_reader(options: Mapping[str, Any], model: Model) -> Reader:
    reader = choose_reader(options, model.reader)
    return without_depth(reader) if count_planes(model) > 1 else reader


def rescaled(model: Model, options: Mapping[str, Any]) -> Model:
    """With its PSF at the distances that the options give, if they give any."""
    if not (distances := among(options, Distances)):
        return model
    return replace(model, module=at_distances(model.module, build_settings(Distances, distances)))


def choose_section(options: Mapping[str, Any], model: Model) -> Section:
    if not (chosen := among(options, Section)):
        return model.section
    section = build_settings(Section, chosen)
    if section != Section() or "plane" in chosen:
        planes = len(require_stack(model, "--plane" if "plane" in chosen else "--projection").stack)
        if not 0 <= chosen.get("plane", 0) < planes:
            raise SettingsError(f"--plane is {section.plane}. Give a number from 0 to {planes - 1}.")
    return section


@takes_options
def open_model(**options: Unpack[ModelOptions]) -> Model:
    """The model that `reconstruct` would use under these options. A given `Model` is left as it is."""
    given, solver = options.get("model"), among(options, SolverSettings)
    if ("model" in options) == ("psf" in options):
        raise SettingsError("Give either --model FILE or --psf FILE.")
    if not 0 < options.get("exposure", 1) < 1e12:
        raise SettingsError("--exposure is a factor above 0. Give one.")
    if given is None:
        settings = build_settings(SolverSettings, solver)
        source = open_psf(options["psf"], choose_reader(options), depths=True, dark=options.get("dark"))
        reader = capture_reader(options, source)
        dark = to_tensor(reader(options["dark"], "The dark frame")) if "dark" in options else None
        background = to_tensor(reader(options["background"], "The background")) if "background" in options else None
        model = rescaled(with_solver(source, settings, dark, background), options)
    elif misplaced := solver.keys() | among(options, Distances).keys() | (options.keys() & {"dark", "background"}):
        flag = min(misplaced).replace("_", "-")
        raise SettingsError(f"A model has its own method. Leave --{flag} out, or give the camera as --psf.")
    else:
        model = given if isinstance(given, Model) else load(given, device="cpu")
    display = build_settings(Display, asdict(model.display) | among(options, Display))
    exposure = options.get("exposure", model.exposure)
    reader, section = capture_reader(options, model), choose_section(options, model)
    model = replace(model, display=display, reader=reader, exposure=exposure, section=section)
    if not isinstance(given, Model):
        return model.to(options.get("device", "auto"), options.get("precision", "auto"))
    if (device := options.get("device", "auto")) not in ("auto", str(model.device)):
        model.module = copy.deepcopy(model.module)
    elif "precision" not in options:
        return model
    return model.to(str(model.device) if device == "auto" else device, options.get("precision", "auto"))
