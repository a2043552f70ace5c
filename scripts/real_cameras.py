"""Draws the default picture of other people's cameras beside the quick one, and a Wiener filter and ADMM tuned by eye.

    python scripts/real_cameras.py CAMERAS docs/cameras.jpg [--released SRC]
    python scripts/real_cameras.py CAMERAS docs/front.jpg --front

CAMERAS holds a folder for each row; docs/psf.md names their sources. With --released, the source folder of an earlier
version, its default takes the place of the quick picture. --front draws the README's picture: five captures, over
their default pictures.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import lensnet

CELL, HEADING = 220, 18
# Capture, PSF, then strength and binning for the Wiener filter and for ADMM, tuned by eye.
CAMERAS = {
    "mwdns": ("0.png", "psf.png", (1, 1), (0.1, 1)),
    "wienernet": ("cat.tif", "psf.tif", (0.03, 1), (0.1, 1)),
    "tape": ("rawdata_hand_sample.tif", "psf_sample.tif", (0.3, 4), (0.1, 3)),
    "circles": ("circles.png", "psf.png", (0.3, 2), (0.1, 2)),
    "shutter-series": ("pawns_15000us.tiff", "psf_3cm.tiff", (0.1, 4), (0.1, 4)),
    "radial": ("pawns.tiff", "psf_3cm.tiff", (0.1, 4), (1, 4)),
    "pi-jpeg": ("tree.jpg", "psf.jpg", (0.1, 2), (1, 2)),
    "washed-out": ("capture.tif", "psf.tif", (1, 2), (1, 2)),
}
SHOWN = 0.6  # of the frame's height, around its middle


def released_picture(source: Path, capture: Path, psf: Path) -> np.ndarray:
    """From arrays, since it could not read all these files."""
    code = "import lensnet, numpy; numpy.save('picture.npy', lensnet.reconstruct('capture.npy', psf='psf.npy'))"
    with tempfile.TemporaryDirectory() as name:
        folder, environment = Path(name), os.environ | {"PYTHONPATH": str(source.resolve())}
        np.save(folder / "capture.npy", lensnet.Reader()(capture))
        np.save(folder / "psf.npy", lensnet.Reader()(psf))
        subprocess.run([sys.executable, "-W", "ignore", "-c", code], cwd=folder, env=environment, check=True)
        return np.load(folder / "picture.npy")


def cell(picture: np.ndarray, camera: str) -> Image.Image:
    across = 0.64 if camera == "tape" else 0.5
    image = Image.fromarray(np.uint8(255 * np.broadcast_to(picture, (*picture.shape[:2], 3)) + 0.5))
    x, y, half = across * image.width, image.height / 2, SHOWN * image.height / 2
    return image.resize((CELL - 2, CELL - 2), Image.Resampling.LANCZOS, (x - half, y - half, x + half, y + half))


def draw_front(cameras: Path, output: Path) -> None:
    names = list(CAMERAS)[:5]
    sheet = Image.new("RGB", (len(names) * CELL, 2 * CELL), "white")
    for column, name in enumerate(names):
        capture, psf = (cameras / name / file for file in CAMERAS[name][:2])
        blur = lensnet.Reader()(capture)
        for row, image in enumerate((blur / blur.max(), lensnet.reconstruct(capture, psf=psf))):
            sheet.paste(cell(image, name), (column * CELL, row * CELL))
    sheet.save(output, quality=88)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cameras", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--released", type=Path)
    parser.add_argument("--front", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", lensnet.LensnetWarning)
    if options.front:
        return draw_front(options.cameras, options.output)
    headings = "default", "default of 0.1.0" if options.released else "--iterations 15", "wiener, tuned", "admm, tuned"
    sheet = Image.new("RGB", (len(headings) * CELL, HEADING + len(CAMERAS) * CELL), "white")
    draw = ImageDraw.Draw(sheet)
    for column, heading in enumerate(headings):
        draw.text((column * CELL + 4, 2), heading, "black", font_size=12)
    for row, (name, (capture_name, psf_name, *tuned)) in enumerate(CAMERAS.items()):
        capture, psf = options.cameras / name / capture_name, options.cameras / name / psf_name
        pictures = [
            lensnet.reconstruct(capture, psf=psf),
            released_picture(options.released, capture, psf)
            if options.released
            else lensnet.reconstruct(capture, psf=psf, iterations=15),
            *(
                lensnet.reconstruct(capture, psf=psf, method=method, strength=strength, binning=binning)
                for method, (strength, binning) in zip(("wiener", "admm"), tuned, strict=True)
            ),
        ]
        for column, picture in enumerate(pictures):
            sheet.paste(cell(picture, name), (column * CELL, HEADING + row * CELL))
        draw.text((4, HEADING + row * CELL + 2), name, "white", font_size=12)
    sheet.save(options.output, quality=85)


if __name__ == "__main__":
    main()
