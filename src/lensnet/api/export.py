"""`export`: a model as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from lensnet.api.open_model import open_model
from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import SettingsError
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.reading import Reader
from lensnet.models.model import Model
from lensnet.models.sources import is_model_file, open_psf
from lensnet.onnx_file import write_onnx
from lensnet.options import ExportOptions, takes_options


@dataclass(frozen=True)
class Exported:
    shape: tuple[int, int, int]  # C x H x W of a capture
    agreement: float  # dB, between ONNX Runtime and PyTorch


@takes_options
def export(
    model: Model | PathLike, output: PathLike, *, progress: Reporter = silent, **options: Unpack[ExportOptions]
) -> Exported:
    """`model` may be a picture of a point source, for its Wiener filter on captures of `channels`."""
    check_apart([output], [model])
    check_writable(Path(output), overwrite=options.get("overwrite", False))
    if isinstance(model, Model) or is_model_file(model):
        opened = open_model(model=model)
    else:
        opened = open_model(psf=open_psf(model, Reader()), method="wiener")
    own = opened.framing.channels
    if (channels := options.get("channels", own)) not in ((own, 1, 3) if opened.framing.follows_captures else (own,)):
        raise SettingsError(f"This model cannot take {channels} channels. Leave --channels out.")
    progress(Progress("Exporting", 0))
    return Exported((channels, *opened.framing.capture_size), write_onnx(opened, Path(output), channels))
