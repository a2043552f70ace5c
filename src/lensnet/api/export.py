"""`export`: a model as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path

from lensnet.api.open_model import open_model
from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import SettingsError
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.reading import is_image
from lensnet.models.model import Model
from lensnet.models.psf_model import PsfModel
from lensnet.onnx_file import write_onnx


@dataclass(frozen=True)
class Exported:
    shape: tuple[int, int, int]  # C x H x W of a capture
    agreement: float  # dB, between ONNX Runtime and PyTorch


def export(
    model: Model | PathLike,
    output: PathLike,
    *,
    channels: int | None = None,
    overwrite: bool = False,
    progress: Reporter = silent,
) -> Exported:
    """`model` may be a picture of a point source, for its Wiener filter on captures of `channels`."""
    check_apart([output], [model])
    check_writable(Path(output), overwrite=overwrite)
    if not isinstance(model, Model):
        source = {"psf": model, "method": "wiener"} if is_image(model) else {"model": model}
        model = open_model(**source, device="cpu")
    own = model.framing.channels
    if channels not in ((None, 1, 3) if isinstance(model, PsfModel) else (None, own)):
        raise SettingsError(f"This model cannot take {channels} channels. Leave --channels out.")
    progress(Progress("Exporting", 0))
    return Exported((channels or own, *model.framing.capture_size), write_onnx(model, Path(output), channels or own))
