"""Scores `auto` on a subject of 190x190 pixels before a simulated sensor of 900x900, after a fitted gain.

    python scripts/small_subjects.py DATA

DATA holds photos/, cameras/mwdns/psf.png and cameras/tape/psf_sample.tif. Nothing was tuned on these masks.
"""

import argparse
import time
import warnings
from pathlib import Path

import torch

import lensnet
from lensnet.devices import seeded
from lensnet.io.reading import list_images, read_image
from lensnet.optics.point_source import clean_psf, psf_convolution
from lensnet.optics.resampling import centre, resize, shrink, to_array, to_tensor
from lensnet.simulation.captures import Sensor
from lensnet.simulation.masks import MASKS

SENSOR, SUBJECT, SCENES = (900, 900), (190, 190), 3
REGION = (355, 355, *SUBJECT)
CAMERAS = ("random", "fresnel", "cameras/mwdns/psf.png", "cameras/tape/psf_sample.tif")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    warnings.simplefilter("ignore", lensnet.LensnetWarning)
    photos = iter(list_images(data / "photos")[::-1])
    print("| Mask | `--iterations 15` | Default | Least gain | CPU seconds |\n|---|--:|--:|--:|--:|")
    for name in CAMERAS:
        with seeded(0):
            psf = MASKS[name](SENSOR) if name in MASKS else shrink(to_tensor(read_image(data / name))[None], SENSOR)[0]
            scenes = torch.cat([resize(to_tensor(read_image(next(photos)))[None], SUBJECT) for _ in range(SCENES)])
            scenes = centre(scenes.clamp(0, 1), SENSOR)
            light = psf_convolution(psf := clean_psf(psf, 1))(scenes)
            pairs = to_array(Sensor().record(0.8 * light / light.amax((1, 2, 3), keepdim=True))), to_array(scenes)
        quick, own = (
            lensnet.evaluate(pairs, psf=to_array(psf), iterations=steps, region=REGION, fit_gain=True)
            for steps in (15, None)
        )
        start = time.process_time()
        lensnet.reconstruct(pairs[0][0], psf=to_array(psf))
        seconds = time.process_time() - start
        least = min(a.region.psnr - b.region.psnr for a, b in zip(own.images, quick.images, strict=True))
        print(f"| {name} | {quick.region.psnr:.1f} | {own.region.psnr:.1f} | {least:.1f} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
