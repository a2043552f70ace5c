"""Pictures of a point source at several places of the field, as `--psf`."""

import csv
import os
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lensnet.errors import ImageError, list_some, note
from lensnet.io.reading import Reader, Source, list_images, naming_faults
from lensnet.io.stacks import is_list_of_images, named_psfs
from lensnet.models.model import Model
from lensnet.optics.field import field_camera
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Framing
from lensnet.optics.point_source import field_of_view, psf_faults
from lensnet.optics.registration import LEAST_SPREAD, find_shifts, inspected, is_field
from lensnet.optics.resampling import (
    MOST_PIXELS,
    bin_pixels,
    binned_size,
    binning_for,
    is_same_frame,
    match_channels,
    shrink,
    to_tensor,
    usual_channels,
)
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.prior import LEVEL, Prior, PriorWeights

POSITIONS, _COLUMNS = "positions.csv", ("file", "row", "column")
MOST_PICTURES = 256
_ASTRAY = 0.05  # of the frame: distortion may put a pattern so far from its point's given place
_WEIGHTS = PriorWeights(tv=5.0, concavity=15.0)  # a well-known camera bears sharper edges; chosen on the DiffuserCam


def open_field(psf: Any, reader: Reader, dark: Source | None = None) -> Model | None:
    """`auto` on a folder or a list of pictures, or on a mapping from (row, column) to pictures; if they are a field."""
    name, places = str(psf) if isinstance(psf, str | os.PathLike) else "The PSF", None
    if isinstance(psf, Mapping):
        places, sources = list(psf), list(psf.values())
    elif is_list_of_images(psf):
        sources = list(psf)
    elif not (isinstance(psf, str | os.PathLike) and os.path.isdir(psf)):  # noqa: PTH112 (a long name is no error here)
        return None
    elif (table := Path(psf) / POSITIONS).exists():
        sources, places = _read_positions(table)
    else:
        sources = named_psfs(list_images(Path(psf)))
    black = None if dark is None else to_tensor(reader(dark, "The dark frame"))
    if places is None and not is_field([_read(one, reader, black)[0] for one in inspected(sources)]):
        return None
    if not 2 <= len(sources) <= MOST_PICTURES:
        raise ImageError(f"{name} has {len(sources)} pictures across the field. Give from 2 to {MOST_PICTURES}.")
    pictures, sizes = zip(*(_read(one, reader, black) for one in sources), strict=True)
    names = [Path(one).name if isinstance(one, str | os.PathLike) else f"picture {n}" for n, one in enumerate(sources)]
    if len({(len(picture), size) for picture, size in zip(pictures, sizes, strict=True)}) > 1:
        raise ImageError(f"{name} mixes sizes or channels. Give the sensor's whole frame in every picture.")
    if blank := [label for label, picture in zip(names, pictures, strict=True) if places and not picture.std() > 0]:
        raise ImageError(f"{name}: {list_some(blank)} is blank. Give a picture of a point source.")
    size, shifts = sizes[0], find_shifts(pictures)
    binning, found = binning_for(size, MOST_PIXELS), ~shifts[:, 0].isnan()
    middle = (torch.tensor(size) // 2 + 0.5) / binning - 0.5
    if places is not None:
        points = _refined((_as_points(places, size, name) + 0.5) / binning - 0.5, shifts, size_of(pictures[0]), name)
    else:
        if strays := list(compress(names, ~found)):
            note(f"{name}: left out {list_some(strays)}, without the others' pattern. To keep all, add {POSITIONS}.")
        pictures, shifts = tuple(compress(pictures, found)), shifts[found]
        points, names = middle + shifts - _axis(shifts), list(compress(names, found))
    central = pictures[int((points - middle).norm(dim=1).argmin())]
    for fault in psf_faults(central):
        note(fault)
    channels, sensor = usual_channels(len(central)), binned_size(size, binning)
    framing = Framing(size, size, channels, sensor, field_of_view(central, size), binning, follows_captures=True)
    camera = field_camera(pictures, points, framing, LEVEL)
    prior = Prior.natural(camera.field, sensor, channels)
    prior.weights = _WEIGHTS
    rows = zip(names, *((points + 0.5) * binning - 0.5).T.tolist(), strict=True)
    provenance = {"positions": [dict(zip(_COLUMNS, row, strict=True)) for row in rows]}
    return Model("auto", Deconvolver(camera, prior, SolverSettings()), provenance, reader=reader)


def _read(source: Source, reader: Reader, dark: Tensor | None) -> tuple[Tensor, Size]:
    """At the resolution of solving, with its own size."""
    picture = to_tensor(reader(source, "A PSF"))
    if min(size := size_of(picture)) < 8:
        raise ImageError("A PSF is under 8 pixels a side. Give the whole frame.")
    if dark is not None and is_same_frame(size_of(dark), size):
        picture = picture - match_channels(shrink(dark[None], size)[0], len(picture))
    return bin_pixels(picture, binning_for(size, MOST_PIXELS)), size


def _read_positions(table: Path) -> tuple[list[Any], list[Any]]:
    with naming_faults(table):
        rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines(), skipinitialspace=True))
    if not rows or not set(_COLUMNS) <= rows[0].keys():
        raise ImageError(f"{table} must begin with the line file,row,column, and have a line for each picture.")
    return [table.parent / str(row["file"]) for row in rows], [(row["row"], row["column"]) for row in rows]


def _as_points(places: list[Any], size: Size, name: str) -> Tensor:
    try:
        points = torch.tensor([(float(row), float(column)) for row, column in places])
    except (TypeError, ValueError):
        raise ImageError(f"{name}: each position must be two numbers, a row and a column.") from None
    shares = points / torch.tensor(size)
    if not (((shares - 0.5).abs() < 0.6).all() and torch.pdist(shares).max() > LEAST_SPREAD):
        raise ImageError(
            f"{name}: the positions do not spread over the frame of {size[0]}x{size[1]}. "
            "Give the row and column, in pixels from the top left, at which each point belongs in the picture."
        )
    return points


def _refined(given: Tensor, shifts: Tensor, size: Size, name: str) -> Tensor:
    """Patterns must meet to a fraction of a pixel, so their own shifts count wherever they were found."""
    measured = shifts + (given - shifts).nanmedian(0).values
    if ((measured - given).abs() > _ASTRAY * max(size)).any():
        raise ImageError(
            f"{name}: the patterns do not move as the positions do. Give rows and columns in pixels, in that order, "
            "growing the way that the pattern moves; or give no positions."
        )
    return torch.where(measured.isnan(), given, measured)


def _axis(shifts: Tensor) -> Tensor:
    """The shift of a point on the camera's axis: that of a picture that is plainly the central one, or the mean."""
    nearest = (shifts - shifts.mean(0)).norm(dim=1).topk(2, largest=False)
    return shifts[nearest.indices[0]] if nearest.values[0] < nearest.values[1] / 2 else shifts.mean(0)
