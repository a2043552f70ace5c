"""`collect`: pairs from a camera that looks at this computer's screen."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from lensnet.api.calibrate import calibrate
from lensnet.api.open_model import choose_reader
from lensnet.budget import Progress, Reporter, silent
from lensnet.collecting.playlist import make_playlist
from lensnet.collecting.rig import SimulatedRig, Status
from lensnet.collecting.session import Session
from lensnet.collecting.store import PairStore
from lensnet.data.collected import RECORD
from lensnet.devices import seeded
from lensnet.errors import LensnetError, note
from lensnet.io.files import PathLike, claim
from lensnet.io.pixels import Image
from lensnet.io.results import check_replaceable
from lensnet.io.writing import write_picture
from lensnet.live.feed import Feed
from lensnet.live.opening import LiveCamera, open_source
from lensnet.live.simulated import SimulatedCamera
from lensnet.models.model import Model
from lensnet.optics.fourier import Size
from lensnet.optics.resampling import to_array
from lensnet.options import CollectOptions, takes_options
from lensnet.simulation.photos import cover
from lensnet.simulation.sample_camera import sample_portrait
from lensnet.viewer.commands import command_line
from lensnet.viewer.server import require_server


@dataclass
class Collection:
    folder: Path
    pairs: int  # in the folder
    finished: bool  # or stopped by Ctrl-C; the same call goes on
    latency: float | None  # seconds
    signal_to_noise: float | None  # dB, in one frame
    model: Model | None = None  # calibrated from the pairs
    first_look: Path | None = None  # a photograph that is not among them, beside its reconstruction

    @property
    def next_command(self) -> str:
        return command_line("train", self.folder, output="camera.safetensors")


@takes_options
def collect(
    camera: LiveCamera,
    output: PathLike,
    *,
    ready: Callable[[str], object] = lambda url: None,
    progress: Reporter = silent,
    **options: Unpack[CollectOptions],
) -> Collection:
    """Show scenes on a page, and store each with its capture in `output`, until that holds `count` of them.

    The scenes are designed patterns, or the folder `photos`. `ready` is told the page's address.
    """
    playlist, status = make_playlist(options.get("count"), options.get("photos")), Status()
    source, page, finished = open_source(camera, choose_reader(options)), None, False
    with claim(Path(output, RECORD)), ExitStack() as server:
        store = PairStore(Path(output))
        with suppress(KeyboardInterrupt), ExitStack() as live:
            if isinstance(source, SimulatedCamera) and not source.real_time:
                live.enter_context(seeded(0))
                session = Session(rig := SimulatedRig(source), rig, store, playlist, status, progress)
            else:
                require_server("Collecting from a camera")
                from lensnet.viewer.screen import PageScreen
                from lensnet.viewer.site import serving

                progress(Progress("Waiting for the camera", 0))
                feed = live.enter_context(Feed(source))
                feed.after(-np.inf)
                page = PageScreen(feed, status)
                server.enter_context(serving(page.routes(), "collect.html", options, ready))
                progress(Progress("Aim the camera, then press Start on the page", 0))
                session = Session(feed, page, store, playlist, status, progress)
            trial, finished = session.run(_trial_scene), True
        collection = Collection(store.folder, len(store.names), finished, status.latency, status.signal_to_noise)
        if finished:
            status.phase = "calibrating"
            pictures = _first_look(collection, *trial, status, progress)
            if page is not None:
                page.finish(collection.next_command, pictures)
    return collection


def _first_look(
    collection: Collection, scene: Image, capture: Image, status: Status, progress: Reporter
) -> dict[str, Image]:
    """Whatever goes wrong here, the pairs are safe, so it is only noted."""
    pictures, path = {}, collection.folder / "first-look.png"
    try:
        collection.model = model = calibrate(collection.folder, progress=progress)
        status.notes += model.provenance["notes"]
        pictures = {"shown": scene, "reconstructed": model(capture)}
        check_replaceable(path, overwrite=False)
        write_picture(path, np.hstack([np.broadcast_to(picture, scene.shape) for picture in pictures.values()]))
        collection.first_look = path
    except LensnetError as error:
        status.notes.append(message := f"The pairs are stored, but there is no first look: {error}")
        note(message)
    return pictures


def _trial_scene(size: Size) -> Image:
    return to_array(cover(sample_portrait()[:, 30:400], size))
