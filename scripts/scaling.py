"""How the default model gains with pairs and with time, and the memory that it takes, on a small simulated camera.

python scripts/scaling.py PSF PHOTOS FOLDER
"""

import multiprocessing
import resource
import sys
from pathlib import Path

import lensnet
from lensnet.devices import seeded
from lensnet.optics.camera import Camera
from lensnet.optics.framing import crop
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import shrink, to_tensor
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.photos import list_photos, read_photo
from lensnet.simulation.scenes import log_uniform, random_index, random_view

FRAME, TEST_PHOTOS = (40, 64), 50
RUNS = [(150, 800), (150, 4000), (25_000, 800), (25_000, 4000)]  # pairs and steps


def simulate(point_source: str, photos: str, folder: Path) -> None:
    psf = clean_psf(shrink(to_tensor(lensnet.Reader()(point_source))[None], FRAME)[0])
    library = [read_photo(path).half() for path in list_photos(photos)]

    def scene(own: list) -> object:
        photo = own[random_index(len(own))]
        side = round(min(photo.shape[1:]) * log_uniform(0.2, 1))
        corner = (random_index(length - side + 1) for length in photo.shape[1:])
        return random_view(crop(photo, (*corner, side, side)), FRAME)

    with seeded(0):
        for split, own, count in (("train", library[TEST_PHOTOS:], 25_000), ("test", library[:TEST_PHOTOS], 200)):
            scenes = ((str(number), scene(own)) for number in range(count))
            write_pairs(folder / split, scenes, Simulator(Camera.from_psf(psf, 3), Sensor()))


def train(folder: Path, pairs: int, steps: int) -> str:
    model = lensnet.train(folder / "train", limit=pairs, steps=steps)
    scores, peak = lensnet.evaluate(folder / "test", model=model).frame, resource.getrusage(0).ru_maxrss / 1e6
    return f"| {pairs:,} | {steps:,} | {scores.psnr:.2f} / {scores.ssim:.3f} | {peak:.2f} GB |"


def main(point_source: str, photos: str, output: str) -> None:
    # Each in a process of its own, whose peak memory is then the run's.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        if not (Path(output) / "test").exists():
            pool.apply(simulate, (point_source, photos, Path(output)))
        for run in RUNS:
            print(pool.apply(train, (Path(output), *run)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
