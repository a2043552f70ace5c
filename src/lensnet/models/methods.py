"""Names to reconstructors, and reconstructors to and from the plain values that describe them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from lensnet.errors import SettingsError
from lensnet.networks.flatnet import FlatNet, FlatNetSettings, TikNet, TikNetSettings
from lensnet.networks.gan import GanSettings, LenslessGan
from lensnet.networks.lensnet import LensNet, LensNetSettings, Mwdn
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.networks.udn import Udn, UdnSettings
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import Size
from lensnet.optics.framed import Framed, common_frame
from lensnet.optics.framing import Framing
from lensnet.settings import build_settings
from lensnet.solvers.calibrated import CalibratedInverse, InverseSettings
from lensnet.solvers.deconvolver import SOLVERS, Deconvolver, SolverSettings

Structure = dict[str, Any]


@dataclass(frozen=True)
class Network:
    """One that maps a frame to a frame. If it has a PSF, it has `start_from(psf)` and `psf()` too."""

    build: Callable[[Size, int, Any], nn.Module]  # from a size, channels and settings
    defaults: Any


NETWORKS = {
    "lensnet": Network(LensNet, LensNetSettings()),
    "lensnet-three-down": Network(LensNet, LensNetSettings(depth=3)),
    "lensnet-no-recb": Network(LensNet, LensNetSettings(reconstruction_blocks=False)),
    "lensnet-fixed-psf": Network(LensNet, LensNetSettings(fixed_psf=True)),
    "tiknet": Network(TikNet, TikNetSettings()),
    "flatnet": Network(FlatNet, FlatNetSettings()),
    "lenslessgan": Network(LenslessGan, GanSettings()),
    "udn": Network(Udn, UdnSettings()),
    "mwdn": Network(Mwdn, LensNetSettings(reconstruction_blocks=False, fixed_psf=True)),
}


@dataclass(frozen=True)
class StoredMethod:
    """A reconstructor that model files can hold."""

    kind: type[nn.Module]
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


def _describe_network(framed: Any) -> Structure:
    return {"network": asdict(framed.method.settings), "upside_down": framed.upside_down}


def _build_network(network: Network, framing: Framing, structure: Structure) -> Framed:
    settings = build_settings(type(network.defaults), structure["network"], "network")
    method = network.build(common_frame(framing), framing.channels, settings)
    return Framed(method, framing, upside_down=bool(structure["upside_down"]))


def _describe_solver(deconvolver: Deconvolver) -> Structure:
    return {"solver": asdict(deconvolver.settings), "background": list(deconvolver.background.shape)}


def _build_solver(method: str, framing: Framing, structure: Structure) -> Deconvolver:
    settings = build_settings(SolverSettings, structure["solver"], "solver")
    psf = torch.empty(framing.channels, *framing.capture_size)
    return Deconvolver(method, psf, settings, torch.empty(structure["background"]))


STORED = {
    "calibrated": StoredMethod(CalibratedInverse, _describe_calibrated, _build_calibrated),
    "lensnet-lite": StoredMethod(LensNetLite, _describe_lite, _build_lite),
    **{name: StoredMethod(Framed, _describe_network, partial(_build_network, one)) for name, one in NETWORKS.items()},
    **{name: StoredMethod(Deconvolver, _describe_solver, partial(_build_solver, name)) for name in SOLVERS},
}


def look_up(table: dict[str, Any], name: str, purpose: str) -> Any:
    if name not in table:
        raise SettingsError(f"There is no method called {name!r} {purpose}. Choose from: {', '.join(table)}.")
    return table[name]
