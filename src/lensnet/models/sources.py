"""What `--psf` gives: a picture of a point source, or a calibrated camera."""

import os
from dataclasses import replace

from torch import Tensor

from lensnet.errors import ImageError, ModelFileError, SettingsError, note
from lensnet.io.reading import Reader, Source, is_image
from lensnet.models.loading import load
from lensnet.models.methods import look_up
from lensnet.models.model import Model
from lensnet.models.presentation import Presentation
from lensnet.models.psf_model import PsfModel
from lensnet.optics.fourier import size_of
from lensnet.optics.framed import Framed, common_frame
from lensnet.optics.framing import Framing
from lensnet.optics.point_source import psf_faults
from lensnet.optics.resampling import centre, is_same_frame, match_channels, resize, shrink, to_tensor
from lensnet.solvers.calibrated import CalibratedInverse
from lensnet.solvers.deconvolver import SOLVERS, Deconvolver, SolverSettings

Psf = Source | Model


def open_psf(psf: Psf, reader: Reader) -> Tensor | Model:
    """A C x H x W photograph of a point source, or the model of a calibrated camera."""
    if isinstance(psf, Model) or (isinstance(psf, str | os.PathLike) and not is_image(psf)):
        model = psf if isinstance(psf, Model) else load(psf, device="cpu")
        if isinstance(model, PsfModel):
            return model.module.point_source.cpu()
        if model.calibration is None:
            raise ModelFileError(f"{psf} holds a network, and no calibrated camera. Make one with lensnet calibrate.")
        plain = {"provenance": {}, "presentation": Presentation(), "bfloat16": False}
        return replace(model, method="calibrated", module=model.calibration, **plain)  # type: ignore[arg-type]
    image = to_tensor(reader(psf, "The PSF"))
    name = str(psf) if isinstance(psf, str | os.PathLike) else "The PSF"
    if min(size_of(image)) < 8:
        raise ImageError(f"{name} is under 8 pixels a side. Give the whole frame.")
    if all(plane.max() <= plane.min() for plane in image):
        raise ImageError(f"{name} is blank: all black, or all one value. Give a picture of a point source.")
    for fault in psf_faults(image):
        note(fault)
    return image


def framed_psf(calibration: CalibratedInverse) -> Tensor:
    """The camera's central PSF on the frame of `Framed`."""
    camera = calibration.camera
    psf = resize((camera.point_image() * camera.colour.sum(1)[:, None, None])[None], camera.framing.sensor)[0]
    return centre(psf, common_frame(camera.framing)).cpu()


def model_from_psf(
    source: Tensor | Model,
    method: str,
    settings: SolverSettings,
    dark: Tensor | None = None,
    background: Tensor | None = None,
) -> Model:
    """`dark` is taken from the PSF and the captures; from the captures `background` is, if there is one."""
    look_up(SOLVERS, method, "for a PSF")
    if isinstance(source, Tensor):
        for frame, role in ((dark, "dark frame"), (background, "background")):
            if frame is not None and not is_same_frame(size_of(frame), size_of(source)):
                raise ImageError(
                    "The {} is {}x{}, but the PSF is {}x{}. ".format(role, *size_of(frame), *size_of(source))
                    + "Give the same frame of the sensor."
                )
        if dark is not None:
            source = source - match_channels(shrink(dark[None], size_of(source))[0], len(source))
        deconvolver = Deconvolver(method, source, settings, dark if background is None else background)
        return PsfModel(method, deconvolver, Framing.plain(size_of(source), len(source)))
    if dark is not None or background is not None or (method == "auto" and settings != SolverSettings()):
        raise SettingsError("A calibrated camera knows its own black level and strength. Leave those options out.")
    if method == "auto" or source.calibration is None:
        return source
    module = Framed(Deconvolver(method, framed_psf(source.calibration), settings), source.framing)
    return replace(source, method=method, module=module, exposure=1.0)
