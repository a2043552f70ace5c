"""For each network that can be trained: its defaults, and how it starts."""

import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from lensnet.calibration.survey import Survey
from lensnet.errors import ImageError, SettingsError
from lensnet.evaluation.scoring import mean_psnr
from lensnet.models.methods import NETWORKS, Network, look_up
from lensnet.models.model import Model
from lensnet.models.sources import framed_psf
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framed import Framed, common_frame
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import centre, is_same_frame, match_channels, shrink
from lensnet.settings import build_settings, keys_of
from lensnet.solvers.calibrated import CalibratedInverse
from lensnet.training.settings import TrainingSettings

Start = CalibratedInverse | Tensor | None  # a camera, a measured PSF, or nothing

DEFAULT_METHOD = "lensnet-lite"


@dataclass(frozen=True)
class Recipe:
    build: Callable[[Survey, Any, Any], nn.Module]  # from pairs, a start and the network's settings
    network: Any  # its default settings
    needs: Literal["camera", "measured psf", "learned psf", "nothing"]
    training: Mapping[str, Any] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        return keys_of(self.network) | keys_of(TrainingSettings)

    def configure(self, method: str, config: Mapping[str, Any], source: str) -> tuple[TrainingSettings, Any]:
        """The settings of training and those of the network. The method's own table overrides the keys for all."""
        tables = {name: table for name, table in config.items() if isinstance(table, dict)}
        values = {key: config[key] for key in config.keys() - tables.keys() - {"method"}} | tables.get(method, {})
        for name in tables.keys() - RECIPES.keys():
            if ":" not in name:
                raise SettingsError(f"{source} has the table [{name}]. Name it as one of: {', '.join(RECIPES)}.")
        if unknown := values.keys() - self.keys:
            keys = ", ".join(sorted(self.keys))
            raise SettingsError(f"{source} has the unknown key {min(unknown)!r}. The keys of {method} are: {keys}.")
        own = {key: values.pop(key) for key in values.keys() & keys_of(self.network)}
        training = build_settings(TrainingSettings, {**self.training, **values}, source)
        if training.start == "random" and self.needs != "learned psf":
            raise SettingsError(f'{source}: {method} has no PSF to learn from nothing. Remove start = "random".')
        if training.augment and self.needs == "camera":
            raise SettingsError(f"{source}: {method} is built on a camera, which cannot turn. Remove augment.")
        return training, build_settings(type(self.network), asdict(self.network) | own, source)


def _build_lite(survey: Survey, inverse: CalibratedInverse, settings: LiteSettings) -> nn.Module:
    """Unless told, the solver does the least that leaves the untrained network near the calibrated inverse."""
    if settings.solver_iterations:
        return LensNetLite(inverse, settings)

    def score(module: nn.Module) -> float:
        return mean_psnr(Model("", module, inverse.camera.framing, exposure=1), survey.validation.spread(3))

    network, goal = LensNetLite(inverse, settings), score(inverse) - 2
    for iterations in (1, 3, 6, 12):
        network.settings = replace(settings, solver_iterations=iterations)
        if score(network) > goal:
            break
    return network


def _framed(make: Callable[[Size, int, Any, Any], nn.Module]) -> Callable[[Survey, Start, Any], nn.Module]:
    def build(survey: Survey, start: Start, settings: Any) -> nn.Module:
        framing = start.camera.framing if isinstance(start, CalibratedInverse) else survey.sample.framing
        psf = framed_psf(start) if isinstance(start, CalibratedInverse) else start
        if isinstance(start, Tensor):
            if not is_same_frame(size_of(start), framing.capture_size):
                raise ImageError(
                    "The PSF is {}x{}, but the captures are {}x{}. ".format(*size_of(start), *framing.capture_size)
                    + "Give the same frame of the sensor."
                )
            psf = clean_psf(shrink(start[None], framing.capture_size)[0], framing.channels)
            psf = centre(framing.orient(match_channels(psf, framing.channels)[None]), common_frame(framing))[0]
        method = make(common_frame(framing), framing.channels, settings, psf)
        return Framed(method, framing, gain=0.5 / float(survey.sample.captures.mean()))

    return build


def _recipe(name: str, needs: Any, **training: Any) -> Recipe:
    network: Network = NETWORKS[name]

    def make(size: Size, channels: int, settings: Any, psf: Tensor | None) -> nn.Module:
        method = network.build(size, channels, settings)
        if psf is not None:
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
        return look_up(RECIPES, method, "to train")
    module, _, function = method.partition(":")
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        make = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"{method} cannot be imported: {error}. Give it as module:function.") from error
    finally:
        sys.path.remove(here)
    return Recipe(_framed(lambda size, channels, _, psf: make(psf)), _NoSettings(), "measured psf", _ADAM)
