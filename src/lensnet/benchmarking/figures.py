"""The methods' pictures side by side, and their PSNR against their SSIM."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lensnet.benchmarking.tables import Row
from lensnet.io.pixels import Image
from lensnet.optics.framing import Box
from lensnet.report import save_figure, show_image

_COLUMNS = 5
_ZOOM = 5  # the inset shows this fraction of a side


def draw_comparison(path: Path, examples: list[dict[str, Image]], region: Box) -> None:
    """Each example has pictures under their titles: the capture first, the scene last."""
    top, left, height, width = region
    columns = math.ceil(len(examples[0]) / math.ceil(len(examples[0]) / _COLUMNS))
    rows = math.ceil(len(examples[0]) / columns)
    size = 3 * columns, len(examples) * rows * (3 * min(height / width, 1.5) + 0.35)
    figure = Figure(figsize=size, layout="constrained")
    for number, example in enumerate(examples):
        capture, *pictures = example.values()
        pictures = [picture[top : top + height, left : left + width] for picture in pictures]
        box = _most_detailed(pictures[-1])
        for place, (title, picture) in enumerate(zip(example, [capture / capture.max(), *pictures], strict=True)):
            axes = figure.add_subplot(len(examples) * rows, columns, number * rows * columns + place + 1)
            show_image(axes, picture, title)
            if place:
                _add_inset(axes, picture, box)
    save_figure(figure, path)


def draw_scatter(path: Path, rows: list[Row]) -> None:
    figure = Figure(figsize=(8.5, 5.5), layout="constrained")
    axes = figure.add_subplot()
    handles: list[Any] = []
    for number, row in enumerate(rows):
        (ssim, ssim_width), (psnr, psnr_width) = (row.interval("frame", name) or (0, 0) for name in ("ssim", "psnr"))
        marker = "osD^"[number // 10 % 4]
        handles.append(axes.errorbar(ssim, psnr, psnr_width, ssim_width, marker, markersize=8, elinewidth=0.5))
    axes.set(xlabel="SSIM", ylabel="PSNR (dB)", title="Whole frames, with 95% intervals")
    axes.grid(alpha=0.3)
    for label in figure.legend(handles, [row.method for row in rows], loc="outside right center").get_texts():
        label.set_parse_math(False)
    save_figure(figure, path)


def _most_detailed(scene: Image) -> Box:
    side, grey = max(min(scene.shape[:2]) // _ZOOM, 2), scene.mean(2)
    detail = cv2.boxFilter(np.abs(cv2.Laplacian(grey, -1)), -1, (side, side), anchor=(0, 0))
    # The upper half, as the inset covers part of the lower; and not the frame's own edge.
    candidates = detail[side // 4 : len(grey) // 2 + 1, side // 4 : -side - side // 4]
    top, left = (int(index) + side // 4 for index in np.unravel_index(candidates.argmax(), candidates.shape))
    return max(min(top, len(grey) // 2 - side), 0), left, side, side


def _add_inset(axes: Axes, picture: Image, box: Box) -> None:
    top, left, side, _ = box
    inset = axes.inset_axes((0.52, 0, 0.48, 0.48), anchor="SE", xticks=[], yticks=[])
    inset.imshow(picture[top : top + side, left : left + side].clip(0, 1).squeeze(), cmap="gray", vmin=0, vmax=1)
    inset.spines[:].set(color="yellow")
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * side + (left, top)
    axes.plot(*corners.T, color="yellow", linewidth=0.8, scalex=False, scaley=False)
