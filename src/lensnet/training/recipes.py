"""For each network that can be trained: its defaults, how it starts, and what it learns from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lensnet.calibration.survey import Survey
from lensnet.errors import ImageError, SettingsError
from lensnet.networks.lensnet import LensNet, LensNetSettings
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.optics.fourier import size_of
from lensnet.optics.framed import Framed, common_frame
from lensnet.psf_model import framed_psf
from lensnet.settings import build_settings, keys_of
from lensnet.solvers.calibrated import CalibratedInverse
from lensnet.training.examples import Example, Photos, batched, mixed_batches, real_examples
from lensnet.training.settings import TrainingSettings

Start = CalibratedInverse | Tensor | None  # a camera, a measured PSF, or nothing


@dataclass(frozen=True)
class Recipe:
    settings: type
    begin: Callable[[Survey, Start, Any, list[Path], int], tuple[nn.Module, Iterator[Example]]]
    simulates: bool = False  # and so needs a calibrated camera
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def configure(self, config: Mapping[str, Any], source: str) -> tuple[TrainingSettings, Any]:
        """Part one flat table into the settings of training and those of the network."""
        ours = keys_of(self.settings)
        if unknown := config.keys() - (known := ours | keys_of(TrainingSettings)):
            raise SettingsError(
                f"{source} has the unknown key {min(unknown)!r}. The keys are: {', '.join(sorted(known))}."
            )
        rest = {key: value for key, value in config.items() if key not in ours}
        training = build_settings(TrainingSettings, {**self.defaults, **rest}, source)
        if self.simulates and training.start == "random":
            raise SettingsError(f'{source}: this method is built on a calibrated camera. Remove start = "random".')
        return training, build_settings(self.settings, {key: config[key] for key in config.keys() & ours}, source)


def _begin_lite(
    survey: Survey, start: Any, settings: LiteSettings, photos: list[Path], batch_size: int
) -> tuple[nn.Module, Iterator[Example]]:
    network = LensNetLite(start, settings)
    library = Photos(photos, network.camera.field) if photos else None
    return network, mixed_batches(real_examples(survey, network), network, library, len(survey.training), batch_size)


def _begin_lensnet(
    survey: Survey, start: Start, settings: LensNetSettings, photos: list[Path], batch_size: int
) -> tuple[nn.Module, Iterator[Example]]:
    sample = survey.sample
    framing = start.camera.framing if isinstance(start, CalibratedInverse) else sample.framing
    lensnet = LensNet(common_frame(framing), framing.channels, settings)
    network = Framed(lensnet, framing, gain=0.5 / float(sample.captures.mean()))
    if isinstance(start, CalibratedInverse):
        lensnet.start_from(framed_psf(start))
    elif start is not None:
        if size_of(start) != framing.capture_size:
            raise ImageError(
                "The PSF is {}x{}, but the captures are {}x{}. Give one of their size.".format(
                    *size_of(start), *framing.capture_size
                )
            )
        lensnet.start_from(network.prepare(start[None])[0])
    return network, batched(real_examples(survey, network), batch_size)


RECIPES = {
    "lensnet-lite": Recipe(
        LiteSettings,
        _begin_lite,
        simulates=True,
        defaults={"error": "log-mse", "ssim_weight": 0.03, "learning_rate": 4e-3},
    ),
    "lensnet": Recipe(LensNetSettings, _begin_lensnet),
}
