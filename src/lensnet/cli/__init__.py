"""The command line: parsing and presentation."""

import ctypes
import gc
import io
import os
import platform
import signal
import sys
from typing import cast

from lensnet.cli.commands import app
from lensnet.cli.display import printable
from lensnet.errors import LensnetError


def main() -> None:
    gc.disable()  # until the command is imported
    _keep_freed_memory()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so temporary files are removed
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # a file that it cannot decode gets our message
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    for stream in (sys.stdout, sys.stderr):  # a redirected one on Windows cannot spell every file's name
        cast(io.TextIOWrapper, stream).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="lensnet")
    except LensnetError as error:
        sys.exit(printable(f"Error: {error}"))


def _keep_freed_memory() -> None:
    """glibc hands large blocks back at once, so every big temporary tensor would cost page faults.

    Only the command line does this: a library must not change its host's allocator.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 1 << 28)
