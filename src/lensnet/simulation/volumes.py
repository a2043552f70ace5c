"""Scenes with depth, as D x C x H x W light, and their captures."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from lensnet.io.files import write_atomically
from lensnet.io.writing import encode_volume, lossless_suffix, write_image
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.resampling import radial_offsets, to_array
from lensnet.simulation.captures import Simulator

_PEAK = 0.9  # of full scale
_BORDER = 0.15  # of the frame: a point further out sends much of its pattern past the sensor


def tilted(scene: Tensor, planes: int) -> Tensor:
    """A picture on a flat surface that runs from the first plane to the last, in a random direction."""
    slope = (radial_offsets(size_of(scene)) * torch.randn(2, 1, 1)).sum(0)
    depths = ((slope - slope.min()) / (slope.max() - slope.min()) * planes).long().clamp(max=planes - 1)
    return scene * (depths == torch.arange(planes)[:, None, None, None])


def beads(count: int, planes: int, channels: int, size: Size) -> Tensor:
    """Points of half to full brightness, at random."""
    volume = torch.zeros(planes, channels, *size)
    rows, columns = (torch.randint(int(_BORDER * n), n - int(_BORDER * n), (count,)) for n in size)
    volume[torch.randint(planes, (count,)), :, rows, columns] = 0.5 + 0.5 * torch.rand(count, channels)
    return volume


def photograph(volume: Tensor, simulator: Simulator) -> tuple[Tensor, Tensor]:
    """A well exposed C x H x W capture, and the volume in that capture's unit."""
    assert simulator.sensor
    measurement = simulator.measure(volume.flatten(0, 1)[None])[0]
    exposure = _PEAK / measurement.max().clamp(min=1e-20)
    return simulator.sensor.record(exposure * measurement), exposure * volume


def write_volumes(folder: Path, volumes: Iterable[tuple[str, Tensor]], simulator: Simulator) -> None:
    """`lensless/`, `volumes/`, the volumes in focus throughout as `lensed/`, and the PSFs as `psfs.tiff`."""
    suffix = lossless_suffix(simulator.camera.framing.channels)
    for name, scene in volumes:
        capture, volume = photograph(scene, simulator)
        picture = volume.sum(0)
        write_image(folder / "lensless" / f"{name}{suffix}", to_array(capture), deep=True)
        write_image(folder / "lensed" / f"{name}{suffix}", to_array(picture / picture.max().clamp(min=1e-20)))
        write_atomically(folder / "volumes" / f"{name}.npy", encode_volume(to_array(volume), ".npy"))
    camera = simulator.camera
    psfs = torch.stack([camera.but(psfs=psf[None]).point_image() for psf in camera.psfs])
    write_atomically(folder / "psfs.tiff", encode_volume(to_array(psfs / psfs.max()), ".tiff"))
