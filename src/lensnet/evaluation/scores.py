"""Scores with the protocol under which they were taken."""

from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from lensnet.optics.framing import Box


@dataclass(frozen=True)
class Protocol:
    region: Box  # top, left, height, width
    region_source: str
    lpips: str | None  # the backbone
    scaling: str = "clamped to [0, 1], not rescaled, range 1"
    averaging: str = "per image, then the mean"
    ssim: str = "11x11 Gaussian window, sigma 1.5, mirrored edges, as torchmetrics"
    remarks: tuple[str, ...] = ()  # what the method did to captures and pictures before scoring, and what was left out

    def __str__(self) -> str:
        top, left, height, width = self.region
        lpips = f"LPIPS 0.1 on {self.lpips}." if self.lpips else "LPIPS not taken (ask with --lpips alex or vgg)."
        return (
            f"In scoring, pictures are {self.scaling}; {self.averaging}. SSIM: {self.ssim}. {lpips} "
            f"Picture region ({self.region_source}): rows {top}:{top + height}, columns {left}:{left + width}."
            + "".join(f" {remark}." for remark in self.remarks)
        )


@dataclass(frozen=True)
class Score:
    psnr: float
    ssim: float
    lpips: float | None = None

    @classmethod
    def mean(cls, scores: "list[Score]") -> "Score":
        distances = [score.lpips for score in scores if score.lpips is not None]
        return cls(
            fmean(s.psnr for s in scores), fmean(s.ssim for s in scores), fmean(distances) if distances else None
        )


@dataclass(frozen=True)
class ImageScores:
    name: str
    frame: Score
    region: Score


@dataclass(frozen=True)
class Scores:
    method: str
    protocol: Protocol
    images: list[ImageScores]
    left_out: dict[str, str]  # the reason for each pair's name

    @property
    def frame(self) -> Score:
        """The mean over whole frames."""
        return Score.mean([image.frame for image in self.images])

    @property
    def region(self) -> Score:
        return Score.mean([image.region for image in self.images])

    def as_dict(self) -> dict[str, Any]:
        return {"frame": asdict(self.frame), "region": asdict(self.region)} | asdict(self)
