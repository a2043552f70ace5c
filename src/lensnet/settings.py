"""Frozen dataclasses from TOML or JSON, with every key and type checked."""

import dataclasses
import math
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lensnet.errors import SettingsError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise SettingsError(f"{path} is not TOML in UTF-8: {error}. Correct it, or save it as UTF-8.") from error


def build_settings[Settings](kind: type[Settings], values: Mapping[str, Any], source: str = "") -> Settings:
    """`source` says in errors where the values came from, if that is not the command."""
    place, types = source or "The command", typing.get_type_hints(kind)
    for key, value in values.items():
        if key not in types:
            raise SettingsError(f"{place} has the unknown key {key!r}. The keys are: {', '.join(types)}.")
        if not _fits(value, types[key]):
            choices = typing.get_args(types[key]) or [types[key]]
            wanted = " or ".join(getattr(choice, "__name__", str(choice)) for choice in choices)
            raise SettingsError(f"{place} gives {key} the value {value!r}. Give {wanted}.")
    try:
        return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()})
    except SettingsError as error:
        raise SettingsError(f"{source}: {error}" if source else str(error)) from error


def require_range(settings: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        if not low <= (value := getattr(settings, name)) <= high:
            raise SettingsError(f"{name} is {value}. Give a value from {low:g} to {high:g}.")


def keys_of(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}


def _fits(value: Any, kind: Any) -> bool:
    if typing.get_origin(kind) is tuple:
        item_kind = typing.get_args(kind)[0]
        return isinstance(value, list | tuple) and all(_fits(item, item_kind) for item in value)
    if typing.get_origin(kind) is typing.Literal:
        return value in typing.get_args(kind)
    if kind is float:
        return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    return type(value) is kind
