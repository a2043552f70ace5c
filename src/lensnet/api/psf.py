"""`psf`: the PSF of a mask, from its drawing."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
from torch import Tensor

from lensnet.api.open_model import choose_reader
from lensnet.budget import Progress, Reporter, silent
from lensnet.calibration.mask_pose import MOST_SCALING, MOST_TURN, SMALLEST_SIDE, centred, fit_pose, misfit
from lensnet.errors import ImageError, SettingsError, note
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.pixels import Image, check_shape
from lensnet.io.reading import Reader, Source
from lensnet.io.writing import check_format, write_image
from lensnet.optics.diffraction import Mask, mask_psf
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import match_channels, to_array, to_tensor
from lensnet.options import PsfOptions, takes_options

_RGB = 610e-9, 540e-9, 460e-9  # about where a colour sensor's three filters peak
_STRIPES = "rgb-rows", "bgr-rows", "rgb-columns", "bgr-columns"
# Metres. Wide enough for any camera, and narrow enough to catch millimetres and micrometres.
_RANGES = {
    "pitch": (1e-8, 5e-3),
    "distance": (1e-6, 0.99),
    "pixel": (1e-7, 1e-3),
    "wavelengths": (1e-7, 2e-5),
    "scene-distance": (1e-4, math.inf),
}


@takes_options
def psf(
    mask: Source,
    output: PathLike | None = None,
    *,
    pitch: float,
    distance: float,
    pixel: float,
    size: Size,
    progress: Reporter = silent,
    **options: Unpack[PsfOptions],
) -> Image:
    """H x W x C float32 with its peak at 1, as the sensor would record a point on its axis. Lengths are in metres."""
    size, scene_distance = (size[0], size[1]), options.get("scene_distance", math.inf)
    for name, length in {
        "pitch": pitch,
        "distance": distance,
        "pixel": pixel,
        "scene-distance": scene_distance,
    }.items():
        _check_length(name, length)
    if min(size) < (SMALLEST_SIDE if "capture" in options else 8):
        raise SettingsError(f"Give a --size of at least 8 pixels a side, or {SMALLEST_SIDE} with --capture.")
    check_shape(size, "--size")
    if distance > 20 * pixel * max(size):
        note(f"The mask is {1e3 * distance:g} mm from a sensor {1e3 * pixel * max(size):.3g} mm wide. Is that meant?")
    if output is not None:
        check_format(Path(output))
        check_apart([output], [mask, options.get("capture")])
        check_writable(Path(output), overwrite=options.get("overwrite", False))
    reader = choose_reader(options)
    drawing = to_tensor(Reader("none", key=reader.key, axes=reader.axes)(mask, "The mask"))

    def draw(frame: Size, stripes: str | None) -> Tensor:
        progress(Progress("Propagating", 0))
        made = replace(_mask(drawing, pitch, stripes, options), fill=options.get("fill", 1.0))
        if not (pattern := mask_psf(made, distance, pixel, frame, scene_distance)).max() > 0:
            raise ImageError("None of the mask's light reaches the sensor. Check --pitch, --pixel and --size.")
        return pattern

    if "capture" in options:
        capture = to_tensor(reader(options["capture"]))
        if size_of(capture) != size:
            raise ImageError("The capture is {}x{}. Give that as --size, with its --pixel.".format(*size_of(capture)))
        pattern = _refined(draw, capture, options, progress)
    elif "centre" in options:
        raise SettingsError("--centre is about the subject of a capture. Give --capture FILE too.")
    else:
        pattern = draw(size, options.get("lcd"))
    image = to_array(pattern / pattern.max())
    if output is not None:
        write_image(Path(output), image, deep=True, linear=True)
    return image


def _check_length(name: str, length: float) -> None:
    least, most = _RANGES[name]
    if not least <= length <= most:
        raise SettingsError(f"--{name} is {length:g}. Give metres, from {least:g} to {most:g}: 2 mm is 2e-3.")


def _wavelengths(options: PsfOptions) -> tuple[float, ...]:
    given = options.get("wavelengths", _RGB)
    try:
        wavelengths = tuple(map(float, given.split(",") if isinstance(given, str) else np.ravel(given)))
    except ValueError:
        raise SettingsError(f"--wavelengths is {given!r}. Give metres, as in 650e-9,550e-9.") from None
    for wavelength in wavelengths or [0]:
        _check_length("wavelengths", wavelength)
    return wavelengths


def _mask(drawing: Tensor, pitch: float, stripes: str | None, options: PsfOptions) -> Mask:
    wavelengths, index = _wavelengths(options), options.get("index", 1.5)
    if not (0 < options.get("fill", 1) <= 1 and 0 < index < 5):
        raise SettingsError("Give a --fill above 0 and up to 1, and an --index from 0 to 5.")
    if (drawing == drawing[0]).all() and not stripes:  # grey, saved as colour
        drawing = drawing[:1]
    if "relief" in options:
        if stripes or len(drawing) > 1:
            raise SettingsError("A height map has one channel, and is no LCD. Give one, or leave --relief out.")
        heights = drawing * options["relief"]
        if not 1e-9 < (span := float(heights.max() - heights.min())) < 5e-3:
            raise SettingsError(f"The mask's heights span {span:g} m. Give as --relief the metres that 1 stands for.")
        return Mask.of_heights(heights, index, wavelengths, (pitch, pitch))
    if "index" in options or drawing.min() < 0 or drawing.max() < 1e-3:
        raise ImageError(
            f"The mask's values run from {drawing.min():g} to {drawing.max():g}. Give amplitudes from 0 (dark) to 1 "
            "(clear), with no --index; or for a height map, give --relief."
        )
    if stripes:
        if stripes not in _STRIPES or len(wavelengths) != 3 or len(drawing) not in (1, 3):
            raise SettingsError(f"An LCD is grey or RGB, has three wavelengths, and is one of: {', '.join(_STRIPES)}.")
        return Mask.of_lcd(drawing, stripes, wavelengths, pitch)
    if len(drawing) not in (1, len(wavelengths)):
        raise SettingsError(f"The mask has {len(drawing)} channels. Give as many --wavelengths, or a grey mask.")
    return Mask(drawing.expand(len(wavelengths), -1, -1), wavelengths, (pitch, pitch))


def _refined(
    draw: Callable[[Size, str | None], Tensor], capture: Tensor, options: PsfOptions, report: Reporter
) -> Tensor:
    size, stripes = size_of(capture), options.get("lcd")
    frame = size[0] + 2 * (size[0] // 4), size[1] + 2 * (size[1] // 4)  # any pose may bring this onto the sensor
    pattern, levels = draw(frame, stripes), capture.mean((1, 2))
    if len(pattern) == len(capture):  # the middle band, unless it is dim: green is the same in both orders of stripes
        band = len(levels) // 2 if 3 * levels[len(levels) // 2] > levels.max() else int(levels.argmax())
        planes = pattern[band, None], capture[band, None]
    else:
        planes = match_channels(pattern, 1), match_channels(capture, 1)
    if (pose := fit_pose(*planes, report)) is None:
        raise ImageError(
            f"The capture bears no trace of this mask, within {MOST_SCALING:.0%} of its size and {MOST_TURN:g} degrees "
            "of its direction. Check --pitch, --pixel and --distance, and that the drawing is not on its side."
        )
    found = [("flipped upside down", "flipped left to right", "turned by 180 degrees")[sum(pose.flips) - 1]]
    found = found * bool(pose.flips) + [f"scaled by {pose.scale:.3f}", f"turned by {pose.turn:.2f} degrees"]
    if (
        stripes
        and len(capture) == 3
        and misfit(pose, pattern[2:], capture[:1]) < misfit(pose, pattern[:1], capture[:1])
    ):
        pattern = draw(frame, stripes := stripes[2::-1] + stripes[3:])
        found.append(f"taken as {stripes}")
    if options.get("centre", True) and (moved := centred(pose, *planes)):
        pose = moved
        found.append("moved {:.1f} pixels down and {:.1f} right, which centres the subject".format(*pose.offset))
    note(f"To fit the capture, the pattern was {', '.join(found)}.")
    return pose(pattern, size)
