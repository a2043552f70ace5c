"""Video files, a frame at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from lensnet.errors import ImageError, OutputError
from lensnet.io.files import replacing
from lensnet.io.pixels import Image, as_image, check_shape
from lensnet.io.writing import to_bgr

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".avi": "MJPG", ".mkv": "FFV1"}  # the last loses nothing
VIDEOS = frozenset({*CODECS, ".m4v", ".webm", ".h264", ".mjpeg"})
DEFAULT_RATE = 25.0


class Video:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, _open(path)
        if not self._file.isOpened():
            raise ImageError(f"{path} is damaged or is not a video. Save it again.")
        self._file.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # a turned capture no longer fits its PSF
        height, width = (int(self._file.get(side)) for side in (cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH))
        check_shape((height, width), str(path))
        rate = self._file.get(cv2.CAP_PROP_FPS)
        self.rate = rate if math.isfinite(rate) and rate > 0 else DEFAULT_RATE
        self.length = max(int(self._file.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # as the file claims

    def __iter__(self) -> Iterator[Image]:
        for count in itertools.count():
            found, pixels = self._file.read()
            if not found:
                if count == 0 or count < 0.9 * self.length - 2:  # some containers only estimate their length
                    raise ImageError(f"{self.path} is cut short after {count} frames. Copy it again.")
                return
            yield as_image(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), str(self.path))


def write_video(path: Path, pictures: Iterable[Image], rate: float) -> None:
    """An odd height or width gains a copy of its last line, since codecs would drop it."""
    with replacing(path) as partial:
        writer, count = cv2.VideoWriter(), 0
        try:
            for picture in pictures:
                pixels = np.atleast_3d(to_bgr(picture))
                pixels = np.pad(pixels, [*((0, n % 2) for n in picture.shape[:2]), (0, 3 - pixels.shape[2])], "edge")
                if count == 0:
                    codec, size = cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()]), pixels.shape
                    writer.open(str(partial.absolute()), cv2.CAP_FFMPEG, codec, rate, (size[1], size[0]))
                if pixels.shape != size:
                    raise ImageError(
                        f"Frame {count} of {path} differs in size from the first. Give frames of one size."
                    )
                writer.write(pixels)
                count += 1
        finally:
            writer.release()
        written = _open(partial)  # OpenCV reports no failed write
        complete = count > 0 and sum(1 for _ in iter(written.grab, False)) == count
        written.release()
        if not complete:
            raise OutputError(f"{path} could not be written whole. Check the disk's free space, or use .mkv.")


def _open(path: Path) -> cv2.VideoCapture:
    return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)  # absolute, so never taken for an address
