"""`import`: a checkpoint of the authors' code as a model."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.models.model import Model
from lensnet.networks.authors import read_checkpoint
from lensnet.networks.framed import Framed
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import size_of
from lensnet.optics.framing import Framing
from lensnet.options import ImportOptions, takes_options


@takes_options
def import_checkpoint(checkpoint: PathLike, output: PathLike | None = None, **options: Unpack[ImportOptions]) -> Model:
    """`bgr` and `upside_down` say how its training data was. The model takes and gives upright RGB, of any size."""
    bgr, upside_down, overwrite = (bool(options.get(name)) for name in ("bgr", "upside_down", "overwrite"))
    if output is not None:
        check_apart([output], [checkpoint])
        check_writable(Path(output), overwrite=overwrite)
    network = read_checkpoint(Path(checkpoint), bgr=bgr)
    framing = replace(Framing.plain(size_of(network.psf()), len(network.psf())), stretches=True)  # as their loader does
    provenance = {"imported": {"checkpoint": Path(checkpoint).name, "bgr": bgr, "upside_down": upside_down}}
    model = Model("lensnet", Framed(network, Camera(framing), upside_down=upside_down), provenance)
    if output is not None:
        model.save(output, overwrite=overwrite)
    return model
