"""Scenes to simulate with: drawn from nothing, or cut from pictures. All draw on PyTorch's random generator."""

import math

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.fourier import Size, circular_filter, fourier_frequencies, size_of
from lensnet.optics.resampling import resize, to_bands, to_tensor


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def log_uniform(low: float, high: float) -> float:
    return math.exp(uniform(math.log(low), math.log(high)))


def random_index(count: int) -> int:
    return int(torch.randint(count, ()))


def clouds(channels: int, size: Size, slope: float) -> Tensor:
    """Noise of unit variance whose amplitude falls as frequency to the power `slope`."""
    noise = circular_filter(torch.randn(channels, *size), (fourier_frequencies(size) + 1 / max(size)) ** -slope)
    return (noise - noise.mean()) / noise.std()


def procedural_scene(size: Size, channels: int = 3) -> Tensor:
    """Dead leaves: shaded, textured shapes of all sizes that hide each other, as things in photographs do."""
    random = np.random.default_rng(random_index(2**62))
    height, width = 2 * size[0], 2 * size[1]  # drawn large, for smooth edges
    palette = (random.random((6, 1)) + random.normal(0, random.uniform(0.03, 0.25), (6, 3))).clip(0.02, 1)
    canvas = np.empty((height, width, 4), np.float32)  # colour, and how textured it is
    canvas[:] = (*palette[0], random.uniform(0, 0.2))
    count = int(log_uniform(8, 300))
    radii = np.sort(max(height, width) * (0.008 + 0.4 * random.random(count) ** 5))[::-1]
    clusters = random.random((4, 2)) * (width, height)
    for radius in radii:
        corners = random.choice([3, 4, 4, 9, 24])
        angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
        outline = np.stack([np.cos(angles), np.sin(angles) * random.uniform(0.2, 1) ** 2], 1)
        outline *= random.uniform(0.5, 1.3, (corners, 1)) if corners == 9 else 1
        angle = random.uniform(0, np.pi) if random.random() < 0.6 else random.integers(2) * np.pi / 2
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        position = clusters[random.integers(4)] + random.normal(0, 0.2, 2) * (width, height)
        colour = palette[random.integers(6)] * random.uniform(0.4, 1.3)
        points = (radius * outline @ rotation + position).astype(np.int32)
        cv2.fillPoly(canvas, [points], (*colour, 0.4 * random.random() ** 2))
    softened = cv2.GaussianBlur(canvas, (0, 0), log_uniform(0.5, 2.5))
    layers = F.avg_pool2d(to_tensor(softened), 2)
    shading = 0.25 * clouds(1, size, 2.2) + 0.06 * clouds(3, size, 2) + layers[3:] * clouds(1, size, uniform(0.6, 1.3))
    return to_bands(layers[:3] * shading.exp(), channels).clamp(0, 1)


def random_view(picture: Tensor, size: Size) -> Tensor:
    """A random part of a C x H x W picture at `size`, perhaps mirrored, on its side or in other colours."""
    if uniform(0, 1) < 0.2:
        picture = picture.mT
    height, width = size_of(picture)
    zoom = min(height / size[0], width / size[1]) * uniform(0.65, 1)
    rows, columns = (
        max(min(round(zoom * n * uniform(0.85, 1.2)), whole), 1) for n, whole in zip(size, (height, width), strict=True)
    )
    top, left = random_index(height - rows + 1), random_index(width - columns + 1)
    view = resize(picture[None, :, top : top + rows, left : left + columns].float(), size)[0]
    view = view.flip([axis for axis, chance in ((-1, 0.5), (-2, 0.25)) if uniform(0, 1) < chance])
    return (view[torch.randperm(len(view))] if uniform(0, 1) < 0.25 else view).clamp(0, 1)


def match_tones(scene: Tensor, example: Tensor) -> Tensor:
    """Give `scene` the histogram of `example`: a screen and a camera change the tones of whatever they show."""
    levels = np.linspace(0, 1, 17)
    source, target = (np.quantile(image[:, ::3, ::3].numpy(), levels) for image in (scene, example))
    return torch.from_numpy(np.interp(scene.numpy(), source + 0.02 * (levels - 0.5), target)).float()
