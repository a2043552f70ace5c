"""Real pairs among pairs simulated through the camera that `lensnet-lite` is learning."""

import itertools
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from lensnet.calibration.survey import Survey
from lensnet.devices import seeded
from lensnet.networks.lite import LensNetLite
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import match_channels
from lensnet.simulation.captures import simulate_measurements
from lensnet.simulation.photos import Photos
from lensnet.simulation.scenes import log_uniform, match_tones, procedural_scene, random_index, random_view, uniform
from lensnet.training.examples import Example, Share, real_updates


def mixed_updates(
    survey: Survey, network: LensNetLite, share: Share, first: int, photos: Photos | None
) -> Iterator[list[Example]]:
    """Only real pairs may move the camera: led by its own simulations it drifts."""
    camera, scenes = network.camera, survey.sample.scenes[survey.sample.fitted]
    turns = _real_turns(share.total / len(survey.training))
    real = real_updates(survey, network, share, sum(itertools.islice(turns, first)))

    @cache
    def known(index: int) -> Tensor:
        return network.target(scenes[index : index + 1].to(camera.lit.device))[0].cpu()

    for step, is_real in enumerate(turns, first):
        network.camera_changes.requires_grad_(is_real)
        if is_real:
            yield next(real)
            continue
        operator, examples = network.operator(), []
        for slot in share.slots:
            with seeded(share.seed_of(step, slot)):
                scene = _new_scene(known(random_index(len(scenes))), camera.field, photos)
                shown = camera.lit * scene[None].to(camera.lit.device)
                examples.append((simulate_measurements(camera, operator, shown), camera.visible(shown)))
        yield examples


def _real_turns(passes_per_update: float) -> Iterator[bool]:
    """Real pairs teach more until they are learned by heart, so their share falls with each pass over them."""
    due = 0.99
    while True:
        last, due = due, due + max(0.85 / (1 + due * passes_per_update / 40), 0.15)
        yield int(due) > int(last)


def _new_scene(known: Tensor, size: Size, photos: Photos | None) -> Tensor:
    """A scene in the tones of a known one."""
    rows, columns = (n // 16 + 1 for n in size_of(known))
    known = known[:, rows:-rows, columns:-columns]  # a screen's edge is no part of what it shows
    if photos and uniform(0, 1) < 0.6:
        scene = match_tones(match_channels(random_view(photos.draw(), size), len(known)), known)
    elif uniform(0, 1) < 0.25:
        scene = match_tones(procedural_scene(size, len(known)), known)
    else:
        scene = random_view(known, size)
    gains = log_uniform(0.8, 1.25) * (1 + 0.05 * torch.randn(len(scene), 1, 1))
    return (scene ** log_uniform(0.8, 1.25) * gains).clamp(0, 1)
