"""Trains a small LensNet from a random PSF and from the calibrated one, and scores it beside the Wiener filter.

python scripts/lensnet_starts.py [--steps 1000]
"""

import argparse
import tempfile
from pathlib import Path

import lensnet
from lensnet.devices import seeded
from lensnet.io.writing import write_image
from lensnet.optics.camera import Camera
from lensnet.optics.resampling import to_array
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.scenes import procedural_scene

SIZE = (32, 32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as temporary, seeded(0):
        folder, psf = Path(temporary), diffuser_psf(SIZE)
        for split, count in (("train", 1000), ("test", 50)):
            write_pairs(
                folder / split,
                ((str(n), procedural_scene(SIZE)) for n in range(count)),
                Simulator(Camera.from_psf(psf, 3), Sensor()),
            )
        write_image(folder / "psf.npy", to_array(psf))
        print("Wiener, true PSF:", lensnet.evaluate(folder / "test", psf=folder / "psf.npy", method="wiener").frame)
        for start in ("random", "calibrated"):
            config = {"width": 8, "depth": 2, "batch_size": 4, "start": start}
            model = lensnet.train(folder / "train", method="lensnet", steps=steps, config=config)
            print(f"LensNet, {start} start:", lensnet.evaluate(folder / "test", model=model).frame, flush=True)


if __name__ == "__main__":
    main()
