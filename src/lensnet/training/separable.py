"""How TikNet and FlatNet start on a separable camera, which is known and need not be searched for."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lensnet.calibration.sample import Sample
from lensnet.calibration.stack import read_stack
from lensnet.calibration.survey import FEWEST_PAIRS, Survey
from lensnet.data.pairs import Pair, Pairs
from lensnet.errors import PairsError, SettingsError
from lensnet.models.model import Model
from lensnet.networks.flatnet import SeparableFramed
from lensnet.optics.camera import mean_level
from lensnet.optics.fourier import dot
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import MOST_PIXELS, match_channels, to_tensor
from lensnet.optics.separable import SeparableCamera
from lensnet.solvers.separable import SeparableDeconvolver

_SAMPLE_PAIRS, _SOLVED_PAIRS = 64, 6
_LIKE = 0.5  # the least correlation of Tikhonov pictures with their scenes


def separable_start(given: Model | None, method: str) -> SeparableDeconvolver | None:
    if given is None or not isinstance(given.module, SeparableDeconvolver):
        return None
    if method not in ("tiknet", "flatnet"):
        raise SettingsError(f"{method} cannot start from a separable mask. Give --method tiknet or flatnet.")
    return given.module


def survey_separable(pairs: Pairs, start: SeparableDeconvolver) -> Survey:
    stack = read_stack(pairs.spread(_SAMPLE_PAIRS), MOST_PIXELS)
    if (count := len(stack.pairs)) < FEWEST_PAIRS:
        raise PairsError(f"{pairs.source} gives {count} usable pairs. Collect at least {FEWEST_PAIRS} good ones.")
    region, field = (0, 0, *stack.scene_size), start.camera.field
    framing = Framing(stack.capture_size, stack.scene_size, 3, field, region, stack.binning)
    framing = replace(framing, scenes_vary_in_size=stack.scenes_vary_in_size)
    held_out = min(max(2, len(pairs) // 12), 16, count // 3)
    sample = Sample(framing, match_channels(stack.captures, 3), framing.to_grid(stack.scenes), held_out)
    validation = pairs.having(stack.pairs.items[-held_out:])
    excluded = {pair.name for pair in validation.items} | stack.faults.keys()
    training = pairs.having(pair for pair in pairs.items if pair.name not in excluded)
    return Survey(sample, training, validation, None, frozenset(stack.pairs.items), [], stack.faults, stack.digests)


@torch.no_grad()
def behind_mask(network: Any, survey: Survey, start: SeparableDeconvolver) -> SeparableFramed:
    """Captures are divided so that the network's first picture has the level of the scenes."""
    known, framing, inverse = start.camera, survey.sample.framing, start.tikhonov()

    def read(pair: Pair) -> tuple[Tensor, Tensor]:
        capture, scene = (to_tensor(image)[None] for image in pair.read())
        known.check(capture, str(pair.capture))
        return known.binned(capture) - known.black, framing.to_grid(scene)

    some = survey.validation.spread(_SOLVED_PAIRS)
    measurements, scenes = map(torch.cat, zip(*map(read, some.items), strict=True))
    light = inverse(measurements)
    ours, true = (images - images.mean((1, 2, 3), keepdim=True) for images in (light, scenes))
    if not survey.simulated and not (dot(ours, true) / (dot(ours, ours) * dot(true, true)).sqrt()).max() > _LIKE:
        raise PairsError(
            f"{survey.training.source}: the calibration does not turn these captures into their scenes. Check that it "
            "is this camera's, and that the scenes lie as its pictures do."
        )
    exposure = mean_level(light).mean() / scenes.mean()
    level = float(mean_level(measurements).mean() / exposure) * survey.simulated
    camera = SeparableCamera(framing, replace(known.layout, level=level), **known.state_dict() | {"exposure": exposure})
    framed = SeparableFramed(network, camera)
    network.inverse.start_from_mask(camera.mask(), float(inverse.ridge(measurements).median()))
    return framed
