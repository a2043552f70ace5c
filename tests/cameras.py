"""Simulated cameras, and ways to spoil their pairs."""

import numpy as np

from lensnet.data.layouts import open_pairs
from lensnet.devices import seeded
from lensnet.optics.camera import Camera
from lensnet.optics.resampling import centre
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.scenes import procedural_scene

SIZE = (41, 55)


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


def read_all(folder, limit=None):
    captures, scenes = zip(*open_pairs(folder, limit).read(), strict=True)
    return list(captures), list(scenes)


def write_all(folder, captures, scenes):
    for part, images in (("lensless", captures), ("lensed", scenes)):
        (folder / part).mkdir(parents=True)
        for index, image in enumerate(images):
            np.save(folder / part / f"im{index}.npy", image)
    return folder
