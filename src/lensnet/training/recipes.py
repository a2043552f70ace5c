"""For each network that can be trained: its defaults, and how it starts."""

import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from lensnet.calibration.survey import Survey, central_psf
from lensnet.data.pairs import Pairs
from lensnet.errors import SettingsError
from lensnet.evaluation.scoring import mean_psnr
from lensnet.models.methods import NETWORKS, Network
from lensnet.models.model import Model
from lensnet.networks.flatnet import FlatNet
from lensnet.networks.framed import Framed, common_frame
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.networks.on_camera import OnCamera, frame_of
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import Size
from lensnet.optics.framing import crop, scale_box
from lensnet.optics.resampling import binning_for, centre, resize, to_tensor
from lensnet.settings import build_settings, keys_of
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.separable import SeparableDeconvolver
from lensnet.training.pass_through import pass_through
from lensnet.training.separable import behind_mask
from lensnet.training.settings import TrainingSettings
from lensnet.training.starting_weights import WIDTH, start_from_shipped

_LEVEL = 0.5  # the mean of the captures that a network is given
_CLEAR_GAIN = 0.2  # dB
DEFAULT_METHOD = "lensnet-lite"


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Survey, Any, TrainingSettings, Any], Reconstructor]  # from pairs, a start and both settings
    network: Any  # its default settings
    needs: Literal["camera", "measured psf", "learned psf", "nothing"]
    training: Mapping[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        return keys_of(self.network) | keys_of(TrainingSettings)

    def needs_convolution(self, training: TrainingSettings, network: Any) -> bool:
        return not (self.needs == "nothing" or training.start == "random" or getattr(network, "separable", False))

    def configure(
        self, method: str, config: Mapping[str, Any], source: str, defaults: Mapping[str, Any] | None = None
    ) -> tuple[TrainingSettings, Any]:
        """The settings of training and those of the network. The method's own table overrides the keys for all.

        `defaults` lie between those and the recipe's own.
        """
        tables = {name: table for name, table in config.items() if isinstance(table, dict)}
        values = {key: config[key] for key in config.keys() - tables.keys() - {"method"}} | tables.get(method, {})
        for name in tables.keys() - RECIPES.keys():
            if ":" not in name:
                raise SettingsError(f"{source} has the table [{name}]. Name it as one of: {', '.join(RECIPES)}.")
        if unknown := values.keys() - self.keys:
            keys = ", ".join(sorted(self.keys))
            raise SettingsError(f"{source} has the unknown key {min(unknown)!r}. The keys of {method} are: {keys}.")
        values = {key: value for key, value in (defaults or {}).items() if key in self.keys} | values
        own = {key: values.pop(key) for key in values.keys() & keys_of(self.network)}
        training = build_settings(TrainingSettings, {**self.training, **values}, source)
        if training.start == "random" and self.needs != "learned psf":
            raise SettingsError(f'{source}: {method} has no PSF to learn from nothing. Remove start = "random".')
        if self.needs == "camera" and training.augment:
            raise SettingsError(f"{source}: {method} is built on a camera, which cannot turn. Remove augment.")
        if self.needs == "camera" and training.start == "raw":
            raise SettingsError(f"{source}: {method} is built on a calibrated camera. Remove start.")
        if values.get("start") == "calibrated" and (":" in method or own.get("separable")):
            raise SettingsError(f"{source}: this {method} cannot stand on a calibrated camera. Remove start.")
        if own.get("solver_share"):
            raise SettingsError(f"{source}: training chooses solver_share at its end. Remove it.")
        return training, build_settings(type(self.network), asdict(self.network) | own, source)


def _build_lite(survey: Survey, inverse: Deconvolver, _: TrainingSettings, settings: LiteSettings) -> Reconstructor:
    """Unless told, the solver does the least that leaves the untrained network near the solver's own result."""
    network = LensNetLite(inverse, settings)
    if settings.width == WIDTH:
        start_from_shipped(network)
    if settings.solver_iterations:
        return network

    def score(module: Reconstructor) -> float:
        return mean_psnr(Model("", module), survey.validation.spread(3))

    goal = score(inverse) - 2
    for iterations in (1, 3, 6, 12):
        network.settings = replace(settings, solver_iterations=iterations)
        if score(network) > goal:
            break
    return network


def keep_above_start(model: Model, validation: Pairs) -> list[str]:
    """Where a trained `lensnet-lite` has not clearly passed its solver, their mean or the solver is the result."""
    network = cast(LensNetLite, model.module)

    def score(share: float) -> float:
        network.settings = replace(network.settings, solver_share=share)
        return mean_psnr(model, validation)

    scores = {share: score(share) for share in (1.0, 0.0)}
    if scores[0.0] > scores[1.0] + _CLEAR_GAIN:
        return []
    scores[0.5] = score(0.5)
    network.settings = replace(network.settings, solver_share=(share := max(scores, key=scores.__getitem__)))
    result = "the solver's" if share == 1 else "the mean of both"
    return [f"The network has not yet passed its solver, so pictures are {result}. Train for longer."] * bool(share)


def _on_camera(survey: Survey, inverse: Deconvolver, frame_pixels: int, make: Callable[[Size], nn.Module]) -> OnCamera:
    camera, sample = inverse.camera, survey.sample
    binning = binning_for(frame_of(camera, 1), frame_pixels)
    network = OnCamera(inverse, make(frame_of(camera, binning)), binning)
    light = camera.to_light(camera.to_field(resize(sample.screen.natural(sample.scenes)[:32], camera.grid).clamp(0, 1)))
    psf, measurements = network.fit(light), camera.preprocess(sample.framing.to_capture(sample.captures[:8]))[0]
    pass_through(network.method, psf, network.frames(measurements))
    return network


def _framed(make: Callable[..., nn.Module]) -> Callable[..., Reconstructor]:
    """`make` takes the frame's size, channels, the network's settings and a PSF."""

    def build(survey: Survey, start: Reconstructor | None, training: TrainingSettings, settings: Any) -> Reconstructor:
        if training.start == "calibrated" and type(start) is Deconvolver:
            channels = start.framing.channels
            return _on_camera(survey, start, training.frame_pixels, lambda size: make(size, channels, settings, None))
        if isinstance(start, SeparableDeconvolver):
            return behind_mask(make(start.camera.field, 3, settings, None), survey, start)
        sample, framing = survey.sample, survey.sample.framing
        size, means = common_frame(framing), sample.captures.mean((1, 2, 3))
        psf = None if start is None else centre(_oriented_psf(start, survey), size)
        method, exposure = make(size, framing.channels, settings, psf), means.mean() / _LEVEL
        if psf is None and isinstance(method, FlatNet):
            method.start_from_pairs(centre(sample.captures, size) / exposure, centre(sample.scenes, size))
        layout = CameraLayout((0, 0, *framing.grid), level=_LEVEL * bool(start and survey.simulated and start.exposes))
        screen = crop(sample.scenes, scale_box(framing.region, framing.scene_size, framing.grid))
        white = 1.15 * torch.maximum(means.max(), means.mean() / screen.mean().clamp(min=0.05)) / exposure
        return Framed(method, Camera(framing, layout, exposure=exposure), float(white))

    return build


def _oriented_psf(start: Reconstructor, survey: Survey) -> Tensor:
    framing, capture = survey.sample.framing, to_tensor(survey.validation.items[0].capture.read())[None]
    return framing.orient(central_psf(start, capture, framing.binning))[0]


def _recipe(name: str, needs: Any, **training: Any) -> Recipe:
    network: Network = NETWORKS[name]

    def make(size: Size, channels: int, settings: Any, psf: Tensor | None) -> nn.Module:
        method = network.build(size, channels, settings)
        if psf is not None and needs != "nothing":
            method.start_from(psf)  # type: ignore[operator]
        return method

    return Recipe(_framed(make), network.defaults, needs, training)


_ADAM = {"optimizer": "adam", "beta2": 0.999, "gradient_clip": 0, "ssim_weight": 0, "learning_rate": 5e-4}
_BATCHED = _ADAM | {"batch_size": 4}  # normalising a batch of one would take away each picture's level and colour

RECIPES = {
    "lensnet-lite": Recipe(
        _build_lite, LiteSettings(), "camera", {"error": "log-mse", "ssim_weight": 0.03, "learning_rate": 4e-3}
    ),
    **{name: _recipe(name, "learned psf") for name in ("lensnet", "lensnet-three-down", "lensnet-no-recb")},
    "lensnet-fixed-psf": _recipe("lensnet-fixed-psf", "measured psf"),
    "tiknet": _recipe("tiknet", "measured psf", **_BATCHED),
    "flatnet": _recipe("flatnet", "measured psf", **_ADAM, feature_weight=1.2, adversarial_weight=0.6),
    "lenslessgan": _recipe("lenslessgan", "nothing", **_BATCHED, adversarial_weight=0.01),
    "udn": _recipe("udn", "measured psf", **_ADAM),
    "mwdn": _recipe("mwdn", "measured psf", **_BATCHED),
}


@dataclass(frozen=True)
class _NoSettings:
    pass


def find_recipe(method: str) -> Recipe:
    """Of a name in the table, or of `module:function`, whose function makes a network from a C x H x W PSF."""
    if ":" not in method:
        if method not in RECIPES:
            raise SettingsError(f"There is no method called {method!r} to train. Choose from: {', '.join(RECIPES)}.")
        return RECIPES[method]
    module, _, function = method.partition(":")
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        make = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingsError(f"{method} cannot be imported: {error}. Give it as module:function.") from error
    finally:
        sys.path.remove(here)
    return Recipe(
        _framed(lambda size, channels, _, psf: make(psf)), _NoSettings(), "measured psf", _ADAM | {"start": "raw"}
    )
