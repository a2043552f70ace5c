"""Simulated pairs: among the real ones, through the camera that a network stands on; or in their place."""

import itertools
from collections.abc import Iterator
from functools import cache, lru_cache

import torch
from torch import Tensor

from lensnet.calibration.survey import Survey
from lensnet.data.pairs import Pair, Pairs, Stored
from lensnet.devices import seeded
from lensnet.io.pixels import Image
from lensnet.networks.on_camera import CameraNetwork
from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import match_channels, spread, to_array
from lensnet.optics.tone import KNOTS
from lensnet.simulation.captures import Simulator
from lensnet.simulation.imperfect import perturbed, varied_scene
from lensnet.simulation.photos import Photos, on_screen
from lensnet.simulation.scenes import log_uniform, match_tones, procedural_scene, random_index, random_view, uniform
from lensnet.training.examples import Example, Share, real_updates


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
    survey: Survey, network: CameraNetwork, share: Share, first: int, photos: Photos | None
) -> Iterator[list[Example]]:
    """Only real pairs may move the camera: led by its own simulations it drifts."""
    camera, support, sample = network.camera, network.inverse.prior.support, survey.sample
    scenes = sample.screen.natural(sample.scenes[sample.fitted])
    turns = _real_turns(share.total / len(survey.training)) if sample.held_out else itertools.repeat(False)
    real = real_updates(survey, network, share, sum(itertools.islice(turns, first)))

    @cache
    def known(index: int) -> Tensor:
        return network.target(scenes[index : index + 1].to(support.device))[0].cpu()

    for step, is_real in enumerate(turns, first):
        network.learn_camera(is_real)
        if is_real:
            yield next(real)
            continue
        simulator, examples = Simulator(network.learned_camera()), []
        for slot in share.slots:
            with seeded(share.seed_of(step, slot)):
                scene = _new_scene(known(random_index(len(scenes))), camera.field, photos)
                shown = support * scene[None].to(support.device)
                measurement = simulator.measure(_light_of(camera, shown))
                if network.exposes:
                    measurement = measurement * camera.layout.level / mean_level(camera.with_ambient(measurement))
                examples.append((measurement, camera.visible(shown)))
        yield examples


def _light_of(camera: Camera, pictures: Tensor) -> Tensor:
    """Light departs a little from the stored pictures, and by an unknown amount where they are clipped."""

    def smooth_noise(channels: int) -> Tensor:
        return spread(torch.randn(len(pictures), channels, 4, 6).to(pictures.device), camera.field)

    light = camera.to_light(pictures)
    excess = ((light - camera.tone[:, -2, None, None]).relu() - (pictures - KNOTS[-2]).relu()).relu()
    return light * (1 + 0.01 * smooth_noise(pictures.shape[1])) + 0.6 * excess * smooth_noise(1).clamp(min=-1.6)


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
