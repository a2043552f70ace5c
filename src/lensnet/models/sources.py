"""What `--psf` gives: a picture of a point source, one for each depth, or a model's camera."""

import os
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.data.pairs import Pairs
from lensnet.errors import ImageError, note
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader, Source, is_image, name_of
from lensnet.io.stacks import Stack, read_stack, without_depth
from lensnet.models.fields import open_field
from lensnet.models.flatcam import open_flatcam
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.optics.display import Display
from lensnet.optics.fourier import size_of
from lensnet.optics.point_source import psf_faults
from lensnet.optics.projection import Section
from lensnet.optics.resampling import to_tensor
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.solvers.stack_deconvolver import StackDeconvolver

Psf = Stack | Model


def open_psf(psf: Psf, reader: Reader, *, depths: bool = False, dark: Source | None = None) -> Model:
    """The model that is given or named, or `auto` on a photograph of a point source or, if allowed, on several.

    A field keeps no photographs, so any `dark` frame must come off them now.
    """
    if isinstance(psf, Model):
        model = psf
    elif found := open_field(psf, reader, dark) or open_flatcam(psf, reader):
        model = found
    elif isinstance(psf, str | os.PathLike) and is_model_file(psf):
        model = load(psf, device="cpu")
    else:
        model = _photographed(psf, reader)
    return model if depths else one_depth(model)


def is_model_file(path: PathLike) -> bool:
    return not (is_image(path) or os.path.isdir(path))  # noqa: PTH112 (a name that is too long is no error here)


def one_depth(model: Model) -> Model:
    if isinstance(model.module, StackDeconvolver):
        raise ImageError("This command takes the PSF of one depth. Give one file, or one frame, as in stack.tif:0.")
    return model


def _photographed(psf: Stack, reader: Reader) -> Model:
    stack, none = to_tensor(read_stack(psf, reader, "The PSF")), torch.empty(0)
    name = str(name_of(psf, "The PSF"))
    if min(size_of(stack)) < 8:
        raise ImageError(f"{name} is under 8 pixels a side. Give the whole frame.")
    for number, image in enumerate(stack):
        if all(channel.max() <= channel.min() for channel in image):
            name += f", at plane {number}," * (len(stack) > 1)
            raise ImageError(f"{name} is blank: all black, or all one value. Give a picture of a point source.")
    for number in sorted({0, len(stack) - 1}):  # the nearest is the brightest and the largest
        for fault in psf_faults(stack[number]):
            note(f"Plane {number}: " * (len(stack) > 1) + fault)
    if len(stack) == 1:
        return Model("auto", PsfDeconvolver(SolverSettings(), stack[0], none, none), reader=reader)
    return Model("auto", StackDeconvolver(SolverSettings(), stack, none, none, none), reader=without_depth(reader))


def published_psf(pairs: Pairs) -> Model | None:
    return open_psf(pairs.psf.read(), Reader("none", axes="YXC")) if pairs.psf else None  # it is decoded already


def with_solver(
    source: Model, settings: SolverSettings, dark: Tensor | None = None, background: Tensor | None = None
) -> Model:
    """A model of its own, on the CPU, with the camera of `source` and all that it knows of that camera's files."""
    module = source.module.with_solver(settings, dark, background)
    method = "calibrated" if settings.method == "auto" and not module.framing.follows_captures else settings.method
    return replace(
        source, method=method, module=module, provenance={}, display=Display(), exposure=None, section=Section()
    ).to("cpu")
