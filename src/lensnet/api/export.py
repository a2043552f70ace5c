"""`export`: a model as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import torch

from lensnet.api.open_model import open_model
from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import SettingsError
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.reading import Reader
from lensnet.models.model import Model
from lensnet.models.sources import is_model_file, open_psf
from lensnet.onnx_file import require_exportable, sample_captures, write_onnx
from lensnet.optics.resampling import to_tensor
from lensnet.options import ExportOptions, takes_options


@dataclass(frozen=True)
class Exported:
    shape: tuple[int, int, int]  # C x H x W of a capture
    agreement: float  # dB, between ONNX Runtime and PyTorch


@takes_options
def export(
    model: Model | PathLike, output: PathLike, *, progress: Reporter = silent, **options: Unpack[ExportOptions]
) -> Exported:
    """`model` may be a picture of a point source: for its Wiener filter on captures of `channels`, or for `auto`."""
    check_apart([output], [model, options.get("capture")])
    check_writable(Path(output), overwrite=options.get("overwrite", False))
    if isinstance(model, Model) or is_model_file(model):
        opened = open_model(model=model)
    else:
        opened = open_model(psf=open_psf(model, Reader()), method="auto" if "capture" in options else "wiener")
    own = opened.framing.channels
    if (channels := options.get("channels", own)) not in ((own, 1, 3) if opened.framing.follows_captures else (own,)):
        raise SettingsError(f"This model cannot take {channels} channels. Leave --channels out.")
    require_exportable(opened, typical := "capture" in options)
    progress(Progress("Exporting", 0))
    if not typical:
        captures = sample_captures(opened, channels)
    elif opened.method == "auto" and "channels" not in options:
        opened.module.check(capture := to_tensor(opened.reader(options["capture"]))[None], "The capture")
        captures = torch.cat([capture, 0.5 * capture, capture.roll(3, -1)]).contiguous()
    else:
        raise SettingsError("--capture is for auto from a PSF, and sets the channels too. Leave it or --channels out.")
    _, channels, height, width = captures.shape
    return Exported((channels, height, width), write_onnx(opened, Path(output), captures, typical))
