"""What a model remembers of the captures that it was made from, and what it puts right in others."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from lensnet.io.exif import exposure_tag
from lensnet.models.fingerprint import AXES, reversed_axes
from lensnet.models.units import Units, unit_factor
from lensnet.optics.framing import Framing


@dataclass(frozen=True)
class CaptureStatistics:
    units: Units
    pattern: Tensor  # see `fingerprint`
    evidence: tuple[float, ...]
    digests: Tensor  # of the captures that it was fitted to, or chosen on

    def in_usual_unit(self, capture: Tensor, name: str | Path) -> tuple[Tensor, dict[str, str]]:
        """The 1 x C x H x W capture, with each change that it needed and a sentence on it. A `Path` has tags."""
        units, changes = self.units, {}
        if (factor := unit_factor(units, capture[0])) != 1:
            capture = capture * factor
            changes["brought to the model's unit"] = (
                f"{name} is in another unit or bit depth than the model was made from, and was multiplied by "
                f"{factor:.3g}. To take captures as they are, pass --exposure 1."
            )
        tag = exposure_tag(name) if units.exposure_tag and isinstance(name, Path) else 0
        if tag and not 0.98 < (factor := units.exposure_tag / tag) < 1.02:
            capture = units.black + (capture - units.black) * factor
            changes["brought to the model's exposure by their tags"] = (
                f"By its tags, {name} has {1 / factor:.3g} times the exposure that the model was made from. "
                "That was put right. To take captures as they are, pass --exposure 1."
            )
        return capture, changes

    def reversals(self, capture: Tensor, framing: Framing, name: str | Path) -> tuple[list[int], dict[str, str]]:
        """The axes of the capture that are reversed, and a sentence on them."""
        found = reversed_axes(framing.as_stored(capture), self.pattern, self.evidence) if any(self.evidence) else []
        if found is None:
            return [], {"": f"{name} lacks the fixed pattern of this camera's sensor. Check that this camera took it."}
        faults = " and ".join(AXES[axis] for axis in found)
        sentence = f"{name} is {faults} against the captures that the model was made from. That was put right."
        return [axis + 1 for axis in found], {"reversed, in rows, columns or colours": sentence} if found else {}
