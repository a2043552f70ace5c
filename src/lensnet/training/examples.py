"""Endless batches of real pairs. Each is fixed by the seed and its place, so runs can be split and resumed."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.calibration.stack import read_pair
from lensnet.calibration.survey import Survey
from lensnet.data.pairs import Pair
from lensnet.devices import seeded
from lensnet.io.prefetch import prefetch
from lensnet.simulation.scenes import random_index, uniform

Example = tuple[Tensor, Tensor]  # a network's inputs and targets

_CACHE_BYTES = 600e6


@dataclass(frozen=True)
class Share:
    """This process's part of each update."""

    seed: int
    slots: range  # its examples, among the update's
    total: int
    batch_size: int

    def seed_of(self, step: int, slot: int) -> int:
        return int(np.random.SeedSequence([self.seed % 2**63, step, slot]).generate_state(1)[0])

    def batches(self, examples: list[Example]) -> list[Example]:
        inputs, targets = (torch.cat(part).split(self.batch_size) for part in zip(*examples, strict=True))
        return list(zip(inputs, targets, strict=True))


def real_updates(survey: Survey, network: Any, share: Share, first: int) -> Iterator[list[Example]]:
    """The examples of each update from the `first` on, in passes that each take every pair once.

    The network comes in three parts: `restore(prepare(captures))` should equal `target(scenes)`.
    """
    pairs, device = survey.training, next(network.buffers()).device
    substitutes = [pair for pair in pairs.items if pair in survey.checked]
    cache: dict[Pair, Example] = {}

    def order() -> Iterator[tuple[int, Pair]]:
        last, shuffled = -1, []
        for place in (step * share.total + slot for step in itertools.count(first) for slot in share.slots):
            if (epoch := place // len(pairs)) != last:
                last, shuffled = epoch, pairs.shuffled(np.random.default_rng([share.seed % 2**63, epoch]))
            yield place, shuffled[place % len(pairs)]

    def read(job: tuple[int, Pair]) -> tuple[int, Pair, Example | str | None]:
        return *job, None if job[1] in cache else read_pair(job[1])

    def example(place: int, pair: Pair, images: Example | str | None) -> Example:
        if pair in cache:
            return cache[pair]
        images = images or read_pair(pair)
        if not survey.admits(pair, images) or isinstance(images, str):
            return example(place, substitutes[place % len(substitutes)], None)
        made = network.prepare(images[0].to(device)).contiguous(), network.target(images[1].to(device)).contiguous()
        # A part of a large set would seldom come again, and is not worth its memory.
        if len(pairs) * (made[0].nbytes + made[1].nbytes) < _CACHE_BYTES:
            cache[pair] = made
        return made

    examples = itertools.starmap(example, (map if survey.simulated else prefetch)(read, order()))
    while True:
        yield list(itertools.islice(examples, len(share.slots)))


def augmented(updates: Iterator[list[Example]], share: Share, first: int) -> Iterator[list[Example]]:
    """The paper's flips and rotations. No real camera obeys them, as its PSF would have to turn too."""
    for step, examples in enumerate(updates, first):
        varied = []
        for slot, example in zip(share.slots, examples, strict=True):
            with seeded(share.seed_of(step, slot)):
                capture, scene = _flip_and_turn(torch.cat(example)).split(1)
            varied.append((capture, scene))
        yield varied


def _flip_and_turn(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    transpose, flip, quarter_turns, rotate = (uniform(0, 1) < 0.3 for _ in range(4))
    images = images.mT if transpose and height == width else images
    images = images.flip([(2,), (3,), (2, 3)][random_index(3)]) if flip else images
    images = images.rot90(random_index(4) * (1 if height == width else 2), (2, 3)) if quarter_turns else images
    if not rotate:
        return images
    angle = uniform(-np.pi / 2, np.pi / 2)
    cos, sin = np.cos(angle), np.sin(angle)
    matrix = images.new_tensor([[cos, -sin * height / width, 0], [sin * width / height, cos, 0]])
    grid = F.affine_grid(matrix.expand(len(images), -1, -1), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
