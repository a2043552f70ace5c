"""Tells results, which a later run may replace, from users' data.

A result ends in a seal: the CRC-32 of all before it, spelt in 32 spaces and tabs, which ordinary readers pass over.
"""

import os
import re
import zlib
from pathlib import Path

from lensnet.errors import OutputError
from lensnet.io.files import check_writable, replacing

_LENGTH, _BLOCK = 32, 1 << 20
# Video containers hold nothing but chunks, so there the seal fills one that is meant to be skipped.
_PADDING = {".mp4": b"\0\0\0\x28free", ".mov": b"\0\0\0\x28free", ".avi": b"JUNK\x20\0\0\0", ".mkv": b"\xec\xa0"}


def check_replaceable(path: Path, *, overwrite: bool) -> None:
    """As `check_writable`, but an unchanged result may be replaced."""
    check_writable(path, overwrite=True)
    if not overwrite and path.exists() and not _is_sealed(path):
        raise OutputError(f"{path} exists, and is not an unchanged result. Choose another output, or pass --overwrite.")


def write_result(path: Path, content: bytes) -> None:
    if path.suffix.lower() == ".csv":  # an empty last column holds the seal, so that no value changes
        content = re.sub(rb'("[^"]*")|\r?\n|\Z', lambda found: found[1] or b"," + found[0], content.rstrip(b"\r\n"))
    with replacing(path) as partial:
        partial.write_bytes(content)
        seal(partial)


def seal(path: Path) -> None:
    with path.open("ab", buffering=0) as file:
        file.write(_PADDING.get(path.suffix.lower(), b""))
        file.write(_spelt_checksum(path, path.stat().st_size))


def _is_sealed(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK) or (size := path.stat().st_size - _LENGTH) < 0:
        return False
    with path.open("rb") as file:
        file.seek(size)
        end = file.read()
    return end.isspace() and end == _spelt_checksum(path, size)


def _spelt_checksum(path: Path, size: int) -> bytes:
    checksum = zlib.crc32(b"lensnet")
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK):
            checksum = zlib.crc32(file.read(min(_BLOCK, size - start)), checksum)
    return f"{checksum:032b}".replace("0", " ").replace("1", "\t").encode()
