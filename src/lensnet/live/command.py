"""A command that takes one picture each time it is run."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lensnet.errors import CameraError, ImageError
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader, list_images
from lensnet.live.source import FrameSource

_FILE = "{}"
# How files begin. All others are tried as PNG, whose reader also knows JPEG, BMP, PNM and WebP by their content.
_SIGNATURES = {b"II": ".tif", b"MM": ".tif", b"\x93NUMPY": ".npy"}


class CommandSource(FrameSource):
    """The picture goes to standard output, or to a file that the words name as `{}` with a suffix."""

    remedy = f"Run it by itself, and check that it writes one picture to standard output or to {_FILE}.png, and ends."
    patience = 60.0  # a still takes seconds, and ssh may ask for a password

    def __init__(self, words: Sequence[str], reader: Reader) -> None:
        self.name, self._words, self._reader = f"The command {Path(words[0]).name}", words, reader
        self._running: subprocess.Popen[bytes] | None = None

    def read(self) -> Image:
        with tempfile.TemporaryDirectory(prefix="lensnet-") as scratch:
            stem = Path(scratch) / "frame"
            output = self._run([word.replace(_FILE, str(stem)) for word in self._words])
            # `rpicam-still --raw` writes a DNG beside the picture that it was asked for.
            files = sorted(list_images(stem.parent), key=lambda path: path.suffix.lower() != ".dng")
            if not files:
                if not output:
                    raise CameraError(f"{self.name} wrote no picture. {self.remedy}")
                suffix = next((suffix for start, suffix in _SIGNATURES.items() if output.startswith(start)), ".png")
                files = [stem.with_suffix(suffix)]
                files[0].write_bytes(output)
            try:
                return self._reader(files[0])
            except ImageError as error:
                raise CameraError(f"{self.name}: {str(error).replace(str(files[0]), 'its picture')}") from error

    def interrupt(self) -> None:
        if self._running is not None:
            self._running.kill()

    def _run(self, words: list[str]) -> bytes:
        # Files, not pipes: a child of the command, such as ssh's shared connection, may hold a pipe open for ever.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                self._running = process = subprocess.Popen(
                    words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
                )
                status = process.wait(self.patience)
            except OSError as error:
                raise CameraError(f"{self.name} cannot be run: {error.strerror}. Check its name.") from error
            except subprocess.TimeoutExpired as error:
                process.kill()
                process.wait()
                raise CameraError(f"{self.name} did not end in {self.patience:g} s. {self.remedy}") from error
            output.seek(0)
            errors.seek(0)
            if status:
                said = errors.read().decode(errors="replace").strip().splitlines() or [f"status {status}"]
                raise CameraError(f"{self.name} failed ({said[-1][:300]}). {self.remedy}")
            return output.read()
