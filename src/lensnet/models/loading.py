"""Models from their files, which are not trusted."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lensnet.devices import seeded
from lensnet.errors import ModelFileError, SettingsError
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader
from lensnet.models.exposure import UsualExposure
from lensnet.models.file import TRAINING_PREFIX, damaged, read_model_file
from lensnet.models.fingerprint import pattern_size
from lensnet.models.methods import STORED
from lensnet.models.model import Habits, Model
from lensnet.models.presentation import Presentation
from lensnet.models.psf_model import PsfModel
from lensnet.optics.framing import Framing
from lensnet.settings import build_settings
from lensnet.solvers.deconvolver import Deconvolver


def load(path: PathLike, *, device: str = "auto", precision: str = "auto") -> Model:
    """Open a file that `calibrate`, `train`, `import` or `save` wrote."""
    path = Path(path)
    description, tensors = read_model_file(path)
    return build_model(description, tensors, path).to(device, precision)


def build_model(description: Mapping[str, Any], tensors: dict[str, Tensor], path: Path) -> Model:
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(TRAINING_PREFIX)}
    try:
        method = description["method"]
        if method not in STORED:
            raise ModelFileError(f"{path} holds the method {method!r}, which this version lacks. Upgrade lensnet.")
        framing = build_settings(Framing, description["framing"], "framing")
        habits = description["habits"] and _habits(description["habits"], tensors.pop("habits.pattern"), framing)
        # The discarded first weights must not use up the caller's seed.
        with seeded(0), _Allowance(3 * sum(tensor.numel() for tensor in tensors.values()) + 10**6):
            module = STORED[method].build(framing, description["structure"])
        module.load_state_dict(tensors)
        return (PsfModel if isinstance(module, Deconvolver) else Model)(
            method,
            module,  # type: ignore[arg-type]
            framing,
            dict(description["provenance"]),
            habits or None,
            build_settings(Reader, description["reader"], "reader"),
            build_settings(Presentation, description["presentation"], "presentation"),
        )
    except (SettingsError, LookupError, TypeError, ValueError, RuntimeError, AttributeError, ArithmeticError) as error:
        raise damaged(path) from error


def _habits(values: Mapping[str, Any], pattern: Tensor, framing: Framing) -> Habits:
    colour, down, across = map(float, values["evidence"])
    height, width = (length // framing.binning for length in framing.capture_size)
    if pattern.shape != (framing.channels, *pattern_size((height, width))):
        raise ValueError("the pattern does not fit the captures")
    return Habits(build_settings(UsualExposure, values["exposure"], "exposure"), pattern, (colour, down, across))


class _Allowance(TorchFunctionMode):
    """Stops a description from asking for far more memory than the file's own tensors take.

    It also skips drawing random weights, which are about to be replaced.
    """

    _MAKERS = (torch.empty, torch.zeros, torch.ones, torch.rand)

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.left = numbers

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is nn.init.kaiming_uniform_:
            return None
        if func in self._MAKERS and args:
            self.left -= math.prod(args if isinstance(args[0], int) else args[0])
            if self.left < 0:
                raise ValueError("the description asks for more than the file holds")
        return func(*args, **(kwargs or {}))
