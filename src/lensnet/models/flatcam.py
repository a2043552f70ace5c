"""FlatCam's published calibration files (github.com/tanjasper/flatcam), as `--psf`."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lensnet.errors import ImageError, list_some
from lensnet.io.containers import HDF5, open_entries
from lensnet.io.reading import Reader, naming_faults
from lensnet.models.model import Model
from lensnet.optics.separable import PLANES, SeparableCamera
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.prior import Prior
from lensnet.solvers.separable import SeparableDeconvolver

MOST_SIDE = 2048  # of a matrix; their eight decompositions then take about a minute
_NAMES = [side + plane for side in ("P1", "Q1") for plane in PLANES]


def is_flatcam(psf: Any) -> bool:
    """Whether it is a MATLAB, HDF5 or `.npz` file that holds `P1r` or its like."""
    if not isinstance(psf, str | os.PathLike) or Path(psf).suffix.lower() not in (".mat", ".npz", *HDF5):
        return False
    with naming_faults(psf), open_entries(Path(psf)) as entries:
        return bool(entries.keys() & _NAMES)


def open_flatcam(psf: Any, reader: Reader) -> Model | None:
    """`auto` on the camera of a calibration file, if it is one."""
    if not is_flatcam(psf):
        return None
    with naming_faults(psf), open_entries(Path(psf)) as entries:
        if missing := [name for name in _NAMES if name not in entries]:
            raise ImageError(f"{psf} lacks {list_some(missing)}. Give a whole FlatCam calibration.")
        shapes = [{entries[name].shape for name in side} for side in (_NAMES[:4], _NAMES[4:])]
        if not all(
            len(side) == 1 and len(one) == 2 and 8 <= min(one) <= max(one) <= MOST_SIDE
            for side in shapes
            for one in side
        ):
            raise ImageError(
                f"{psf} must hold four P1 of one shape and four Q1, with 8 to {MOST_SIDE} rows and columns."
            )
        left, right = (_stacked([entries[name].read() for name in side]) for side in (_NAMES[:4], _NAMES[4:]))
        angle = float(entries["angle"].read().item()) if "angle" in entries else 0.0
        size = [left.shape[1], right.shape[1]]
        if "cSize" in entries and (stated := entries["cSize"].read().ravel().tolist()) != size:
            raise ImageError(f"{psf} has a cSize of {stated}, but P1 and Q1 have {size} rows. Are they transposed?")
    if not (math.isfinite(angle) and all(0 < side.std(1).mean(1).min() < math.inf for side in (left, right))):
        raise ImageError(f"{psf} holds a blank matrix, or NaN or infinite values. Calibrate again.")
    camera = SeparableCamera.of(left, right, angle)
    solver = SeparableDeconvolver(camera, Prior.natural(camera.field, camera.field, 3), SolverSettings())
    return Model("calibrated", solver, reader=reader if reader.bayer else replace(reader, bayer="BGGR"))


def _stacked(matrices: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(matrices).astype(np.float32, order="C"))
