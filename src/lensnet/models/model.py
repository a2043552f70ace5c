"""Joins a reader, a reconstructor and a display, to go from a raw capture to a picture."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lensnet.budget import Progress, Reporter, silent
from lensnet.data.pairs import digest
from lensnet.devices import choose_device, enough_memory, uses_bfloat16
from lensnet.errors import ImageError, SettingsError, note
from lensnet.io.files import PathLike, check_writable
from lensnet.io.pixels import Image, as_batch
from lensnet.io.reading import Reader, Source, name_of
from lensnet.models.file import write_model_file
from lensnet.models.methods import describe_structure
from lensnet.models.statistics import CaptureStatistics
from lensnet.optics.display import Display, colour_cast
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, Framing, scale_box
from lensnet.optics.projection import Section
from lensnet.optics.resampling import match_channels, to_array, to_tensor
from lensnet.solvers.mending import Mender
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.solvers.reconstructor import Reconstructor

_EXPOSURE_PACE = 0.05  # of the way to its own exposure that each frame of a video goes


@dataclass
class Continuity:
    """What one frame of a video hands on to the next."""

    still: bool = False  # there is no next frame, so the solver may take longer
    shape: tuple[int, ...] = ()
    solver: Reconstructor | None = None
    mender: Mender | None = None
    light: Tensor | None = None
    exposure: Tensor | None = None
    axes: list[int] = field(default_factory=list)  # reversed; a dim frame may not show it
    changes: set[str] = field(default_factory=set)  # all that was done, for a protocol

    def tell(self, changes: dict[str, str]) -> None:
        self.changes |= changes.keys() - {""}
        for sentence in changes.values():
            note(sentence)


@dataclass(eq=False)
class Model:
    """Call it on a capture, or on a batch of them. `module` is the same as a plain `torch.nn.Module`."""

    method: str
    module: Reconstructor = field(repr=False)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    statistics: CaptureStatistics | None = field(default=None, repr=False)
    reader: Reader = field(default_factory=Reader, repr=False)
    display: Display = field(default_factory=Display, repr=False)
    exposure: float | None = None  # the user's: captures are divided by it, and nothing else changes their level
    device: torch.device = field(default=torch.device("cpu"))
    bfloat16: bool = False
    section: Section = field(default_factory=Section, repr=False)

    def __post_init__(self) -> None:
        self.module.eval()

    def to(self, device: str = "auto", precision: str = "auto") -> "Model":
        """Under `auto`, a network runs in bfloat16 if the hardware gains and its own scores were seen to hold."""
        self.device = choose_device(device)
        holds = precision == "bfloat16" or self.provenance.get("precision") == "bfloat16"
        self.bfloat16 = uses_bfloat16(precision, self.device) and holds and not isinstance(self.module, PsfDeconvolver)
        self.module.to(self.device)
        return self

    def __call__(self, capture: Source | Sequence[Source], progress: Reporter = silent) -> Image:
        """H x W x C float32; for a list or an N x H x W x C array, N of them."""
        if isinstance(capture, list | tuple) or getattr(capture, "ndim", 0) == 4:
            named = ((self.reader(one), name_of(one, "The capture")) for one in capture)  # type: ignore[union-attr]
            return as_batch([self.reconstruct(*one, past=Continuity(still=True)) for one in named])
        return self.reconstruct(self.reader(capture), name_of(capture, "The capture"), progress)  # type: ignore[arg-type]

    def stream(self, frames: Iterable[Source]) -> Iterator[Image]:
        """A picture for each frame of a video or a live camera, as it comes, at a steady exposure."""
        past = Continuity()
        return (self.reconstruct(self.reader(one, "A frame"), name_of(one, "A frame"), past=past) for one in frames)

    def reconstruct(
        self, capture: Image, name: str | Path, progress: Reporter = silent, past: Continuity | None = None
    ) -> Image:
        """One capture that is already read; messages call it `name`."""
        with enough_memory():
            for done, picture in self.iterate(capture, name, past):  # noqa: B007
                progress(Progress("Solving", done))
            return picture()

    @torch.no_grad()
    def iterate(
        self, capture: Image, name: str | Path, past: Continuity | None = None
    ) -> Iterator[tuple[float, Callable[[], Image]]]:
        """As the work goes on, the share that is done and a function that gives the picture so far.

        Pictures with a `past` must be of one size, so they are cropped to the field of view and not to their subject.
        """
        alone, past, tensor = past is None, past or Continuity(still=True), to_tensor(capture)[None]
        self.module.check(tensor, str(name))
        tensor = self._corrected(tensor, name, past).to(self.device)
        if past.shape != capture.shape or past.solver is None:
            past.shape, past.solver, past.light, past.exposure = capture.shape, None, None, None
        solver, last_exposure = past.solver or self.module.suited_to(tensor), past.exposure
        measurement, scale = solver.preprocess(tensor)
        size = solver.framing.picture_size(tensor)
        view = self.view(tensor if alone else None, size) if self.display.crop else None
        if solver.exposes and not (self.display.linear or self.exposure) and solver.is_dark(measurement):
            note(f"{name} holds no light above its noise, so its picture is black. To solve it anyway, pass --linear.")
            yield 1.0, partial(self._shown, torch.zeros(*tensor.shape[:2], 1, 1), tensor, view)
            return
        if not past.solver and (adapted := self.module.adapted_to(tensor, past.still, self.display.linear)) != solver:
            solver, (measurement, scale) = adapted, adapted.preprocess(tensor)
        if past.mender is None and (watched := solver.watched()):
            past.mender = Mender(watched)
        if past.mender:
            measurement, changes = past.mender(measurement, str(name))
            past.tell(changes)
        past.solver, steps = solver, solver.steps(measurement, scale, past.light)

        @torch.no_grad()
        def picture(light: Tensor) -> Image:
            light, metered = self.section(light, solver.framing.channels)
            exposure = None if self.display.linear else self._exposure(solver, metered, last_exposure, name, past)
            return self._shown(solver.develop(light, exposure, size), tensor, view)

        while True:  # the caller's code between the steps must not run in bfloat16
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
                if (step := next(steps, None)) is None:
                    return
            if not step[1].sum().isfinite():
                raise ImageError(f"The values of {name} overflow this model. Check the capture, and any --exposure.")
            past.light = step[1]
            yield step[0], partial(picture, step[1])

    @torch.no_grad()
    def view(self, capture: Tensor | None, size: Size) -> Box:
        """What `crop` keeps of a picture of `size`: the subject of a 1 x C x H x W capture, or the field of view."""
        if capture is not None and (subject := self.module.subject(capture.to(self.device))):
            return scale_box(subject, size_of(capture), size)
        return self.module.field_of_view(size)

    @property
    def framing(self) -> Framing:
        return self.module.framing

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters())

    @torch.no_grad()
    def psf(self) -> Image:
        """The PSF as the camera would record a point at the scene's centre, with its peak at 1."""
        if (psf := self.module.psf()) is None:
            raise SettingsError(f"The method {self.method} has no PSF.")
        return to_array(self.framing.as_point_source(match_channels(psf.cpu(), self.framing.channels)))

    def describe(self) -> dict[str, Any]:
        """What the model file's metadata holds."""
        from importlib.metadata import version

        known = self.statistics
        return {
            "method": self.method,
            "framing": asdict(self.framing),
            "structure": describe_structure(self.method, self.module),
            "statistics": known and {"units": asdict(known.units), "evidence": known.evidence},
            "reader": asdict(self.reader),
            "display": asdict(self.display),
            "exposure": self.exposure,
            "provenance": {"lensnet": version("lensnet")} | self.provenance,
        }

    def tensors(self) -> dict[str, Tensor]:
        known = self.statistics
        remembered = {"statistics.pattern": known.pattern, "statistics.digests": known.digests} if known else {}
        return self.module.state_dict() | remembered

    def signature(self) -> str:
        """Tells one camera from another."""
        return f"{digest(self.psf()):016x}"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        check_writable(Path(path), overwrite=overwrite)
        write_model_file(Path(path), self.describe(), self.tensors(), overwrite)

    def _corrected(self, capture: Tensor, name: str | Path, past: Continuity) -> Tensor:
        if self.statistics:
            axes, changes = self.statistics.reversals(capture, self.framing, name)
            past.tell(changes)
            past.axes = axes or past.axes
            capture = capture.flip(past.axes) if past.axes else capture
        if self.exposure:
            past.changes.add(f"divided by the given exposure of {self.exposure:g}")
            return capture / self.exposure
        if self.module.exposes:
            return capture
        if self.statistics:
            capture, changes = self.statistics.in_usual_unit(capture, name)
            past.tell(changes)
        elif (level := float(capture.mean())) > 2 and "imported" in self.provenance:
            raise ImageError(f"{name} has a mean of {level:.3g}. Give fractions of full scale, or --exposure.")
        return capture

    def _exposure(
        self, solver: Reconstructor, light: Tensor, last: Tensor | None, name: str | Path, past: Continuity
    ) -> Tensor:
        """For each colour, under a white balance."""
        cast = colour_cast(solver.camera, light) if self.display.white_balance else light.new_ones(())
        if self.exposure:
            return cast
        own = solver.exposure(light / cast)
        if not self.module.exposes:
            if own > 1:
                sentence = f"{name} holds light beyond the model's white, so its picture was exposed down."
                past.tell({"exposed down, as their light passed white": f"{sentence} --exposure 1 would clip it."})
            return own * cast
        past.changes.add("exposed for their own highlights")
        own = own * cast
        if last is None or own.mean() > 4 * last.mean():  # after darkness it would be far too low to creep up from
            last = own
        past.exposure = last.lerp(own, _EXPOSURE_PACE)
        return last

    def _shown(self, pictures: Tensor, capture: Tensor, view: Box | None) -> Image:
        size = self.framing.picture_size(capture)
        picture = match_channels(pictures[0], min(capture.shape[1], pictures.shape[1])).expand(-1, *size)
        return to_array(self.display.apply(picture, view))
