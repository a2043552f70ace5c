"""Simulated pairs: among the real ones, through the camera that a network stands on; or in their place."""

import itertools
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.calibration.survey import Survey
from lensnet.data.pairs import Pair, Pairs, Stored
from lensnet.devices import seeded
from lensnet.io.pixels import Image
from lensnet.networks.lite import STRIDE, LensNetLite, Pose
from lensnet.networks.on_camera import CameraNetwork
from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import match_channels, spread, to_array
from lensnet.optics.tone import KNOTS
from lensnet.simulation.captures import Simulator
from lensnet.simulation.imperfect import perturbed, varied_scene
from lensnet.simulation.photos import Photos, on_screen
from lensnet.simulation.scenes import (
    clouds,
    log_uniform,
    match_tones,
    procedural_scene,
    random_index,
    random_view,
    uniform,
)
from lensnet.training.examples import Example, Share, real_updates

type Turn = Literal["real", "patched", "simulated"]

_CLIPPED = 0.93


def simulated_pairs(camera: Camera, count: int, seed: int, photos: Photos | None) -> Pairs:
    """Each is made when it is read, which draws on PyTorch's generator: read them on one thread."""

    @lru_cache(maxsize=1)
    def make(number: int) -> tuple[Image, Image]:
        with seeded(hash((seed, number))):
            scene = on_screen(varied_scene(camera.framing.region[2:], photos), camera.framing)
            simulator = perturbed(camera) if camera.layout.nominal else Simulator(camera)
            return to_array(simulator(scene[None])[0]), to_array(scene)

    def stored(number: int, side: int) -> Stored:
        return Stored(f"simulated {number}", lambda: make(number)[side])

    return Pairs("the simulation", tuple(Pair(str(n), stored(n, 0), stored(n, 1)) for n in range(count)))


def mixed_updates(
    survey: Survey, network: CameraNetwork, share: Share, first: int, photos: Photos | None, patched_share: float
) -> Iterator[list[Example]]:
    """Only real pairs may move the camera: led by its own simulations it drifts."""
    camera, support, sample = network.camera, network.inverse.prior.support, survey.sample
    scenes = sample.screen.natural(sample.scenes[sample.fitted])
    turns: Iterator[Turn] = itertools.repeat("simulated")
    if sample.held_out:  # at an unknown exposure, a patch's light would be out of scale
        turns = _turns(share.total / len(survey.training), 0 if network.exposes else patched_share)
    real = real_updates(survey, network, share, sum(turn != "simulated" for turn in itertools.islice(turns, first)))

    @cache
    def known(index: int) -> Tensor:
        return network.target(scenes[index : index + 1].to(support.device))[0].cpu()

    for step, turn in enumerate(turns, first):
        network.learn_camera(turn == "real")
        if turn == "real":
            yield next(real)
            continue
        simulator, examples = Simulator(network.learned_camera()), []
        pairs = iter(next(real) if turn == "patched" else ())
        for slot in share.slots:
            with seeded(share.seed_of(step, slot)):
                scene = _new_scene(known(random_index(len(scenes))), camera.field, photos)
                shown = support * scene[None].to(support.device)
                if turn == "patched":
                    examples.append(patched(simulator, next(pairs), shown))
                    continue
                measurement = simulator.measure(_light_of(camera, shown))
                if network.exposes:
                    measurement = measurement * camera.layout.level / mean_level(camera.with_ambient(measurement))
                examples.append((measurement, camera.visible(shown)))
        yield examples


@torch.no_grad()
def patched(simulator: Simulator, pair: Example, other: Tensor) -> Example:
    """A real pair with much of its scene swapped for an `other`. It keeps the real camera's noise and errors.

    Where a scene is clipped, or ends, its light is not known, and so cannot be taken out.
    """
    camera, (measurement, target), picture = simulator.camera, pair, torch.ones_like(other)
    camera.visible(picture).copy_(target)
    unknown = F.max_pool2d((picture.amax(1, keepdim=True) > _CLIPPED).float(), 5, stride=1, padding=2)
    patches = torch.sigmoid(12 * (clouds(1, camera.field, 3) - uniform(-0.8, 0.3))).to(other)
    mixed = picture.lerp(other, patches * (1 - unknown))
    return measurement + simulator.operator(camera.to_light(mixed) - camera.to_light(picture)), camera.visible(mixed)


def posed(updates: Iterator[list[Example]], network: LensNetLite, share: Share, first: int) -> Iterator[list[Example]]:
    """Each update under another pose, so that few scenes are slower to be learned by heart."""
    for step, examples in enumerate(updates, first):
        with seeded(share.seed_of(step, share.total)):
            flips = tuple(axis for axis in (2, 3) if random_index(2))
            network.pose = Pose(flips, (random_index(STRIDE), random_index(STRIDE)))
        yield examples


def _light_of(camera: Camera, pictures: Tensor) -> Tensor:
    """Light departs a little from the stored pictures, and by an unknown amount where they are clipped."""

    def smooth_noise(channels: int) -> Tensor:
        return spread(torch.randn(len(pictures), channels, 4, 6).to(pictures.device), camera.field)

    light = camera.to_light(pictures)
    excess = ((light - camera.tone[:, -2, None, None]).relu() - (pictures - KNOTS[-2]).relu()).relu()
    return light * (1 + 0.01 * smooth_noise(pictures.shape[1])) + 0.6 * excess * smooth_noise(1).clamp(min=-1.6)


def _turns(passes_per_update: float, patched_share: float) -> Iterator[Turn]:
    """Real pairs teach more until they are learned by heart, so their share falls with each pass over them."""
    due, patches_due = 0.99, 0.5
    while True:
        last, due = due, due + max(0.85 / (1 + due * passes_per_update / 40), 0.15)
        if int(due) > int(last):
            yield "real"
        else:
            last, patches_due = patches_due, patches_due + patched_share
            yield "patched" if int(patches_due) > int(last) else "simulated"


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
