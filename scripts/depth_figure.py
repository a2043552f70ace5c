"""Draws the picture of the guide to depth, and prints how closely its depth map follows a ramp.

python scripts/depth_figure.py CAPTURE PSFS
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lensnet
from lensnet.io.reading import read_image

with tempfile.TemporaryDirectory() as scratch:
    capture, psfs, path = *sys.argv[1:], Path(scratch, "depth.npy")
    volume = lensnet.reconstruct(capture, psf=psfs, volume=True, depth_map=path, flip="horizontal").mean(3)
    picture, depths = volume.sum(0), np.load(path)[..., 0]
white = np.quantile(picture, 0.995)
rows, columns = np.nonzero(lit := picture > 0.25 * white)
ramp = np.polyval(np.polyfit(columns, depths[lit], 2), columns)  # even steps in depth are not even in planes
print(f"Of {lit.sum()} lit pixels, {np.mean(abs(depths[lit] - ramp) < 1):.1%} lie within a plane of a smooth ramp.")
print(f"Depth correlates with column by {np.corrcoef(columns, depths[lit])[0, 1]:.3f}.")

shown = tuple(
    slice(*(np.quantile(places, [0.005, 0.995]).astype(int) + np.array([-12, 12]))) for places in (rows, columns)
)
plane, figure = int(np.median(depths[lit])), Figure(figsize=(12, 3.5), layout="compressed")
panels = {
    "Capture": (read_image(capture).mean(2), None),
    f"Plane {plane} of {len(volume)}": (volume[plane][shown], np.quantile(volume.max(0), 0.995)),
    "In focus throughout": (picture[shown], white),
    "Depth map, where lit": (np.where(lit, depths, np.nan)[shown], None),
}
for axes, (title, (image, top)) in zip(figure.subplots(1, 4, width_ratios=[3, 2, 2, 2]), panels.items(), strict=True):
    drawn = axes.imshow(image, "turbo" if title.startswith("Depth") else "gray", vmin=0, vmax=top)
    axes.set(title=title, xticks=[], yticks=[], facecolor="black")
figure.colorbar(drawn, label="Plane")
figure.savefig(
    Path(__file__).parent.parent / "docs/depth.jpg", dpi=120, bbox_inches="tight", pil_kwargs={"quality": 90}
)
