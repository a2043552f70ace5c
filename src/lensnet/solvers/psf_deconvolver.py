"""A photograph of a point source as a way to make cameras: one for each size of capture, at the resolution it needs."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lensnet.errors import ImageError, note
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, cosine_frequencies, size_of, to_cosine
from lensnet.optics.framing import Box, Framing, scale_box
from lensnet.optics.point_source import are_unlike, clean_psf, field_of_view, imprint, is_dark
from lensnet.optics.resampling import (
    MOST_PIXELS,
    binned_size,
    centre,
    is_same_frame,
    match_channels,
    radial_offsets,
    shrink,
    within,
)
from lensnet.optics.subject import FEWEST_PIXELS
from lensnet.optics.tone import from_srgb
from lensnet.precomputed import Precomputed
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.noise import MEDIAN_SQUARE, noise_floor
from lensnet.solvers.prior import LEVEL, Prior
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.self_calibration import SCOUTED_SIDE, SelfCalibration
from lensnet.solvers.subject import SubjectDeconvolver

# What `auto` assumes of a real camera, beyond its PSF. The values were chosen on DiffuserCam pairs.
_MARGIN = 0.05  # of the frame: light from just outside it reaches the sensor too
CORNER_LOSS = 0.5  # every sensor sees oblique light more dimly
_IDEAL_STEPS = 30  # a camera that is trusted further takes longer to invert
_GAMMAS_MISFIT = 0.85  # undoing a gamma that is there leaves about half the misfit; one that is not, over all of it

SMALLEST_HALVED = 160**2
_SPARE_LINES = 4  # by which two programs' crops of one sensor differ
_MOST_AROUND_SUBJECT = 1_000_000  # pixels of the sensor, which keeps a subject's solve within two seconds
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
        self._decoded = Precomputed[PsfDeconvolver]()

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
        source = PsfDeconvolver(settings, self._less_dark(), torch.empty(0), torch.empty(0))
        return source._make(size, size, channels, settings.method == "auto")

    def forward(self, captures: Tensor) -> Tensor:
        parts = captures.split(1) if self.settings.method == "auto" else [captures]
        return torch.cat([self.adapted_to(part, still=True)(part) for part in parts])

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
        size, finest = size_of(captures), self._finest(captures)
        if binning := self.settings.binning:
            working = min(binned_size(size, binning), finest)
            if min(working) < 8 or math.prod(working) > _MOST_SOLVED:
                raise ImageError(
                    f"--binning {binning} would solve {_text(working)} pixels. "
                    f"Give one that leaves from 8 a side to {_MOST_SOLVED // 10**6} million in all."
                )
        else:
            working = within(finest, MOST_PIXELS)
            if self.settings.method == "auto" and not _holds_fine_detail(shrink(captures[:1], working)):
                working = binned_size(working, 2)
        return self._at(captures, working, self.settings.method == "auto")

    def adapted_to(self, capture: Tensor, still: bool, linear: bool = False) -> Deconvolver:
        solver, settings = self.suited_to(capture), self.settings
        if settings.adapts and math.prod(solver.camera.sensor) >= FEWEST_PIXELS:
            solver = self._adapted(capture, solver.camera.sensor, still, linear)
        if (size := size_of(capture)) != (working := solver.camera.sensor) and not settings.binning:
            note(f"Captures of {_text(size)} were binned to {_text(working)} for solving. To choose, pass --binning.")
        return solver

    def subject(self, capture: Tensor) -> Box | None:
        """Whatever the method, so that all their pictures have one crop."""
        _, scout = self.for_files_like(capture)
        return scale_box(box, scout.coarse.sensor, size_of(capture)) if scout and (box := scout.subject()) else None

    def for_files_like(self, capture: Tensor) -> tuple["PsfDeconvolver", SelfCalibration | None]:
        """Itself, or its twin that undoes a gamma; and the scout that tells, if the capture is large enough."""
        if math.prod(working := within(self._finest(capture), MOST_PIXELS)) < FEWEST_PIXELS:
            return self, None
        scout = self._scout(capture, working)
        return self._without_gamma(capture, scout) or (self, scout)

    def _adapted(self, capture: Tensor, working: Size, still: bool, linear: bool) -> Deconvolver:
        """A small subject is solved again on finer pixels. For any other scene the PSF is refitted, if in doubt."""
        source, scout = self, self._scout(capture, working)
        if not linear and (decoded := self._without_gamma(capture, scout)):
            source, scout = decoded
            note("The gamma of a picture file was undone, as that explains the capture better. Raw files give more.")
        plain, box, frame = source._at(capture, working, real=True), scout.lone_subject(), scout.coarse.sensor
        if not box and are_unlike(plain.camera.psfs):  # their mean explains no capture, however good they are
            scout = source._scout(capture, working, one_band=True)
        if not still and (box or not scout.doubt()):  # the next frame may show a field that this one hid
            return plain
        solver: Deconvolver
        if box:
            finest = self._finest(capture)
            most = min(_MOST_AROUND_SUBJECT, MOST_PIXELS * math.prod(frame) // (box[2] * box[3]))
            fine = working if self.settings.binning else max(within(finest, most), working)
            finer = source._at(capture, fine, real=False)
            solver = SubjectDeconvolver(plain, finer, scale_box(box, frame, fine), scout.clutter(box) * (not linear))
        else:
            settings = replace(plain.settings, iterations=0 if scout.doubt() else _IDEAL_STEPS)
            solver = Deconvolver(scout.refitted_to_one(), plain.prior, settings)
        solver.encoded = source.encoded
        return solver.eval()

    def _scout(self, capture: Tensor, working: Size, one_band: bool = False) -> SelfCalibration:
        solver = self._at(capture, working, real=True)
        return SelfCalibration(solver.camera, solver.preprocess(capture)[0], SCOUTED_SIDE, one_band)

    def _without_gamma(
        self, capture: Tensor, scout: SelfCalibration
    ) -> tuple["PsfDeconvolver", SelfCalibration] | None:
        """Its twin for files with a gamma, and that one's scout, if it explains the capture clearly better."""
        if not _has_8_bits(capture):
            return None
        twin = self._decoded.get(self, self._twin)
        other = twin._scout(capture, scout.camera.sensor)
        closer = other.misfit() / other.contrast() < _GAMMAS_MISFIT * scout.misfit() / scout.contrast()
        return (twin, other) if closer and other.unexplained() < scout.unexplained() else None

    def _twin(self) -> "PsfDeconvolver":
        frames = self.point_source, self.dark, self.background
        twin = PsfDeconvolver(self.settings, *(from_srgb(frame) if _has_8_bits(frame) else frame for frame in frames))
        twin.encoded, twin._cropped = True, self._cropped
        return twin

    def _finest(self, captures: Tensor) -> Size:
        if (size := size_of(captures)) not in self._cropped:
            self.check(captures[:1], "The capture")
        return size if self._cropped[size] else min(size, size_of(self.point_source))

    def _at(self, captures: Tensor, working: Size, real: bool) -> Deconvolver:
        size, channels = size_of(captures), captures.shape[1]
        if (key := (size, working, channels, real, self._cropped[size], captures.device)) not in self._made:
            solver = self._make(size, working, channels, real).to(captures.device).eval()
            solver.encoded, self._made[key] = self.encoded, solver
        return self._made[key]

    def _make(self, size: Size, working: Size, channels: int, real: bool) -> Deconvolver:
        """A `real` camera has a margin and a falloff. The classical solvers get their papers': one convolution."""
        psf = self._on_frame(self.psf(), size) if (cropped := self._cropped.get(size)) else self._less_dark()
        psf = clean_psf(shrink(psf[None], working)[0], channels, floor=not cropped).cpu()
        camera = Camera.from_psf(psf, channels, binned_centre(size, working), _MARGIN * real, LEVEL)
        if real:
            distance = radial_offsets(working).square().sum(0)[None, None]
            camera.assumed_falloff = 1 / (1 + CORNER_LOSS * camera.to_field(distance)[0])
        return self._around(camera, size, Deconvolver)

    def _around(self, camera: Camera, size: Size, kind: type[Deconvolver]) -> Deconvolver:
        """With the black of captures of `size`, the natural prior and these settings."""
        if (black := self.background if self.background.numel() else self.dark).numel():
            camera.black = camera.binned(self._black_on_frame(black, size)[None].cpu())[0]
        prior = Prior.natural(camera.field, camera.sensor, camera.framing.channels)
        return kind(camera, prior, replace(self.settings, binning=0))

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

    def _black_on_frame(self, black: Tensor, size: Size) -> Tensor:
        """One that was cut as the PSF was has its usual level beyond the cut."""
        if not (self._cropped.get(size) and size_of(black) == size_of(self.point_source)):
            return black
        level = black.flatten(1).median(1).values[:, None, None]
        return centre(black - level, size) + level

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


def binned_centre(size: Size, working: Size) -> tuple[float, float]:
    """The frame's centre is the middle pixel of the capture, which binning moves off the grid."""
    row, column = ((n // 2 + 0.5) * few / n - 0.5 for n, few in zip(size, working, strict=True))
    return row, column


def _has_8_bits(image: Tensor) -> bool:
    counts = torch.atleast_2d(image)[..., ::7, ::7] * 255
    return bool(image.numel() and counts.max() <= 255 and (counts - counts.round()).abs().max() < 1e-3)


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
