"""`import`: a checkpoint of the authors' code as a model."""

from pathlib import Path

from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.models.model import Model
from lensnet.networks.authors import read_checkpoint
from lensnet.optics.fourier import size_of
from lensnet.optics.framed import Framed
from lensnet.optics.framing import Framing


def import_checkpoint(
    checkpoint: PathLike,
    output: PathLike | None = None,
    *,
    bgr: bool = False,
    upside_down: bool = False,
    overwrite: bool = False,
) -> Model:
    """`bgr` and `upside_down` say how its training data was. The model takes and gives upright RGB."""
    if output is not None:
        check_apart([output], [checkpoint])
        check_writable(Path(output), overwrite=overwrite)
    network = read_checkpoint(Path(checkpoint), bgr=bgr)
    framing = Framing.plain(size_of(network.psf()), len(network.psf()))
    provenance = {"imported": {"checkpoint": Path(checkpoint).name, "bgr": bgr, "upside_down": upside_down}}
    model = Model("lensnet", Framed(network, framing, upside_down=upside_down), framing, provenance)
    if output is not None:
        model.save(output, overwrite=overwrite)
    return model
