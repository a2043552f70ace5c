"""Turns `model`, `psf` and `method` into one model."""

from lensnet.errors import SettingsError
from lensnet.io.files import PathLike
from lensnet.model import Model, load
from lensnet.psf_model import Psf, model_from_psf, open_psf


def choose_model(
    model: Model | PathLike | None, psf: Psf | None, method: str | None, device: str | None, precision: str | None
) -> Model:
    """A `Model` stays where it is unless `device` or `precision` is given."""
    if psf is not None and model is None:
        chosen = model_from_psf(open_psf(psf), method or "auto")
    elif model is None or psf is not None:
        raise SettingsError("Give either --model FILE or --psf FILE.")
    elif method is not None:
        raise SettingsError("A model file has its own method. Leave --method out, or give the camera as --psf.")
    elif isinstance(model, Model):
        return model.to(device or str(model.device), precision or "auto") if device or precision else model
    else:
        chosen = load(model, device="cpu")
    return chosen.to(device or "auto", precision or "auto")
