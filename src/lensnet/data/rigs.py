"""How the cameras of LenslessPiCam's data sets were set up, from that project's training configurations."""

import re
from dataclasses import dataclass

from lensnet.optics.framing import Box

FRAME = (380, 507)  # of the boxes: the Raspberry Pi HQ sensor at an eighth


@dataclass(frozen=True)
class Rig:
    capture_axes: tuple[int, ...] = ()  # to reverse
    scene_axes: tuple[int, ...] = ()
    box: Box | None = None  # where the displayed photograph lies in the frame


DIFFUSERCAM, _TAPECAM, _DIGICAM = Rig((0,), (0,)), Rig(box=(45, 95, 250, 333)), Rig((0, 1), box=(80, 100, 200, 266))
_PUBLISHED = {
    DIFFUSERCAM: "diffusercam-lensless-mirflickr-dataset(-norm)?",
    _TAPECAM: "tapecam-mirflickr-25k",
    _DIGICAM: "digicam-mirflickr-(single|multi)mask-(1|25)k",
    Rig((0, 1)): "digicam-celeba-(10|26)k",
    Rig(box=(85, 185, 178, 178)): "tapecam-mirflickr-ambient",
    Rig(box=(118, 220, 123, 123)): "multilens-mirflickr-ambient(-100)?",
}


def find_rig(name: str, columns: set[str]) -> Rig:
    """By the exact `owner/name` or folder name. A renamed folder may go by its camera, unless that has other boxes."""
    owner, _, name = name.lower().rpartition("/")
    found = [rig for rig, pattern in _PUBLISHED.items() if re.fullmatch(pattern, name)]
    if not (owner or re.search("ambient|celeba", name) or columns & {"ambient", "Smiling"}):  # one of CelebA's labels
        found += [rig for rig in (DIFFUSERCAM, _TAPECAM, _DIGICAM) if _PUBLISHED[rig].split("-")[0] in name]
    return found[0] if found else Rig()
