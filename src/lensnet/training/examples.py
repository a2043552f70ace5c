"""Endless training examples: real pairs, and pairs simulated through the calibrated camera."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from lensnet.calibration.stack import require_size
from lensnet.calibration.survey import Survey
from lensnet.data.pairs import Pair
from lensnet.io.images import read_image
from lensnet.networks.lite import LensNetLite
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import match_channels, resize, to_tensor
from lensnet.simulation.captures import simulate_measurements
from lensnet.simulation.scenes import log_uniform, match_tones, procedural_scene, random_index, random_view, uniform

Example = tuple[Tensor, Tensor]  # a network's input and target, each a batch of one

_CACHE_BYTES = 600e6
_KEPT_PICTURES = 256


class Trainable(Protocol):
    """A reconstructor in three parts: `restore(prepare(captures))` should equal `target(scenes)`."""

    def parameters(self) -> Iterator[Tensor]: ...
    def prepare(self, captures: Tensor) -> Tensor: ...
    def target(self, scenes: Tensor) -> Tensor: ...
    def restore(self, inputs: Tensor) -> Tensor: ...


def real_examples(survey: Survey, network: Trainable) -> Iterator[Example]:
    """The training pairs, shuffled anew for each pass, and kept in memory as far as they fit."""
    cache: dict[Pair, Example] = {}
    cached_bytes = 0
    pairs = survey.training.items
    while True:
        for index in torch.randperm(len(pairs)).tolist():
            pair = pairs[index]
            if pair in cache:
                yield cache[pair]
            elif pair.name not in survey.left_out:
                capture, scene = (to_tensor(image)[None] for image in pair.read())
                require_size(pair, capture, survey.sample.framing.capture_size)
                if survey.admits(pair, capture, scene):
                    device = next(network.parameters()).device
                    example = (
                        network.prepare(capture.to(device)).contiguous(),
                        network.target(scene.to(device)).contiguous(),
                    )
                    if cached_bytes < _CACHE_BYTES:
                        cache[pair] = example
                        cached_bytes += sum(tensor.nbytes for tensor in example)
                    yield example


class Photos:
    """A folder's photographs, read when first drawn."""

    def __init__(self, paths: list[Path], size: Size) -> None:
        self.paths, self.size = paths, size
        self._read = lru_cache(maxsize=_KEPT_PICTURES)(self._read_small)

    def draw(self) -> Tensor:
        return self._read(self.paths[random_index(len(self.paths))])

    def _read_small(self, path: Path) -> Tensor:
        photo = to_tensor(read_image(path))[None]
        height, width = size_of(photo)
        factor = min(1.3 * max(self.size[0] / height, self.size[1] / width), 1)
        return resize(photo, (round(height * factor), round(width * factor)))[0].clamp(0, 1).half()


def mixed_batches(
    real: Iterator[Example], network: LensNetLite, photos: Photos | None, pairs: int, size: int
) -> Iterator[Example]:
    """Real batches among simulated ones, whose scenes are cut from the real ones, drawn, or taken from `photos`.

    Real pairs teach more until they are learned by heart, so their share falls with each pass over the `pairs` of them.
    Simulation follows the camera as it is learned. Only real batches may move it: led by its own simulations it drifts.
    """
    camera = network.camera
    pictures = [target[0].cpu() for _, target in islice(real, 4)]
    real_batches, passes = batched(real, size), 0.0
    while True:
        is_real = uniform(0, 1) < max(0.85 / (1 + passes / 40), 0.15)
        network.camera_changes.requires_grad_(is_real)
        if is_real:
            measurements, targets = next(real_batches)
            passes += size / pairs
            pictures.insert(random_index(len(pictures)), targets[0].cpu())
            del pictures[_KEPT_PICTURES:]
            yield measurements, targets
        else:
            scenes = [_new_scene(pictures[random_index(len(pictures))], camera.field, photos) for _ in range(size)]
            shown = camera.lit * torch.stack(scenes).to(camera.lit.device)
            yield simulate_measurements(camera, network.operator(), shown), camera.visible(shown)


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


def batched(examples: Iterator[Example], size: int) -> Iterator[Example]:
    while True:
        inputs, targets = zip(*islice(examples, size), strict=True)
        yield torch.cat(inputs), torch.cat(targets)
