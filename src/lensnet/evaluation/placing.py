"""Where a displayed photograph, which has a size of its own, lies in the pictures of a camera."""

import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from lensnet.errors import PairsError, note
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.framing import Box, lies_within, padded, scale_box
from lensnet.optics.resampling import resize, within

MOST_VIEWS = 4  # OpenCV matches so many channels at once
_LIKE = 0.4  # a correlation: DigiCam's pictures have over 0.5 with their photographs, and up to 0.3 with others
_COARSE, _FINE = 5_000, 200_000  # pixels, for searching and for refining
_SHARES = np.geomspace(0.2, 1, 22)  # of the frame's sides, that are tried
_DETAIL = 0.01, 0.04  # of the frame: what is finer is noise, and what is coarser is the camera's shading

Views = Sequence[tuple[Tensor, Tensor]]  # 1 x C x H x W pictures of one size, each with its photograph


def placed(photograph: Tensor, box: Box, size: Size) -> Tensor:
    """Stretched over the box, on black."""
    return padded(resize(photograph, box[2:]), box, size)


def find_box(views: Views, given: Box | None) -> Box:
    """The `given` box, or else the one in which the photographs' detail correlates best with the pictures'."""
    (box, correlation), size = _search(views), size_of(views[0][0])
    others = {}
    for remedy, axes in {"--turn 180": (2, 3), "--flip vertical": (2,), "--flip horizontal": (3,)}.items():
        flipped = [(picture, photograph.flip(axes)) for picture, photograph in views]
        # A screen's outline alone may match, whichever way round its photograph lies.
        others[remedy] = _correlation(flipped, box) if correlation > _LIKE else _search(flipped)[1]
    if others[remedy := max(others, key=others.__getitem__)] > max(correlation + 0.05, _LIKE):
        raise PairsError(f"The pictures lie another way round than their photographs. Make them with {remedy}.")
    if correlation > _LIKE:
        if given and _correlation(views, given) < correlation / 2:
            note(f"The photographs fit the pictures far better at about {box}. Check --region, or leave it out.")
        return given or _refine(views, box)
    if given is None:
        raise PairsError(
            "The scenes are {}x{}, but their pictures are {}x{} and show nothing like them. ".format(
                *size_of(views[0][1]), *size
            )
            + "If they are photographs that were displayed, give their place in the pictures as --region."
        )
    return given


def _correlation(views: Views, box: Box) -> float:
    level = _Level(views, _COARSE)
    return level.correlation(scale_box(box, size_of(views[0][0]), level.size))


def _search(views: Views) -> tuple[Box, float]:
    level = _Level(views, _COARSE)
    sizes = itertools.product(*({max(round(share * side), 2) for share in _SHARES} for side in level.size))
    correlation, box = max(map(level.best_place, sizes))
    return scale_box(box, level.size, size_of(views[0][0])), correlation


def _refine(views: Views, box: Box) -> Box:
    """Moves one edge at a time, for as long as that gains."""
    level, size = _Level(views, _FINE), size_of(views[0][0])
    box = scale_box(box, size, level.size)
    best, moves = level.correlation(box), np.array([(1, 0, -1, 0), (0, 1, 0, -1), (0, 0, 1, 0), (0, 0, 0, 1)])
    for step in (4, 2, 1):
        while True:
            near: list[Box] = [tuple((box + move).tolist()) for move in (*(step * moves), *(-step * moves))]
            correlation, moved = max(
                (level.correlation(one), one) for one in [box, *near] if lies_within(one, level.size)
            )
            if correlation <= best:
                break
            best, box = correlation, moved
    return scale_box(box, level.size, size)


class _Level:
    """The luminance of the views, at one resolution."""

    def __init__(self, views: Views, most_pixels: int) -> None:
        frame = size_of(views[0][0])
        self.size = within(frame, most_pixels)
        self.side = math.sqrt(math.prod(self.size))
        pictures, photographs = (
            np.dstack([resize(image.mean(1, keepdim=True), self.size)[0, 0] for image in side])
            for side in zip(*views, strict=True)
        )
        detail = self._detail(pictures)
        self.photographs, self.matched = photographs, self._detail(detail) / (np.linalg.norm(detail) + 1e-20)

    def correlation(self, box: Box) -> float:
        top, left, height, width = box
        stretched, norm = self._stretched((height, width))
        return float((self.matched[top : top + height, left : left + width] * stretched).sum() / norm)

    def best_place(self, size: tuple[int, ...]) -> tuple[float, Box]:
        stretched, norm = self._stretched((size[0], size[1]))
        _, peak, _, (left, top) = cv2.minMaxLoc(cv2.matchTemplate(self.matched, stretched, cv2.TM_CCORR))
        return peak / norm, (top, left, size[0], size[1])

    def _stretched(self, size: Size) -> tuple[np.ndarray, float]:
        stretched = np.atleast_3d(cv2.resize(self.photographs, size[::-1], interpolation=cv2.INTER_AREA))
        spare = [((whole - part) // 2, (whole - part + 1) // 2) for whole, part in zip(self.size, size, strict=True)]
        return stretched, float(np.linalg.norm(self._detail(np.pad(stretched, [*spare, (0, 0)])))) + 1e-20

    def _detail(self, images: np.ndarray) -> np.ndarray:
        fine, coarse = (cv2.GaussianBlur(images, (0, 0), share * self.side) for share in _DETAIL)
        return np.atleast_3d(fine - coarse)
