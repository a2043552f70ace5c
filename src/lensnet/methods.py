"""Names to reconstructors, and reconstructors to and from the plain values that describe them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor, nn

from lensnet.errors import SettingsError
from lensnet.networks.lensnet import LensNet, LensNetSettings
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.framed import Framed, common_frame
from lensnet.optics.framing import Framing
from lensnet.settings import build_settings
from lensnet.solvers.calibrated import CalibratedInverse, InverseSettings
from lensnet.solvers.wiener import Wiener

Structure = dict[str, Any]

# Each takes a PSF that is centred on a frame of the captures' size.
SOLVERS: dict[str, Callable[[Tensor], nn.Module]] = {
    "auto": lambda psf: Wiener(psf, expose=True),
    "wiener": Wiener,
}


@dataclass(frozen=True)
class StoredMethod:
    """A reconstructor that model files can hold."""

    describe: Callable[[Any], Structure]
    build: Callable[[Framing, Structure], nn.Module]  # with weights yet to be loaded


def _describe_calibrated(inverse: CalibratedInverse) -> Structure:
    return {"camera": asdict(inverse.camera.layout), "inverse": asdict(inverse.settings)}


def _build_calibrated(framing: Framing, structure: Structure) -> CalibratedInverse:
    camera = Camera(framing, build_settings(CameraLayout, structure["camera"], "camera"))
    return CalibratedInverse(camera, build_settings(InverseSettings, structure["inverse"], "inverse"))


def _describe_lite(lite: LensNetLite) -> Structure:
    return _describe_calibrated(lite.inverse) | {"network": asdict(lite.settings)}


def _build_lite(framing: Framing, structure: Structure) -> LensNetLite:
    return LensNetLite(
        _build_calibrated(framing, structure), build_settings(LiteSettings, structure["network"], "network")
    )


def _describe_lensnet(framed: Any) -> Structure:
    return {"network": asdict(framed.method.settings), "upside_down": framed.upside_down}


def _build_lensnet(framing: Framing, structure: Structure) -> Framed:
    settings = build_settings(LensNetSettings, structure["network"], "network")
    return Framed(
        LensNet(common_frame(framing), framing.channels, settings), framing, upside_down=structure["upside_down"]
    )


STORED = {
    "calibrated": StoredMethod(_describe_calibrated, _build_calibrated),
    "lensnet-lite": StoredMethod(_describe_lite, _build_lite),
    "lensnet": StoredMethod(_describe_lensnet, _build_lensnet),
}


def look_up(table: dict[str, Any], name: str, purpose: str) -> Any:
    if name not in table:
        raise SettingsError(f"There is no method called {name!r} {purpose}. Choose from: {', '.join(table)}.")
    return table[name]
