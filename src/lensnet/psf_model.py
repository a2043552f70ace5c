"""What `--psf` gives: a picture of a point source, or a calibrated camera."""

import math
from pathlib import Path

import numpy as np
from torch import Tensor

from lensnet.errors import ImageError, ModelFileError
from lensnet.io.files import PathLike
from lensnet.io.images import READABLE, load_image
from lensnet.methods import SOLVERS, look_up
from lensnet.model import Model, load
from lensnet.optics.fourier import size_of
from lensnet.optics.framed import Framed, common_frame
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import centre, resize, to_tensor
from lensnet.solvers.calibrated import CalibratedInverse
from lensnet.solvers.wiener import clean_psf

Psf = PathLike | np.ndarray | Model


def open_psf(psf: Psf) -> Tensor | CalibratedInverse:
    """A calibrated camera, or a C x H x W PSF as captured, less its floor."""
    if isinstance(psf, np.ndarray) or (not isinstance(psf, Model) and Path(psf).suffix.lower() in READABLE):
        name = "The PSF" if isinstance(psf, np.ndarray) else str(psf)
        image = to_tensor(load_image(psf, name))
        cleaned = clean_psf(image)
        if not cleaned.isfinite().all():
            raise ImageError(f"{name} is blank. Give a picture of a point source.")
        return cleaned
    calibration = (psf if isinstance(psf, Model) else load(psf, device="cpu")).calibration
    if calibration is None:
        raise ModelFileError(f"{psf} holds no calibrated camera. Give it as --model, or run lensnet calibrate.")
    return calibration


def framed_psf(calibration: CalibratedInverse) -> Tensor:
    """The camera's central PSF on the frame of `Framed`, in the captures' units."""
    camera = calibration.camera
    gain = (
        camera.exposure
        * camera.flat.mean()
        * camera.visible(camera.falloff).mean()
        * camera.colour.sum(1)[:, None, None]
    )
    psf = resize((camera.point_image() * gain)[None], camera.framing.sensor)[0] / camera.layout.binning**2
    return centre(psf, common_frame(camera.framing)).cpu()


def model_from_psf(source: Tensor | CalibratedInverse, method: str) -> Model:
    solver = look_up(SOLVERS, method, "for a PSF")
    if isinstance(source, CalibratedInverse):
        framing = source.camera.framing
        if method == "auto":
            return Model("calibrated", source, framing)
        return Model(method, Framed(solver(framed_psf(source)), framing), framing)
    framing = Framing.plain(size_of(source), 1, brightest_capture=math.inf)
    return Model(method, solver(source), framing)
