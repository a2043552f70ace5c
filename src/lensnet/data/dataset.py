"""Pairs with the splits, PSF and scoring region that their publishers give."""

from dataclasses import dataclass, field

from lensnet.data.collected import Collected
from lensnet.data.pairs import Pair, Pairs, Stored, decoded
from lensnet.errors import PairsError, SettingsError, list_some
from lensnet.io.reading import Reader
from lensnet.optics.fourier import Size
from lensnet.optics.framing import Box

SPLITS = ("train", "validation", "test", "all")


@dataclass(frozen=True)
class DataSet:
    source: str
    splits: dict[str, list[Pair]]  # of raw pixels; a set with no split has "all" alone
    psf: Stored | None = None
    region: tuple[Box, Size] | None = None
    published: str = ""  # the data set's name in the paper's tables
    scored: str = "test"  # the split that `evaluate` takes
    reader: Reader = field(default_factory=Reader)
    masks: tuple[int, ...] = ()  # the labels of a mixture, whose every mask is another camera
    collected: Collected | None = None

    def pairs(self, split: str, limit: int | None = None) -> Pairs:
        if split not in SPLITS:
            raise SettingsError(f"There is no split called {split!r}. Choose from: {', '.join(SPLITS)}.")
        if limit is not None and limit < 1:
            raise SettingsError(f"--limit is {limit}. Give 1 or more.")
        if self.masks:
            raise PairsError(
                f"{self.source} mixes the masks {list_some(list(map(str, self.masks)))}, and each is another camera. "
                f"Choose one, as in {self.source}:{self.masks[0]}."
            )
        whole = split == "all" or "all" in self.splits
        chosen = [pair for part in self.splits.values() for pair in part] if whole else self.splits.get(split, [])
        if not chosen:
            otherwise = ", or evaluate with --split all" * (split != "train")
            raise PairsError(f"{self.source} has no pairs in its {split} split. Add them{otherwise}.")
        validation = self.splits.get("validation", []) if split == "train" else []
        raw = self.psf
        psf = raw and Stored(raw.label, lambda: self.reader(raw.read(), raw.label))
        items = decoded(chosen[:limit], self.reader)
        return Pairs(self.source, items, psf, self.region, decoded(validation, self.reader), self.collected)
