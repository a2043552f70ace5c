"""LensNet's ablations on a small simulated MWDNs camera: its PSF, and pictures in the middle of a black frame.

python scripts/ablations.py PSF PHOTOS OUTPUT [STEPS]
"""

import sys
from pathlib import Path

import lensnet
from lensnet.devices import seeded
from lensnet.io.writing import write_image
from lensnet.optics.camera import Camera
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import centre, match_channels, shrink, to_array, to_tensor
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.photos import Photos, list_photos
from lensnet.simulation.scenes import random_view

FRAME, PICTURE = (48, 48), (20, 20)


def main(point_source: str, photos: str, output: str, steps: str = "1500") -> None:
    psf, folder = clean_psf(shrink(to_tensor(lensnet.Reader()(point_source))[None], FRAME)[0]), Path(output)
    paths = list_photos(photos)
    with seeded(0):
        for split, own, count in (("train", paths[:-50], 2000), ("test", paths[-50:], 100)):
            library = Photos(own, FRAME)
            views = (match_channels(random_view(library.draw(), PICTURE), 3) for _ in range(count))
            scenes = ((str(number), centre(view, FRAME)) for number, view in enumerate(views))
            write_pairs(folder / "pairs" / split, scenes, Simulator(Camera.from_psf(psf, 3), Sensor()))
    write_image(folder / "pairs/psf.npy", to_array(psf))
    options = {"steps": int(steps), "config": {"width": 8, "batch_size": 4}, "precision": "float32"}
    lensnet.benchmark(folder / "pairs", folder, methods="wiener,table2", **options)
    print((folder / "table.md").read_text(encoding="utf-8"))


if __name__ == "__main__":
    main(*sys.argv[1:])
