"""Commands for the user to copy."""

import os
import re
import shlex
from typing import Any


def command_line(command: str, *arguments: object, **options: Any) -> str:
    """`lensnet COMMAND ...`, quoted for this system's shell. Options are the Python function's keywords."""
    words = ["lensnet", command, *map(_as_value, arguments)]
    for name, value in options.items():
        flag = "-o" if name == "output" else "--" + name.replace("_", "-")
        values = map(_as_value, value if isinstance(value, tuple) else [value])
        words += [flag if value else f"--no-{flag[2:]}"] if isinstance(value, bool) else [flag, *values]
    return " ".join(map(_for_windows, words)) if os.name == "nt" else shlex.join(words)


def _for_windows(word: str) -> str:
    """Double quotes suit both its shells, except where they would expand something. Then it is PowerShell's way."""
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    if re.search('[$`%!"\u201c-\u201e]', word):
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'


def _as_value(value: object) -> str:
    """A file's name must not be read as an option."""
    return f"./{value}" if isinstance(value, str | os.PathLike) and str(value).startswith("-") else str(value)
