"""A PSF or a model file as the viewer has it open, and the options that a view of it stands for."""

from dataclasses import asdict, dataclass
from typing import Any

from lensnet.models.model import Model
from lensnet.models.sources import is_model_file
from lensnet.models.volumes import count_planes
from lensnet.optics.display import Display
from lensnet.optics.projection import Section
from lensnet.options import Rescaling
from lensnet.solvers.deconvolver import SOLVERS, SolverSettings
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.solvers.separable import SeparableDeconvolver
from lensnet.viewer.captures import Given
from lensnet.viewer.controls import ADJUSTING, View, checked, in_page_words

OWN_METHOD = "model"
_UNSET = dict.fromkeys(("exposure", "plane", *Rescaling.__annotations__))
_DEFAULTS = asdict(SolverSettings()) | asdict(Display()) | asdict(Section()) | _UNSET
_SOLVING = (*SolverSettings.__annotations__, *Rescaling.__annotations__)  # fixed in a model
_OF_A_PHOTOGRAPHED_PSF = ("binning", "psf_frame", *Rescaling.__annotations__)


@dataclass(frozen=True)
class OpenedCamera:
    file: Given
    model: Model
    notes: list[str]

    @property
    def saved(self) -> dict[str, Any]:
        """The settings in its file."""
        model, settings = self.model, getattr(self.model.module, "settings", None)
        solver = asdict(settings) if isinstance(settings, SolverSettings) else {"method": OWN_METHOD}
        return _DEFAULTS | solver | asdict(model.display) | {"exposure": model.exposure}

    def keywords(self, view: View, dark: Given | None) -> tuple[str, dict[str, Any]]:
        """Whether the camera is `open_model`'s `model` or its `psf`, and the fewest options that give this view."""
        chosen, saved = _DEFAULTS | checked(view.options, ADJUSTING) | {"method": view.method}, self.saved
        chosen["crop_box"] = saved["crop_box"]  # the page has no control for it
        if view.method == OWN_METHOD:
            chosen |= {name: saved[name] for name in _SOLVING}
        as_saved = all(chosen[name] == saved[name] for name in _SOLVING)
        if view.method == OWN_METHOD or (as_saved and not dark and is_model_file(self.file.path)):
            return "model", {name: value for name, value in chosen.items() if value not in (saved[name], None)}
        changed = {name: value for name, value in chosen.items() if value != _DEFAULTS[name]}
        return "psf", changed | ({"dark": dark.path} if dark else {})

    def describe(self) -> dict[str, Any]:
        module, saved, names = self.model.module, self.saved, [flag.name for flag in ADJUSTING]
        methods = {}
        if saved["method"] == OWN_METHOD:
            own = [name for name in names if name not in _SOLVING]
            methods[OWN_METHOD] = {"label": f"this model ({self.model.method})", "options": own}
        if type(module).with_solver is not Reconstructor.with_solver:  # it has a camera
            taken = [one for one in names if isinstance(module, PsfDeconvolver) or one not in _OF_A_PHOTOGRAPHED_PSF]
            methods |= {name: {"label": name, "options": taken} for name in SOLVERS}
        if count_planes(self.model) > 1:
            del methods["wiener"]
        if isinstance(module, SeparableDeconvolver):
            del methods["admm"]
        automatic = ("iterations", "binning")  # where 0
        return {
            "id": self.file.id,
            "name": self.file.path.name if self.file.name == str(self.file.path) else self.file.name,
            "notes": list(map(in_page_words, self.notes)),
            "methods": methods,
            "method": saved["method"],
            "options": {name: saved[name] or None if name in automatic else saved[name] for name in names},
        }
