"""Photographs of a point source at several depths, as a way to make cameras that see volumes."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.errors import ImageError, SettingsError, note
from lensnet.io.stacks import check_stack
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.depth import Distances, drifts, rescale
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Framing
from lensnet.optics.point_source import clean_psf, cropped_kernel
from lensnet.optics.resampling import shrink
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.prior import LEVEL
from lensnet.solvers.psf_deconvolver import PsfDeconvolver, binned_centre
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.volume import VolumeDeconvolver

MOST_VOXELS = 64_000_000  # planes x channels x solved pixels


class StackDeconvolver(PsfDeconvolver):
    """Its middle plane stands for all where frames are matched, and where one PSF is shown."""

    stack: Tensor  # D x C x H x W
    distances: Tensor  # of each plane; empty if they are not known

    def __init__(
        self, settings: SolverSettings, stack: Tensor, distances: Tensor, dark: Tensor, background: Tensor
    ) -> None:
        super().__init__(settings, stack[len(stack) // 2], dark, background)
        if len(stack) < 2 or distances.shape not in ((0,), (len(stack),)):
            raise ValueError("Give two planes or more, and a distance for each or for none.")
        if settings.method == "wiener":
            raise SettingsError("wiener takes one PSF, and cannot tell depths apart. Choose another --method.")
        self.register_buffer("stack", stack)
        self.register_buffer("distances", distances)

    def with_solver(
        self, settings: SolverSettings, dark: Tensor | None = None, background: Tensor | None = None
    ) -> Reconstructor:
        frames = self.dark if dark is None else dark, self.background if background is None else background
        return StackDeconvolver(settings, self.stack, self.distances, *frames).cpu()

    def deconvolver(self, settings: SolverSettings, size: Size, channels: int) -> Deconvolver:
        own = replace(self.settings, method="auto"), self.stack - self.point_source + self._less_dark(), self.distances
        return StackDeconvolver(*own, torch.empty(0), torch.empty(0))._make(size, size, channels, False)

    def check(self, capture: Tensor, name: str) -> None:
        super().check(capture, name)
        if self.stack.shape[:2] == (bands := capture.shape[1], 1) and bands != 3:
            note(
                f"The {bands} PSFs are taken as depths. If they are one for each band, stack them and give --axes CYX."
            )

    def subject(self, capture: Tensor) -> None:
        return None

    def _adapted(self, capture: Tensor, working: Size, still: bool, linear: bool) -> Deconvolver:
        """One plane's PSF could not judge a capture of many."""
        return self.suited_to(capture)

    def _make(self, size: Size, working: Size, channels: int, real: bool) -> Deconvolver:
        if (voxels := len(self.stack) * channels * math.prod(working)) > MOST_VOXELS:
            raise ImageError(
                f"{len(self.stack)} planes of {working[0]}x{working[1]}x{channels} are {voxels / 1e6:.0f} million "
                f"values, over the limit of {MOST_VOXELS // 10**6} million. Give a larger --binning, or fewer planes."
            )
        dark, cropped = self.point_source - self._less_dark(), self._cropped.get(size)
        images = (image - dark for image in self.stack)
        images = (self._on_frame(clean_psf(image, len(image)), size) if cropped else image for image in images)
        planes = (clean_psf(shrink(image[None], working)[0], channels, floor=not cropped).cpu() for image in images)
        psfs = torch.stack(torch.broadcast_tensors(*planes))
        if (shifts := drifts(psfs)).any():
            note(f"The PSFs lie up to {shifts.abs().max()} solved pixels off the middle one, and were moved onto it.")
            psfs = torch.stack([_moved(psf, *shift) for psf, shift in zip(psfs, (-shifts).tolist(), strict=True)])
        kernels, field = cropped_kernel(psfs.flatten(0, 1), binned_centre(size, working), 0)
        layout = CameraLayout(field, level=LEVEL, nominal=True)
        camera = Camera(Framing.plain(working, channels), layout, psfs=kernels.unflatten(0, psfs.shape[:2]))
        return self._around(camera, size, VolumeDeconvolver)


def _moved(image: Tensor, down: int, right: int) -> Tensor:
    return F.pad(image, (right, -right, down, -down))


def at_distances(source: Reconstructor, distances: Distances) -> PsfDeconvolver:
    """One photographed PSF, rescaled to a range of distances or to one."""
    if type(source) is not PsfDeconvolver:
        raise SettingsError(
            "Only one photographed PSF can be rescaled. Give that as --psf, or leave the distances out."
        )
    psf, dark = source.psf(), source.point_source - source._less_dark()
    check_stack(count := distances.count(psf), psf.numel(), "The rescaled PSF")
    spaced, peak = distances.spaced(count), source.point_source.max() / psf.max()
    stack = torch.stack([peak * rescale(psf, distances.scale(distance)) + dark for distance in spaced.tolist()])
    if count == 1:
        return PsfDeconvolver(source.settings, stack[0], source.dark, source.background)
    return StackDeconvolver(source.settings, stack, spaced, source.dark, source.background)
