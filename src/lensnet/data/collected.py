"""What a folder from `lensnet collect` says of its pairs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lensnet.errors import PairsError
from lensnet.io.reading import list_images

RECORD, DARK = "collection.json", "dark"
_KEYS = {"scene_size", "exposure", "automatic_exposure", "averaged", "signatures"}


@dataclass(frozen=True)
class Collected:
    """The scenes are what a screen was given to show."""

    dark: Path | None  # a capture of the black screen
    averaged: int  # frames, in each pattern's capture
    automatic_exposure: bool


def pattern_name(number: int) -> str:
    return f"pattern-{number:04}"


def is_pattern(name: str) -> bool:
    return re.fullmatch(r"pattern-[0-9]{4,}", name) is not None


def read_record(folder: Path) -> dict[str, Any] | None:
    """None if there is none, or if the file of that name is somebody else's."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    ours = isinstance(record, dict) and record.keys() >= _KEYS
    return record if ours else None


def read_collected(folder: Path) -> Collected | None:
    if (record := read_record(folder)) is None:
        return None
    if type(averaged := record["averaged"]) is not int or averaged < 1:
        raise PairsError(f"{folder / RECORD} is damaged. Remove it.")
    dark = next((path for path in list_images(folder) if path.stem == DARK), None)
    return Collected(dark, averaged, bool(record["automatic_exposure"]))
