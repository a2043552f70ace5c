"""Checks the defaults on cameras that they were not chosen on, simulated from other people's PSFs.

    python scripts/simulated_cameras.py DATA [CAMERA...] [--pairs 10,100] [--steps 300]

DATA holds photos/, cameras/mwdns/psf.png and cameras/tape/psf_sample.tif.
"""

import argparse
import tempfile
from pathlib import Path

import torch

import lensnet
from lensnet.devices import seeded
from lensnet.io.reading import list_images, read_image
from lensnet.io.writing import write_image
from lensnet.optics.camera import Camera
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import centre, match_channels, resize, to_array, to_tensor
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.pairs import write_pairs

TEST_PAIRS = 12
MWDNS, TAPE = "cameras/mwdns/psf.png", "cameras/tape/psf_sample.tif"
CAMERAS = {  # PSF, sensor, picture, channels, shot noise at full scale
    "mwdns": (MWDNS, (320, 320), (137, 137), 3, 0.002),
    "mwdns-small": (MWDNS, (97, 97), (97, 97), 3, 0.002),
    "tape-grey": (TAPE, (150, 200), (150, 200), 1, 0.002),
    "tape-noisy": (TAPE, (120, 160), (120, 160), 3, 0.03),
}


def simulate(data: Path, name: str, pairs: int, folder: Path) -> None:
    source, sensor, picture, channels, noise = CAMERAS[name]
    psf = match_channels(clean_psf(resize(to_tensor(read_image(data / source))[None], sensor)[0]), channels)

    def scene(path: Path) -> tuple[str, torch.Tensor]:
        photo = match_channels(resize(to_tensor(read_image(path))[None], picture), channels)
        return path.stem, centre(photo[0].clamp(0, 1), sensor)

    photos = list_images(data / "photos")
    with seeded(0):
        write_pairs(
            folder / "test", map(scene, photos[-TEST_PAIRS:]), Simulator(Camera.from_psf(psf, channels), Sensor(noise))
        )
        write_pairs(
            folder / "train", map(scene, photos[:pairs]), Simulator(Camera.from_psf(psf, channels), Sensor(noise))
        )
    write_image(folder / "psf.npy", to_array(psf))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cameras", nargs="*", default=list(CAMERAS))
    parser.add_argument("--pairs", default="10,100")
    parser.add_argument("--steps", type=int, default=300, help="of lensnet-lite; 0 for none")
    options = parser.parse_args()
    counts = [int(count) for count in options.pairs.split(",")]
    print("| Camera | Pairs | Wiener, true PSF | calibrate | lensnet-lite |\n|---|---|---|---|---|")
    for name in options.cameras:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            simulate(options.data, name, max(counts), folder)
            wiener = lensnet.evaluate(folder / "test", psf=folder / "psf.npy", method="wiener")
            for count in counts:
                models = [lensnet.calibrate(folder / "train", limit=count)]
                if options.steps:
                    models.append(lensnet.train(folder / "train", limit=count, psf=models[0], steps=options.steps))
                scores = [wiener, *(lensnet.evaluate(folder / "test", model=model) for model in models)]
                cells = " | ".join(f"{score.region.psnr:.1f}" for score in scores)
                print(f"| {name} | {count} | {cells} |", *models[0].provenance["notes"], flush=True)


if __name__ == "__main__":
    main()
