"""Names to reconstructors, and reconstructors to and from the plain values that describe them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lensnet.errors import SettingsError
from lensnet.networks.flatnet import FlatNet, FlatNetSettings, SeparableFramed, TikNet, TikNetSettings
from lensnet.networks.framed import Framed, common_frame
from lensnet.networks.gan import GanSettings, LenslessGan
from lensnet.networks.lensnet import LensNet, LensNetSettings, Mwdn
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.networks.on_camera import OnCamera, frame_of
from lensnet.networks.udn import Udn, UdnSettings
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Framing
from lensnet.optics.separable import SeparableCamera
from lensnet.settings import build_settings
from lensnet.solvers.deconvolver import SOLVERS, Deconvolver, SolverSettings
from lensnet.solvers.novelty import Novelty
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import Prior, PriorWeights
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.separable import SeparableDeconvolver
from lensnet.solvers.stack_deconvolver import StackDeconvolver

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


STORED = ("calibrated", "lensnet-lite", *NETWORKS, *SOLVERS)  # the methods that a model file can hold


def describe_structure(method: str, module: Any) -> Structure:
    if method not in STORED:
        raise SettingsError(f"A model file cannot hold the code of {method}. Score it with lensnet benchmark.")
    if isinstance(module, LensNetLite):
        return describe_structure(method, module.inverse) | {"network": asdict(module.settings)}
    if isinstance(module, OnCamera):
        own = {"network": asdict(module.method.settings), "binning": module.binning}  # type: ignore[call-overload]
        return describe_structure(method, module.inverse) | own
    if isinstance(module, PsfDeconvolver):  # a stack has a key of its own, so that no version takes it for one PSF
        return {"volume" if isinstance(module, StackDeconvolver) else "solver": asdict(module.settings)}
    camera = {"camera": asdict(module.camera.layout)}
    if isinstance(module, Deconvolver):
        return camera | {"prior": asdict(module.prior.weights), "solver": asdict(module.settings)}
    return camera | {"network": asdict(module.method.settings), "upside_down": module.upside_down}


def build_module(method: str, framing: Framing, structure: Structure, tensors: dict[str, Tensor]) -> Reconstructor:
    """It is laid out with no memory, and then takes the given tensors, so a file cannot ask for more than it holds."""

    def settings(kind: Any, key: str) -> Any:
        return build_settings(kind, structure[key], key)

    def part(name: str) -> dict[str, Tensor]:
        return {key.rpartition(".")[2]: tensor for key, tensor in tensors.items() if key.split(".")[-2:-1] == [name]}

    def frames(*names: str) -> list[Tensor]:
        return [tensors.get(name, torch.empty(0)).float() for name in (*names, "dark", "background")]

    if "volume" in structure:
        return StackDeconvolver(settings(SolverSettings, "volume"), *frames("stack", "distances"))
    if "camera" not in structure:
        return PsfDeconvolver(settings(SolverSettings, "solver"), *frames("point_source"))
    kind: Any = SeparableCamera if (separable := "left" in part("camera")) else Camera
    camera = kind(framing, settings(CameraLayout, "camera"), **part("camera"))

    def network(size: Size) -> nn.Module:
        return NETWORKS[method].build(size, framing.channels, settings(type(NETWORKS[method].defaults), "network"))

    module: Reconstructor
    with torch.device("meta"):
        if "prior" not in structure:
            framed, size = (SeparableFramed, camera.field) if separable else (Framed, common_frame(framing))
            module = framed(network(size), camera, upside_down=bool(structure["upside_down"]))
        else:
            prior = Prior(settings(PriorWeights, "prior"), **part("prior"))
            preconditioner = Preconditioner(framing.channels, camera.field) if part("preconditioner") else None
            kind = SeparableDeconvolver if separable else Deconvolver
            module = inverse = kind(camera, prior, settings(SolverSettings, "solver"), preconditioner)
            inverse.novelty = Novelty(framing.channels, camera.sensor) if part("novelty") else None
            if method == "lensnet-lite":
                module = LensNetLite(inverse, settings(LiteSettings, "network"))
            elif method in NETWORKS:
                binning = min(max(int(structure["binning"]), 1), max(camera.sensor))
                module = OnCamera(inverse, network(frame_of(camera, binning)), binning)
    laid_out = module.state_dict()
    if any(tensor.shape != laid_out[name].shape for name, tensor in tensors.items()):
        raise ValueError("the tensors do not fit the description")
    copies = {name: _like(laid_out[name]).copy_(tensor) for name, tensor in tensors.items()}
    module.load_state_dict(laid_out | copies, assign=True)
    if any(tensor.is_meta for tensor in module.state_dict().values()):
        raise ValueError("a tensor is missing")
    return module


def _like(tensor: Tensor) -> Tensor:
    kind = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=kind)
