"""What `--psf` gives: a picture of a point source, or a model's camera."""

import os
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.data.pairs import Pairs
from lensnet.errors import ImageError, note
from lensnet.io.reading import Reader, Source, is_image
from lensnet.models.fields import open_field
from lensnet.models.flatcam import open_flatcam
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.optics.display import Display
from lensnet.optics.fourier import size_of
from lensnet.optics.point_source import psf_faults
from lensnet.optics.resampling import to_tensor
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.psf_deconvolver import PsfDeconvolver

Psf = Source | Model


def open_psf(psf: Psf, reader: Reader) -> Model:
    """The model that is given or named, or `auto` on a photograph of a point source."""
    if isinstance(psf, Model):
        return psf
    if model := open_field(psf, reader) or open_flatcam(psf, reader):
        return model
    if isinstance(psf, str | os.PathLike) and not is_image(psf):
        return load(psf, device="cpu")
    image = to_tensor(reader(psf, "The PSF"))
    name = str(psf) if isinstance(psf, str | os.PathLike) else "The PSF"
    if min(size_of(image)) < 8:
        raise ImageError(f"{name} is under 8 pixels a side. Give the whole frame.")
    if all(plane.max() <= plane.min() for plane in image):
        raise ImageError(f"{name} is blank: all black, or all one value. Give a picture of a point source.")
    for fault in psf_faults(image):
        note(fault)
    return Model("auto", PsfDeconvolver(SolverSettings(), image, torch.empty(0), torch.empty(0)), reader=reader)


def published_psf(pairs: Pairs) -> Model | None:
    return open_psf(pairs.psf.read(), Reader("none", axes="YXC")) if pairs.psf else None  # it is decoded already


def with_solver(
    source: Model, settings: SolverSettings, dark: Tensor | None = None, background: Tensor | None = None
) -> Model:
    """A model of its own, on the CPU, with the camera of `source` and all that it knows of that camera's files."""
    module = source.module.with_solver(settings, dark, background)
    method = "calibrated" if settings.method == "auto" and not module.framing.follows_captures else settings.method
    return replace(source, method=method, module=module, provenance={}, display=Display(), exposure=None).to("cpu")
