"""Video files, a frame at a time."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from lensnet.errors import ImageError, OutputError
from lensnet.io.files import replacing
from lensnet.io.pixels import Image, as_image, check_shape
from lensnet.io.results import seal
from lensnet.io.writing import check_bands, to_bgr

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".avi": "MJPG", ".mkv": "FFV1"}  # the last loses nothing
VIDEOS = frozenset({*CODECS, ".m4v", ".webm", ".h264", ".mjpeg"})
DEFAULT_RATE = 25.0
_PATIENCE = 1000  # failed reads in a row that mean the end: OpenCV reports it as it does a damaged frame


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
        return (frame for frame in self.frames() if not isinstance(frame, ImageError))

    def frames(self) -> Iterator[Image | ImageError]:
        """In order, with a fault in the place of each that is damaged."""
        count, failures, last = 0, 0, -math.inf
        while failures < _PATIENCE:
            found, pixels = self._file.read()
            time = self._file.get(cv2.CAP_PROP_POS_MSEC)
            if not found or (failures and not self._packets.get(time)):  # up to a key frame, they build on the lost one
                failures = 1 if found else failures + 1
                continue
            number = max(round(time * self.rate / 1000), count + 1) if failures else count
            yield from map(self._damaged, range(count, number))
            yield as_image(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), str(self.path))
            count, failures, last = number + 1, 0, time
        if count == 0:
            raise ImageError(f"{self.path} is damaged or cut short: no frame can be read. Copy it again.")
        stored = count + sum(time > last for time in self._packets) if count < self.length else count
        if stored < 0.9 * self.length - 2:  # some containers only estimate their length
            raise ImageError(f"{self.path} is cut short after {stored} frames. Copy it again.")
        yield from map(self._damaged, range(count, stored))

    def _damaged(self, number: int) -> ImageError:
        return ImageError(f"Frame {number} of {self.path} is damaged.")

    @cached_property
    def _packets(self) -> dict[float, bool]:
        """The time of each stored frame, and whether it is a key frame."""
        file = _open(self.path)
        file.set(cv2.CAP_PROP_FORMAT, -1)  # no decoding
        time, key = cv2.CAP_PROP_POS_MSEC, cv2.CAP_PROP_LRF_HAS_KEY_FRAME
        return {file.get(time): bool(file.get(key)) for _ in iter(file.grab, False)}


def write_video(path: Path, pictures: Iterable[Image], rate: float) -> None:
    """An odd height or width gains a copy of its last line, since codecs would drop it."""
    with replacing(path) as partial:
        writer, count = cv2.VideoWriter(), 0
        try:
            for picture in pictures:
                check_bands(path, picture)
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
        seal(partial)


def _open(path: Path) -> cv2.VideoCapture:
    return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)  # absolute, so never taken for an address
