"""A photograph of a point source as a way to make cameras: one for each size of capture, at the resolution it needs."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.errors import ImageError, note
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, cosine_frequencies, size_of, to_cosine
from lensnet.optics.framing import Box, Framing
from lensnet.optics.point_source import clean_psf, field_of_view, imprint, is_dark
from lensnet.optics.resampling import (
    MOST_PIXELS,
    binned_size,
    binning_for,
    centre,
    is_same_frame,
    match_channels,
    radial_offsets,
    shrink,
)
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.noise import MEDIAN_SQUARE, noise_floor
from lensnet.solvers.prior import LEVEL, Prior
from lensnet.solvers.reconstructor import Reconstructor

# What `auto` assumes of a real camera, beyond its PSF. The values were chosen on DiffuserCam pairs.
_MARGIN = 0.05  # of the frame: light from just outside it reaches the sensor too
_CORNER_LOSS = 0.5  # every sensor sees oblique light more dimly

SMALLEST_HALVED = 160**2
_SPARE_LINES = 4  # by which two programs' crops of one sensor differ
_MOST_SOLVED = 16_000_000  # pixels; a colour picture of that size takes about 8 GB


class PsfDeconvolver(Reconstructor):
    """`suited_to` gives the `Deconvolver` for a capture of any resolution, level and number of channels."""

    point_source: Tensor
    dark: Tensor  # empty if there is none, as is the background
    background: Tensor
    exposes = True

    def __init__(self, settings: SolverSettings, point_source: Tensor, dark: Tensor, background: Tensor) -> None:
        super().__init__()
        if point_source.ndim != 3 or any(frame.numel() and frame.ndim != 3 for frame in (dark, background)):
            raise ValueError("Give C x H x W frames.")
        self.settings = settings
        for name, frame in {"point_source": point_source, "dark": dark, "background": background}.items():
            self.register_buffer(name, frame)
        self._made: dict[tuple[object, ...], Deconvolver] = {}
        self._cropped: dict[Size, bool] = {}  # whether the PSF is a part of such captures' frame
        self._unsure: set[Size] = set()  # so far only dark captures had these sizes

    @property
    def framing(self) -> Framing:
        return Framing.plain(size_of(self.point_source), len(self.point_source))

    def psf(self) -> Tensor:
        return clean_psf(self._less_dark(), len(self.point_source))

    def with_solver(
        self, settings: SolverSettings, dark: Tensor | None = None, background: Tensor | None = None
    ) -> Reconstructor:
        frames = self.point_source, self.dark if dark is None else dark, self.background
        return PsfDeconvolver(settings, *frames[:2], frames[2] if background is None else background).cpu()

    def deconvolver(self, settings: SolverSettings, size: Size, channels: int) -> Deconvolver:
        return PsfDeconvolver(settings, self._less_dark(), torch.empty(0), torch.empty(0))._make(size, size, channels)

    def forward(self, captures: Tensor) -> Tensor:
        parts = captures.split(1) if self.settings.method == "auto" else [captures]
        return torch.cat([self.suited_to(part)(part) for part in parts])

    def field_of_view(self, size: Size) -> Box:
        return field_of_view(self._on_frame(self.psf(), size), size)

    def check(self, capture: Tensor, name: str) -> None:
        size, own = size_of(capture), size_of(self.point_source)
        if (bands := len(self.point_source)) not in (1, 3, capture.shape[1]):
            raise ImageError(f"{name} has {capture.shape[1]} bands, but the PSF has {bands}. Give one for each band.")
        for frame, role in ((self.dark, "dark frame"), (self.background, "background")):
            if frame.numel() and not (is_same_frame(size_of(frame), size) or size_of(frame) == own):
                raise ImageError(f"{name} is {_text(size)}, but the {role} is {_text(size_of(frame))}. Give one frame.")
        if size not in self._cropped or size in self._unsure:
            cropped = self._is_cropped(capture, f"{name} is {_text(size)}, but the PSF is {_text(own)}")
            self._cropped[size] = bool(cropped)
            self._unsure = self._unsure | {size} if cropped is None else self._unsure - {size}

    def suited_to(self, captures: Tensor) -> Deconvolver:
        size, channels = size_of(captures), captures.shape[1]
        if size not in self._cropped:
            self.check(captures[:1], "The capture")
        finest = size if self._cropped[size] else min(size, size_of(self.point_source))
        if binning := self.settings.binning:
            working = min(binned_size(size, binning), finest)
            if min(working) < 8 or math.prod(working) > _MOST_SOLVED:
                raise ImageError(
                    f"--binning {binning} would solve {_text(working)} pixels. "
                    f"Give one that leaves from 8 a side to {_MOST_SOLVED // 10**6} million in all."
                )
        else:
            working = binned_size(finest, binning_for(finest, MOST_PIXELS))
            if self.settings.method == "auto" and not _holds_fine_detail(shrink(captures[:1], working)):
                working = binned_size(working, 2)
            if working != size:
                note(
                    f"Captures of {_text(size)} were binned to {_text(working)} for solving. To choose, pass --binning."
                )
        if (key := (size, working, channels, self._cropped[size], captures.device)) not in self._made:
            self._made[key] = self._make(size, working, channels).to(captures.device).eval()
        return self._made[key]

    def _make(self, size: Size, working: Size, channels: int) -> Deconvolver:
        """The classical solvers get the camera of their papers: one convolution."""
        real = self.settings.method == "auto"
        psf = self._on_frame(self.psf(), size) if (cropped := self._cropped.get(size)) else self._less_dark()
        psf = clean_psf(shrink(psf[None], working)[0], channels, floor=not cropped).cpu()
        # The frame's centre is the middle pixel of the capture, which binning moves off the grid.
        row, column = ((n // 2 + 0.5) * few / n - 0.5 for n, few in zip(size, working, strict=True))
        camera = Camera.from_psf(psf, channels, (row, column), _MARGIN * real, LEVEL)
        if (black := self.background if self.background.numel() else self.dark).numel():
            camera.black = camera.binned(self._on_frame(black, size)[None].cpu())[0]
        if real:
            distance = radial_offsets(working).square().sum(0)[None, None]
            camera.assumed_falloff = 1 / (1 + _CORNER_LOSS * camera.to_field(distance)[0])
        prior = Prior.natural(camera.field, camera.sensor, channels)
        return Deconvolver(camera, prior, replace(self.settings, binning=0))

    def _less_dark(self) -> Tensor:
        image, dark = self.point_source, self.dark
        if not dark.numel():
            return image
        own = size_of(image)
        if self._cropped.get(size_of(dark), not is_same_frame(size_of(dark), own)):
            return image  # nothing says where it was cut from, so its own floor must do
        return image - match_channels(shrink(dark[None], own)[0], len(image))

    def _on_frame(self, image: Tensor, size: Size) -> Tensor:
        """An image that goes with the PSF, on the whole frame of captures of `size`."""
        return centre(image, size) if self._cropped.get(size) else image

    def _is_cropped(self, capture: Tensor, mismatch: str) -> bool | None:
        """Whether the PSF has the capture's pixels on another frame, and not its frame at another resolution."""
        size, own, chosen = size_of(capture), size_of(self.point_source), self.settings.psf_frame
        same_frame = is_same_frame(size, own)
        if chosen == "cropped" or (0 < max(abs(a - b) for a, b in zip(size, own, strict=True)) <= _SPARE_LINES):
            return True
        if same_frame and (chosen == "whole" or own >= size):
            return False
        if chosen == "auto" and own[0] <= size[0] + _SPARE_LINES and own[1] <= size[1] + _SPARE_LINES:
            psf = clean_psf(self.point_source, 1)
            cropped, binned = imprint(centre(psf, size), capture[0]), imprint(psf, capture[0]) * same_frame
            # On real cameras the right reading has over 10 standard deviations, and the wrong one under 3.
            if max(cropped, binned) > max(1.3 * min(cropped, binned), 0) + 3:
                return cropped > binned
            if is_dark(capture[0], lambda: None):
                return None
            whole = "pass --psf-frame whole if it is the same frame at a lower resolution, or " * same_frame
            raise ImageError(
                f"{mismatch}, and the capture does not show how they fit. Give the PSF on the captures' frame, or "
                f"{whole}pass --psf-frame cropped if it was cut out of that frame."
            )
        raise ImageError(f"{mismatch}. Give the same frame of the sensor, unturned, at any resolution.")


def _text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def _holds_fine_detail(capture: Tensor) -> bool:
    """Whether binning a 1 x C x H x W capture by two could lose detail: not if the octave below is noise too."""
    if math.prod(size_of(capture)) < 4 * SMALLEST_HALVED:
        return True
    spectrum = to_cosine(capture.mean(1, keepdim=True))
    frequencies = cosine_frequencies(size_of(capture)).to(spectrum)
    band = spectrum[0, 0][(frequencies > 0.125) & (frequencies < 0.16)]
    return bool(band.square().median() / MEDIAN_SQUARE > 2.5 * noise_floor(spectrum))
