"""Draws the manual's two pictures, and prints the scores behind them.

    python scripts/figures.py TEST_PAIRS PSF MODEL...

The models are from `calibrate` and `train --minutes`. The last of each kind gives the sample pictures.
"""

import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

import lensnet
from lensnet.data.layouts import open_pairs
from lensnet.report import show_image

DOCS = Path(__file__).parent.parent / "docs"


def pairs_of(model: lensnet.Model) -> int:
    return model.provenance["training_pairs"] + len(model.provenance["validation_pairs"])


def minutes_of(model: lensnet.Model) -> float:
    return model.provenance.get("plan", {}).get("budget", {}).get("minutes", 0)


def draw_samples(test: str, psf: str, calibrated: lensnet.Model, trained: lensnet.Model) -> None:
    methods = {
        "From the PSF alone": lensnet.open_model(psf=psf),
        f"Calibrated on {pairs_of(calibrated)} pairs": calibrated,
        f"Trained for {minutes_of(trained):g} minutes": trained,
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


def draw_curves(test: str, models: list[lensnet.Model]) -> None:
    by_pairs, by_minutes, most = defaultdict(list), [], max(map(pairs_of, models))
    for model in models:
        scores, pairs, minutes = lensnet.evaluate(test, model=model), pairs_of(model), minutes_of(model)
        print(model.method, pairs, minutes, model.provenance["seconds"], scores.frame, scores.region)
        by_pairs[f"train, {minutes:g} minutes" if minutes else "calibrate"].append((pairs, scores.frame.psnr))
        by_minutes += [(model.provenance["seconds"] / 60, scores.frame.psnr)] * (pairs == most)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for label, points in by_pairs.items():
        if len(points) > 1:
            left.semilogx(*zip(*sorted(points), strict=True), "o-", label=label)
    right.semilogx(*zip(*sorted(by_minutes), strict=True), "o-", color="C2")
    left.set(xlabel="Pairs", ylabel="PSNR (dB)")
    right.set(xlabel=f"Minutes, with {most} pairs")
    left.legend()
    for axes in (left, right):
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
    figure.savefig(DOCS / "curves.png", dpi=100)


if __name__ == "__main__":
    test_pairs, point_source, *paths = sys.argv[1:]
    opened = [lensnet.load(path) for path in paths]
    last = {model.method: model for model in opened}
    draw_samples(test_pairs, point_source, last["calibrated"], last["lensnet-lite"])
    draw_curves(test_pairs, opened)
