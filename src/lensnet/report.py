"""One picture of what a model does: held-out pairs, its PSFs, and how it was fitted."""

import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lensnet.data.pairs import Pairs
from lensnet.errors import LensnetWarning, SettingsError
from lensnet.evaluation.scoring import Comparison, reconstructed
from lensnet.io.results import write_result
from lensnet.metrics.fidelity import psnr
from lensnet.models.model import Model
from lensnet.optics.resampling import to_array

_COLUMNS = 4
_WIDEST = 640  # pixels that a panel can show


def draw_report(model: Model, pairs: Pairs, path: Path, title: str) -> None:
    pairs = pairs.spread(_COLUMNS)
    shows_camera = "prediction_errors" in model.provenance and not model.module.camera.layout.nominal
    height, width = model.framing.scene_size
    rows = 5 if shows_camera else 4
    figure = Figure(figsize=(13, rows * (3 * min(max(height / width, 0.5), 1) + 0.45)), layout="constrained")
    figure.suptitle(f"{model.method}, on {title}", fontsize=14)
    grid = figure.add_gridspec(rows, _COLUMNS)
    with warnings.catch_warnings(action="ignore", category=LensnetWarning):
        shown = [(pair, made) for pair, made in reconstructed(model, pairs) if isinstance(made, Comparison)]
    for column, (pair, made) in enumerate(shown):
        capture, picture, truth = pair.capture.read(), made.picture, made.truth
        above, middle, below = (figure.add_subplot(grid[row, column]) for row in range(3))
        show_image(above, capture / max(capture.max(), 1e-9), f"Capture {pair.name}")
        show_image(middle, to_array(picture[0]), f"Reconstruction, {float(psnr(picture, truth)):.1f} dB")
        show_image(below, to_array(truth[0]), "Scene")
    if shows_camera:
        _draw_camera(model, [figure.add_subplot(grid[row, column]) for row in (3, 4) for column in range(_COLUMNS)])
    else:
        with suppress(SettingsError):  # not every network has one
            psf = model.psf()
            show_image(figure.add_subplot(grid[3, 0]), psf**0.6, "PSF")
        if "training" in model.provenance:
            _draw_curve(figure.add_subplot(grid[3, 1:]), model.provenance["training"]["curve"])
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # names in other scripts
        figure.savefig(buffer, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    write_result(path, buffer.getvalue())


def showable(image: np.ndarray) -> np.ndarray:
    """Grey or RGB: other bands are averaged."""
    return image if np.atleast_3d(image).shape[2] in (1, 3) else image.mean(2, keepdims=True)


def show_image(axes: Axes, image: np.ndarray, title: str) -> None:
    step = max(image.shape[1] // _WIDEST, 1)
    extent = 0, image.shape[1], image.shape[0], 0
    axes.imshow(showable(image)[::step, ::step].clip(0, 1).squeeze(), cmap="gray", vmin=0, vmax=1, extent=extent)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_axis_off()


def _draw_curve(axes: Axes, curve: list[dict[str, Any]]) -> None:
    axes.plot([point["step"] for point in curve], [point["psnr"] for point in curve], "o-", color="C0")
    axes.set_xlabel("Step")
    axes.set_ylabel("Validation PSNR (dB)", color="C0")
    axes.grid(alpha=0.3)
    trained = [point for point in curve if "loss" in point]
    losses = axes.twinx()
    losses.plot([point["step"] for point in trained], [point["loss"] for point in trained], "--", color="C1")
    losses.set_ylabel("Training loss", color="C1")


@torch.no_grad()
def _draw_camera(model: Model, panels: list[Axes]) -> None:
    camera = model.module.camera
    places = {"upper left": (0.3, 0.25), "centre": (0.5, 0.5), "lower right": (0.75, 0.75)}
    for axes, (name, place) in zip(panels, places.items(), strict=False):
        psf = camera.point_image(*place).relu()
        show_image(axes, to_array(psf / psf.max()) ** 0.6, f"PSF of a point at the {name}")
    seen = model.module.get_buffer("prior.support") * camera.falloff.relu()
    field, flat, tone, noise, errors = panels[len(places) :]
    show_image(field, to_array(seen / seen.max()), "Field of view and its falloff")
    show_image(flat, to_array(0.5 + 2 * (camera.flat / camera.flat.mean() - 1)), "Flat field (grey is the mean; ±25%)")

    colours = "rgb" if len(camera.tone) == 3 else "k" * len(camera.tone)
    for knots, light, colour in zip(camera.knots.cpu(), camera.tone.cpu(), colours, strict=True):
        tone.plot(knots, light, colour)
    tone.set(xlabel="Scene value", ylabel="Light")
    tone.set_title("Tone curve", fontsize=10)

    spectrum = camera.noise[:1].log10()
    spectrum = (spectrum - spectrum.min()) / (spectrum.max() - spectrum.min() + 1e-6)
    show_image(noise, to_array(spectrum) ** 0.5, "Noise by frequency (0 at top left)")

    bands = model.provenance["prediction_errors"]
    frequencies = [band["up_to_cycles_per_pixel"] for band in bands]
    errors.semilogx(frequencies, [band["relative_error"] for band in bands], "o-")
    errors.set(xlabel="Cycles a pixel", ylabel="Error / capture", ylim=(0, 1.1))
    errors.set_title("Predicting unseen captures", fontsize=10)
    errors.grid(alpha=0.3)
