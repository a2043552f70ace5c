"""`calibrate CAPTURES --psf FILE`: a camera from captures whose scenes are not known."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lensnet.budget import Progress, Reporter
from lensnet.calibration.blind import fit_blind
from lensnet.calibration.stack import exposure_fault
from lensnet.calibration.survey import FEWEST_PAIRS
from lensnet.errors import ImageError, SettingsError, list_some
from lensnet.io.containers import HDF5
from lensnet.io.reading import Source, list_images
from lensnet.models.model import Model
from lensnet.optics.point_source import imprint
from lensnet.optics.resampling import to_tensor

_MOST_CAPTURES = 192
_IMPRINTED = 4.0  # standard deviations; a camera's own captures have over 10


def as_captures(source: Any) -> Sequence[Source] | None:
    """The captures of a folder, a list or an array that holds no scenes."""
    if isinstance(source, np.ndarray) or (
        isinstance(source, list) and not any(isinstance(one, tuple | list) for one in source)
    ):
        return list(source)
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir() or (Path(source) / "lensed").exists():
        return None
    images = list_images(Path(source) / "lensless" if (Path(source) / "lensless").is_dir() else Path(source))
    # A few such files may as well be a published set, which is packed or lies in folders beside its PSF.
    packed = any(image.suffix.lower() in (".npz", *HDF5) or image.stem.lower() == "psf" for image in images)
    return images if len(images) >= FEWEST_PAIRS or (len(images) > 1 and not packed) else None


def calibrate_captures(captures: Sequence[Source], source: Model, progress: Reporter) -> Model:
    """`source` is `auto` on the PSF, with its reader and any dark frame and background."""
    source, solver, measurements, left_out = source.to("cpu"), None, [], []
    chosen = captures[:: len(captures) // _MOST_CAPTURES + 1]
    for number, one in enumerate(chosen):
        progress(Progress("Reading the captures", number / len(chosen)))
        name = Path(one).name if isinstance(one, str | os.PathLike) else f"Capture {number}"
        try:
            capture = to_tensor(source.reader(one, name))[None]
            if fault := exposure_fault(capture, torch.ones(1)):
                raise ImageError(f"In {name}, {fault}.")
            source.module.check(capture, name)
            solver = solver or source.module.suited_to(capture)
            solver.check(capture, name)
        except ImageError as error:
            left_out.append(str(error))
            continue
        measurements.append(solver.camera.preprocess(capture)[0])
    if solver is None or len(measurements) < FEWEST_PAIRS:
        raise ImageError(
            f"{len(measurements)} captures are usable. Give at least {FEWEST_PAIRS}. {list_some(left_out, 2)}"
        )
    camera = solver.camera
    if not camera.layout.nominal:
        raise SettingsError("This camera was calibrated on pairs, which say more. Give a picture of a point source.")
    if camera.falloff.numel():
        raise SettingsError("PSFs across the field say more than captures can. Use them as they are, or give one PSF.")
    if camera.windows.numel():
        raise SettingsError("This camera was fitted to captures already. Give the picture of its point source.")
    if max(imprint(camera.point_image(), one[0]) for one in measurements[:: len(measurements) // 4]) < _IMPRINTED:
        raise ImageError("The captures bear no trace of this PSF. Give the PSF of the camera that took them.")
    inverse = fit_blind(camera, torch.cat(measurements), progress)
    notes = ["The PSF explains these captures, or they show only small subjects, so it was kept as it is."] * (
        not inverse
    )
    notes += [f"Left out {len(left_out)} captures. {list_some(left_out, 4)}"] * bool(left_out)
    return replace(source, module=inverse or source.module, provenance={"captures": len(measurements), "notes": notes})
