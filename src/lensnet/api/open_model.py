"""Turns `model`, `psf` and their options into one model."""

from dataclasses import dataclass, replace
from typing import Any

from lensnet.errors import SettingsError
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader, Source
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.models.presentation import Presentation
from lensnet.models.psf_model import PsfModel
from lensnet.models.sources import Psf, model_from_psf, open_psf
from lensnet.optics.resampling import to_tensor
from lensnet.settings import build_settings
from lensnet.solvers.deconvolver import SolverSettings


@dataclass(frozen=True)
class _Options:
    """None leaves a thing as the model has it."""

    model: Model | PathLike | None = None
    psf: Psf | None = None
    method: str | None = None
    strength: float | None = None
    iterations: int | None = None
    binning: int | None = None
    dark: Source | None = None
    background: Source | None = None
    exposure: float | None = None
    crop: bool | None = None
    flip: str | None = None
    turn: int | None = None
    gamma: float | None = None
    reader: Reader | None = None
    device: str | None = None
    precision: str | None = None

    def given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def open_model(**keywords: Any) -> Model:
    """The model that `reconstruct` would use under these options. A given `Model` keeps its own settings."""
    options = _Options(**keywords)
    solver = options.given("strength", "iterations", "binning")
    if (options.model is None) == (options.psf is None):
        raise SettingsError("Give either --model FILE or --psf FILE.")
    if options.psf is not None:
        reader = options.reader or Reader()
        dark, background = (
            None if frame is None else to_tensor(reader(frame, role))
            for frame, role in ((options.dark, "The dark frame"), (options.background, "The background"))
        )
        settings = build_settings(SolverSettings, solver, "The command")
        model = model_from_psf(open_psf(options.psf, reader), options.method or "auto", settings, dark, background)
    elif misplaced := solver | options.given("method", "dark", "background"):
        raise SettingsError(f"A model has its own method. Leave --{min(misplaced)} out, or give the camera as --psf.")
    else:
        model = options.model if isinstance(options.model, Model) else load(options.model, device="cpu")  # type: ignore[arg-type]
    if options.exposure is not None and (isinstance(model, PsfModel) or not 0 < options.exposure < 1e12):
        raise SettingsError("--exposure is a factor above 0, for a calibrated or trained model. A PSF needs none.")
    looks = vars(model.presentation) | options.given("crop", "flip", "turn", "gamma")
    presentation = build_settings(Presentation, looks, "The command")
    model = replace(model, presentation=presentation, **options.given("exposure", "reader"))
    if not isinstance(options.model, Model):
        return model.to(options.device or "auto", options.precision or "auto")
    if options.device or options.precision:
        return model.to(options.device or str(model.device), options.precision or "auto")
    return model
