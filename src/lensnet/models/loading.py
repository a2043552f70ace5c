"""Models from their files, which are not trusted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lensnet.errors import ModelFileError, SettingsError
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader
from lensnet.models.file import DAMAGE, TRAINING_PREFIX, damaged, read_model_file
from lensnet.models.fingerprint import pattern_size
from lensnet.models.methods import STORED, build_module
from lensnet.models.model import Model
from lensnet.models.statistics import CaptureStatistics
from lensnet.models.units import Units
from lensnet.optics.display import Display
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import binned_size
from lensnet.settings import build_settings


def load(path: PathLike, *, device: str = "auto", precision: str = "auto") -> Model:
    """Open a file that `calibrate`, `train`, `import` or `save` wrote."""
    return build_model(*read_model_file(Path(path)), Path(path)).to(device, precision)


def build_model(description: Mapping[str, Any], tensors: dict[str, Tensor], path: Path) -> Model:
    own = {name: tensor for name, tensor in tensors.items() if not name.startswith((TRAINING_PREFIX, "statistics."))}
    try:
        method, exposure = description["method"], description["exposure"]
        if method not in STORED:
            raise ModelFileError(f"{path} holds the method {method!r}, which this version lacks. Upgrade lensnet.")
        framing = build_settings(Framing, description["framing"], "framing")
        return Model(
            method,
            build_module(method, framing, description["structure"], own),
            dict(description["provenance"]),
            _statistics(description["statistics"], tensors, framing) if description["statistics"] else None,
            build_settings(Reader, description["reader"], "reader"),
            build_settings(Display, description["display"], "display"),
            None if exposure is None else abs(float(exposure)),
        )
    except (SettingsError, *DAMAGE) as error:
        raise damaged(path) from error


def _statistics(values: Mapping[str, Any], tensors: dict[str, Tensor], framing: Framing) -> CaptureStatistics:
    colour, down, across = map(float, values["evidence"])
    shape = framing.channels, *pattern_size(binned_size(framing.capture_size, framing.binning))
    pattern, digests = tensors["statistics.pattern"].view(shape), tensors.get("statistics.digests", torch.zeros(0))
    units = build_settings(Units, values["units"], "units")
    return CaptureStatistics(units, pattern.float(), (colour, down, across), digests.long().flatten())
