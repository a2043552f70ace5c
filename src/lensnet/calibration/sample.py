"""The pairs that calibration holds in memory."""

from dataclasses import dataclass, field

from torch import Tensor

from lensnet.calibration.screen import Screen
from lensnet.optics.framing import Framing


@dataclass(frozen=True)
class Sample:
    """Checked pairs under their framing. The last `held_out` of them only ever judge a fit.

    Of a very few pairs none is held out, and `unseen` is then all of them.
    """

    framing: Framing
    captures: Tensor  # oriented
    scenes: Tensor  # on the framing's grid
    held_out: int
    screen: Screen = field(default_factory=Screen)
    psf: Tensor | None = None  # 1 x 1 x H x W: a measured one, oriented, that was seen to fit these pairs

    @property
    def fitted(self) -> slice:
        return slice(0, len(self.scenes) - self.held_out)

    @property
    def unseen(self) -> slice:
        return slice(-self.held_out, None)
