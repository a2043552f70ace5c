"""A reconstructor with all that it needs to go from a raw capture to a picture."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lensnet.budget import Reporter, silent
from lensnet.devices import choose_device, uses_bfloat16
from lensnet.errors import ImageError, SettingsError, note
from lensnet.io.files import PathLike, check_writable
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader, Source
from lensnet.metrics.fidelity import psnr
from lensnet.models.exposure import UsualExposure, find_gain
from lensnet.models.file import write_model_file
from lensnet.models.fingerprint import AXES, reversed_axes
from lensnet.models.methods import STORED
from lensnet.models.presentation import Presentation
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, Framing, scale_box
from lensnet.optics.resampling import bin_pixels, is_same_frame, match_channels, resize, shrink, to_array, to_tensor
from lensnet.solvers.calibrated import CalibratedInverse

_MOST_ENLARGEMENT = 8
_HARMLESS_ROUNDING = 52.0  # dB between precisions; that moves the PSNR of a 32 dB model by under 0.05 dB


@dataclass(frozen=True)
class Habits:
    """What a model remembers of the captures that it was made from."""

    exposure: UsualExposure
    pattern: Tensor  # see `fingerprint`
    evidence: tuple[float, ...]


@dataclass(eq=False)
class Model:
    """Call it on a capture, or on a batch of them. `module` is the same as a plain `torch.nn.Module`."""

    method: str
    module: nn.Module = field(repr=False)
    framing: Framing
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    habits: Habits | None = field(default=None, repr=False)
    reader: Reader = field(default_factory=Reader, repr=False)
    presentation: Presentation = field(default_factory=Presentation, repr=False)
    exposure: float = 0.0  # of captures against those that it was made from; 0 to find it for each
    device: torch.device = field(default=torch.device("cpu"))
    bfloat16: bool = False
    _frames_to_trial: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        self.module.eval()

    def to(self, device: str = "auto", precision: str = "auto") -> "Model":
        """Under `auto`, a network runs in bfloat16 if the hardware gains and its own scores were seen to hold.

        An imported one has no scores, so it is tried on its second capture, beside float32.
        """
        self.device = choose_device(device)
        gains = uses_bfloat16(precision, self.device)
        self.bfloat16 = gains and self.provenance.get("precision") == "bfloat16"
        self._frames_to_trial = 2 * (gains and "imported" in self.provenance)
        self.module.to(self.device)
        return self

    def __call__(self, capture: Source | Sequence[Source], progress: Reporter = silent) -> Image:
        """H x W x C float32 in [0, 1]; for a list or an N x H x W x C array, N of them."""
        if isinstance(capture, list | tuple) or getattr(capture, "ndim", 0) == 4:
            pictures = [self(one) for one in capture]  # type: ignore[union-attr]
            if len({picture.shape for picture in pictures}) != 1:
                raise ImageError("The batch is empty or mixes sizes. Give at least one capture, and all of one size.")
            return np.stack(pictures)
        name = str(capture) if isinstance(capture, str | os.PathLike) else "The capture"
        return self.reconstruct(self.reader(capture), name, progress)  # type: ignore[arg-type]

    def stream(self, frames: Iterable[Source]) -> Iterator[Image]:
        """A picture for each frame of a video or a live camera, as it comes, at a steady exposure."""
        memory: dict[str, Any] = {}
        return (self.reconstruct(self.reader(frame, "A frame"), "A frame", memory=memory) for frame in frames)

    @torch.no_grad()
    def reconstruct(
        self, capture: Image, name: str, progress: Reporter = silent, memory: dict[str, Any] | None = None
    ) -> Image:
        """One capture that is already read; messages call it `name`. `memory` passes from frame to frame."""
        memory = {} if memory is None else memory
        tensor = self._fit(capture, name)
        if "gain" in memory:
            picture = self._run(tensor.flip(memory["axes"]) * memory["gain"])
        else:
            picture, memory["axes"], memory["gain"] = self._adapt(
                tensor, name, capture.shape[:2] != self.framing.capture_size
            )
            if memory["gain"] is None:  # a black frame says nothing of those to come
                del memory["gain"]
        picture = match_channels(picture, min(capture.shape[2], len(picture)))
        if self._stands_for_a_psf and self.framing.scene_size == self.framing.capture_size:
            picture = resize(picture[None], (capture.shape[0], capture.shape[1]))[0].clamp(0, 1)
        return to_array(self.presentation.apply(picture, self.field_of_view(size_of(picture))))

    def iterate(self, capture: Image, name: str) -> Iterator[tuple[float, Callable[[], Image]]]:
        """As the work goes on, the share that is done and a function that gives the picture so far."""
        picture = self.reconstruct(capture, name)
        yield 1.0, lambda: picture

    def field_of_view(self, size: Size) -> Box:
        """In a picture of `size`."""
        return scale_box(self.framing.region, self.framing.scene_size, size)

    @property
    def calibration(self) -> CalibratedInverse | None:
        return next((part for part in self.module.modules() if isinstance(part, CalibratedInverse)), None)

    @property
    def parameter_count(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters())

    def psf(self) -> Image:
        """The PSF as the camera would record a point at the scene's centre, with its peak at 1."""
        with torch.no_grad():
            psf: Tensor | None = self.module.psf()  # type: ignore[operator]
            if psf is None:
                raise SettingsError(f"The method {self.method} has no PSF.")
            psf = self.framing.to_capture(match_channels(psf[None].cpu(), self.framing.channels))[0].relu()
        return to_array(psf / psf.max().clamp(min=1e-20))

    def describe(self) -> dict[str, Any]:
        """What the model file's metadata holds."""
        from importlib.metadata import version

        if self.method not in STORED or not isinstance(self.module, STORED[self.method].kind):
            raise SettingsError(f"{self.method} on this camera cannot be saved. Keep the camera's own file instead.")
        habits = self.habits
        return {
            "method": self.method,
            "framing": asdict(self.framing),
            "structure": STORED[self.method].describe(self.module),
            "habits": habits and {"exposure": asdict(habits.exposure), "evidence": habits.evidence},
            "reader": asdict(self.reader),
            "presentation": asdict(self.presentation),
            "provenance": {"lensnet": version("lensnet")} | self.provenance,
        }

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        check_writable(Path(path), overwrite=overwrite)
        pattern = {"habits.pattern": self.habits.pattern} if self.habits else {}
        write_model_file(Path(path), self.describe(), self.module.state_dict() | pattern)

    @property
    def _stands_for_a_psf(self) -> bool:
        """Trained on simulations alone, so its pictures take each capture's size and colours, as a solver's do."""
        return self.habits is not None and not self.habits.exposure.known

    def _require_frame(self, size: Size, name: str, what: str) -> None:
        own = self.framing.capture_size
        if not is_same_frame(size, own):
            raise ImageError(
                f"{name} is {size[0]}x{size[1]}, but {what} {own[0]}x{own[1]}. "
                "Give the same frame of the sensor, uncropped and unturned, at any resolution."
            )

    def _fit(self, capture: Image, name: str) -> Tensor:
        size, own = (capture.shape[0], capture.shape[1]), self.framing.capture_size
        self._require_frame(size, name, "this camera's captures are")
        if capture.shape[2] < self.framing.channels and not self._stands_for_a_psf:
            raise ImageError(f"{name} is grey, but this camera's captures are in colour. Give the colour file.")
        if _MOST_ENLARGEMENT * size[0] < own[0]:
            raise ImageError(f"{name} is {size[0]}x{size[1]}, far smaller than {own[0]}x{own[1]}. Give the full frame.")
        if size < own:
            note(f"Captures of {size[0]}x{size[1]} are enlarged to this camera's {own[0]}x{own[1]}: detail is lost.")
        tensor = match_channels(to_tensor(capture)[None], self.framing.channels)
        return resize(tensor, own) if size < own else shrink(tensor, own)

    def _adapt(self, capture: Tensor, name: str, resized: bool) -> tuple[Tensor, list[int], float | None]:
        """The picture, with the axes that had to be reversed and the gain that the capture needed."""
        habits, gain = self.habits, 1 / (self.exposure or 1)
        if habits is None:
            if not self.exposure and (level := float(capture.mean())) > 2:
                raise ImageError(f"{name} has a mean of {level:.3g}. Give fractions of full scale, or --exposure.")
            return self._run(capture * gain if gain != 1 else capture), [], gain
        binned = bin_pixels(capture, self.framing.binning)
        found = reversed_axes(binned, habits.pattern, habits.evidence)
        if found is None:
            note(f"{name} lacks the fixed pattern of this camera's sensor. Check that this camera took it.")
        elif found:
            faults = " and ".join(AXES[axis] for axis in found)
            note(f"{name} is {faults} against the captures that the model was made from. That was put right.")
        axes = [axis + 1 for axis in found or []]
        capture = capture.flip(axes) if axes else capture
        if self.exposure:
            return self._run(capture * gain), axes, gain
        gain, picture = find_gain(
            habits.exposure, binned[0], resized, self.framing.region, lambda factor: self._run(capture * factor)
        )
        if gain != 1 and habits.exposure.known:
            note(
                f"{name} has another exposure or bit depth than the model was made from, and was multiplied by "
                f"{gain:.3g}. To take captures as they are, pass --exposure 1."
            )
        return picture, axes, gain if picture.std() > 0.01 else None

    def _run(self, capture: Tensor) -> Tensor:
        def run(bfloat16: bool) -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=bfloat16):
                return self.module(capture.to(self.device)).float().clamp(0, 1).cpu()

        picture = run(self.bfloat16)
        if self.habits and picture.sum().isnan():
            raise ImageError("A capture's values overflow this model. Check the capture, and any --exposure.")
        if self._frames_to_trial:
            self._frames_to_trial -= 1
            if not self._frames_to_trial:
                self.bfloat16 = float(psnr(run(True), picture)) > _HARMLESS_ROUNDING
        return picture[0]
