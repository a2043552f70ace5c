"""How well a camera predicts captures that it was not fitted to."""

from typing import Any

import torch
from torch import Tensor

from lensnet.calibration.misfit import OCTAVES, relative_errors
from lensnet.calibration.survey import Survey
from lensnet.errors import PairsError
from lensnet.optics.camera import Camera, aligned
from lensnet.optics.fourier import cosine_frequencies, power_spectrum, to_cosine
from lensnet.optics.resampling import bin_pixels, resize, to_tensor


@torch.no_grad()
def prediction_errors(camera: Camera, survey: Survey) -> list[dict[str, Any]]:
    """For each band of frequencies, the median held-out error as a share of the capture."""
    sample = survey.sample
    captures = bin_pixels(sample.captures[sample.unseen], camera.layout.binning)
    errors = relative_errors(_predicted(camera, resize(sample.scenes[sample.unseen], camera.grid), captures), captures)
    binning = camera.layout.binning * camera.framing.binning
    return [
        {"up_to_cycles_per_pixel": edge / binning, "relative_error": float(error)}
        for edge, error in zip((*OCTAVES, 0.5), errors.median(0).values, strict=True)
        if error > 0
    ]


@torch.no_grad()
def require_same_camera(camera: Camera, survey: Survey) -> None:
    """Refuse a camera, calibrated earlier, that does not explain these pairs."""
    frequencies = cosine_frequencies(camera.sensor) * max(camera.sensor)
    band = (frequencies > 2) & (frequencies < 10)
    errors = []
    own, theirs = camera.framing, survey.sample.framing
    alike = own.capture_size == theirs.capture_size and own.channels <= theirs.channels
    for capture, scene in survey.validation.spread(16).read() if alike else ():
        measured = camera.binned(to_tensor(capture)[None])
        predicted = _predicted(camera, camera.shrink(to_tensor(scene)[None]), measured)
        weights = band * power_spectrum(measured).rsqrt()[:1]
        error, whole = ((to_cosine(images)[:, :1] * weights).norm() for images in (measured - predicted, measured))
        errors.append(error / whole)
    if not alike or not torch.stack(errors).median() < 0.8:
        raise PairsError(
            f"The given camera does not predict the captures in {survey.validation.source}: the camera, its size, "
            "its exposure or the orientation differs. Leave --psf out to calibrate afresh."
        )


def _predicted(camera: Camera, shrunk: Tensor, captures: Tensor) -> Tensor:
    return aligned(camera.predict(shrunk), captures) if camera.layout.level else camera.predict(shrunk)
