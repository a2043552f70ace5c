"""Simulated cameras, and ways to spoil their pairs."""

import numpy as np

from lensnet.data.layouts import open_pairs
from lensnet.devices import seeded
from lensnet.optics.camera import Camera
from lensnet.optics.depth import rescale
from lensnet.optics.resampling import centre, to_array
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.scenes import procedural_scene

SIZE = (41, 55)
DISTANCES = {"mask-distance": 2, "psf-distance": 6, "near": 3, "far": 30, "planes": 4}


def simulate(folder, size, pairs, channels=3, noise=0.002, seed=0, picture=None):
    with seeded(seed):
        psf = diffuser_psf(size)
        for split, count in (("train", pairs), ("test", 6)):
            write_pairs(
                folder / split,
                ((f"im{n}", centre(procedural_scene(picture or size, channels), size)) for n in range(count)),
                Simulator(Camera.from_psf(psf, channels), Sensor(noise)),
                folder / "psf.png",
            )
    return folder


def depth_psfs(size, planes):
    """D x H x W x 1: one diffuser's pattern, shrinking with distance."""
    with seeded(0):
        psf = diffuser_psf(size).mean(0, keepdim=True)
    return np.stack([to_array(rescale(psf, scale)) for scale in np.linspace(1.1, 0.7, planes)])


def read_all(folder, limit=None):
    captures, scenes = zip(*open_pairs(folder, limit).read(), strict=True)
    return list(captures), list(scenes)


def write_all(folder, captures, scenes):
    for part, images in (("lensless", captures), ("lensed", scenes)):
        (folder / part).mkdir(parents=True)
        for index, image in enumerate(images):
            np.save(folder / part / f"im{index}.npy", image)
    return folder
