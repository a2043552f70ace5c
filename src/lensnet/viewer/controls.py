"""The page's controls, which are the command line's options less those that name a file or a device."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from lensnet.optics.display import Display
from lensnet.optics.projection import Section
from lensnet.options import Flag, ModelOptions, Placing, Reading, flags
from lensnet.settings import build_settings
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.prior import PRIORS

READING = list(flags(Reading))
_ELSEWHERE = {"method", "crop_box", *Reading.__annotations__, *Placing.__annotations__}
ADJUSTING = [flag for flag in flags(ModelOptions) if flag.kind is not Path and flag.name not in _ELSEWHERE]

_HINTS = get_type_hints(SolverSettings) | get_type_hints(Display) | get_type_hints(Section)
_CHOICES = {name: get_args(hint) for name, hint in _HINTS.items() if get_origin(hint) is Literal} | {
    "prior": ("", *PRIORS),
    "bayer": ("", *next(flag.metavar for flag in READING if flag.name == "bayer").split("|")),
}
_ON_PAGE = {flag.name for flag in READING + ADJUSTING} | {"method", "dark"}


@dataclass(frozen=True)
class View:
    """What one pane shows."""

    capture: str
    method: str  # a solver, or the model's own, or "capture", "psf" or "scene" for those as they are
    options: dict[str, Any] = field(default_factory=dict)


def checked(values: Mapping[str, Any], declared: list[Flag]) -> dict[str, Any]:
    """Those that the page has set."""
    given = {name: value for name, value in values.items() if value is not None and value != ""}
    build_settings(make_dataclass("Options", [(flag.name, flag.kind, None) for flag in declared]), given, "The page")
    return given


def describe(flag: Flag) -> dict[str, Any]:
    return {
        "name": flag.name,
        "label": _label(flag.name),
        "help": in_page_words(flag.help.removeprefix("With --psf: ")),
        "kind": "checkbox" if flag.kind is bool else "text" if flag.kind is str else "number",
        "choices": _CHOICES.get(flag.name),
    }


def in_page_words(message: str) -> str:
    """The library's messages advise options. On the page those are controls."""

    def control(match: re.Match[str]) -> str:
        name = match["flag"].replace("-", "_")
        if name not in _ON_PAGE:
            return match[0]
        verb = {None: "", "Give ": "Set ", "Pass ": "Set "}.get(match["verb"], "set ")
        return f"{verb}“{_label(name)}”" + (" to" if verb and match["value"] is not None else "")

    pattern = r"(?P<verb>\b(?:[Gg]ive|[Pp]ass) )?(?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?P<value>(?= \w))?"
    return re.sub(pattern, control, message.removeprefix("The command: "))


def _label(name: str) -> str:
    return "Dark frame" if name == "dark" else name.replace("_", " ").capitalize().replace("Psf", "PSF")
