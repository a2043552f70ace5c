"""Draws the picture of docs/training.md.

python scripts/figures.py TEST_PAIRS PSF CALIBRATED_MODEL TRAINED_MODEL
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import lensnet
from lensnet.data.layouts import open_pairs
from lensnet.report import show_image

DOCS = Path(__file__).parent.parent / "docs"


def pairs_of(model: lensnet.Model) -> int:
    return model.provenance["training_pairs"] + len(model.provenance["validation_pairs"])


def draw_samples(test: str, psf: str, calibrated: lensnet.Model, trained: lensnet.Model) -> None:
    methods = {
        "From the PSF alone": lensnet.open_model(psf=psf),
        f"Calibrated on {pairs_of(calibrated)} pairs": calibrated,
        f"Trained for {trained.provenance['seconds'] / 60:.0f} minutes": trained,
    }
    top, left, height, width = trained.framing.region
    figure = Figure(figsize=(15, 5.1), layout="constrained")
    for row, (panels, (capture, scene)) in enumerate(
        zip(figure.subplots(3, 5), open_pairs(test).spread(3).read(), strict=True)
    ):
        images = {"Capture": capture / capture.max()} | {title: model(capture) for title, model in methods.items()}
        for axes, (title, image) in zip(panels, (images | {"Scene": scene}).items(), strict=True):
            show_image(axes, image[top : top + height, left : left + width], "")
            axes.set_title("" if row else title, fontsize=14)
    figure.savefig(DOCS / "samples.jpg", dpi=100, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    draw_samples(*sys.argv[1:3], *map(lensnet.load, sys.argv[3:]))
