"""A reconstructor with all that it needs to go from a raw capture to a picture."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lensnet.devices import choose_device, seeded, uses_bfloat16
from lensnet.errors import ImageError, ModelFileError, SettingsError
from lensnet.io.files import PathLike, check_writable
from lensnet.io.images import Image, load_image
from lensnet.methods import STORED
from lensnet.model_file import damaged, read_model_file, write_model_file
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.settings import build_settings
from lensnet.solvers.calibrated import CalibratedInverse

Capture = PathLike | np.ndarray


@dataclass(eq=False)
class Model:
    """Call it on a capture, or on a batch of them. `module` is the same as a plain `torch.nn.Module`."""

    method: str
    module: nn.Module = field(repr=False)
    framing: Framing
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    device: torch.device = field(default=torch.device("cpu"), init=False)
    bfloat16: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.module.eval()

    def to(self, device: str = "auto", precision: str = "auto") -> "Model":
        """Under `auto`, only a network that was trained and validated in bfloat16 runs in it."""
        self.device = choose_device(device)
        self.bfloat16 = uses_bfloat16(precision, self.device) and self.provenance.get("precision") == "bfloat16"
        self.module.to(self.device)
        return self

    def __call__(self, capture: Capture | Sequence[Capture]) -> Image:
        """H x W x C float32 in [0, 1]; for a list or an N x H x W x C array, N of them."""
        if isinstance(capture, list | tuple) or (isinstance(capture, np.ndarray) and capture.ndim == 4):
            if len(capture) == 0:
                raise ImageError("The batch is empty. Give at least one capture.")
            return np.stack([self(one) for one in capture])
        name = "The capture" if isinstance(capture, np.ndarray) else str(capture)
        return self.reconstruct(load_image(capture, name), name)  # type: ignore[arg-type]

    def reconstruct(self, capture: Image, name: str) -> Image:
        """One capture that is already read; errors call it `name`."""
        self.framing.check(capture, name)
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            return to_array(self.module(to_tensor(capture)[None].to(self.device))[0].clamp(0, 1))

    @property
    def calibration(self) -> CalibratedInverse | None:
        return next((part for part in self.module.modules() if isinstance(part, CalibratedInverse)), None)

    def psf(self) -> Image:
        """The PSF as the camera would record a point at the scene's centre, with its peak at 1."""
        with torch.no_grad():
            psf: Tensor = self.module.psf()  # type: ignore[operator]
            psf = self.framing.to_capture(psf[None].cpu())[0].relu()
        return to_array(psf / psf.max().clamp(min=1e-20))

    def describe(self) -> dict[str, Any]:
        """What the model file's metadata holds."""
        if self.method not in STORED:
            raise SettingsError(f"The method {self.method} has nothing to save. Keep its PSF instead.")
        return {
            "method": self.method,
            "framing": asdict(self.framing),
            "structure": STORED[self.method].describe(self.module),
            "provenance": {"lensnet": version("lensnet")} | self.provenance,
        }

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        check_writable(Path(path), overwrite=overwrite)
        write_model_file(Path(path), self.describe(), self.module.state_dict())


def load(path: PathLike, *, device: str = "auto", precision: str = "auto") -> Model:
    """Open a file that `calibrate`, `train` or `import` wrote."""
    path = Path(path)
    description, tensors = read_model_file(path)
    try:
        method = description["method"]
        if method not in STORED:
            raise ModelFileError(f"{path} holds the method {method!r}, which this version lacks. Upgrade lensnet.")
        framing = build_settings(Framing, description["framing"], "framing")
        with seeded(0):  # the discarded first weights must not use up the caller's seed
            module = STORED[method].build(framing, description["structure"])
        module.load_state_dict(tensors)
        model = Model(method, module, framing, dict(description["provenance"]))
    except (SettingsError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged(path) from error
    return model.to(device, precision)
