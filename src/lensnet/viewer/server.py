"""`view`: serves the viewer's page."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Unpack

import numpy as np

from lensnet.api.open_model import capture_reader, choose_reader
from lensnet.errors import SettingsError, import_extra
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader
from lensnet.live.feed import Feed
from lensnet.live.opening import SIMULATED, open_source
from lensnet.live.simulated import Slideshow
from lensnet.models.loading import load
from lensnet.models.model import Model
from lensnet.models.sources import Psf, is_model_file, open_psf
from lensnet.options import ViewOptions, takes_options
from lensnet.viewer.captures import Given
from lensnet.viewer.workbench import Workbench

_FIRST_FRAME_SECONDS = 3.0  # a camera that fails at once ends the command; later faults go to the page


@takes_options
def view(
    inputs: PathLike | Sequence[PathLike] | None = None,
    *,
    ready: Callable[[str], object] = lambda url: None,
    **options: Unpack[ViewOptions],
) -> None:
    """Serve until Ctrl-C. `inputs` are captures, or folders of captures or of pairs. `ready` is told the address."""
    if "model" in options and "psf" in options:
        raise SettingsError("Give either --model FILE or --psf FILE.")
    require_server("The viewer")
    from lensnet.viewer.routes import viewer_routes
    from lensnet.viewer.site import serving

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        scratch, feed = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lensnet-"))), None
        simulated = isinstance(live := options.get("camera"), str) and live == SIMULATED
        given, reader = options.get("model", options.get("psf")), choose_reader(options)
        camera = None if given is None else _as_file(given, reader, scratch)
        if live is not None:
            if camera and is_model_file(camera.path):
                reader = capture_reader(options, load(camera.path, device="cpu"))
            feed = stack.enter_context(Feed(Slideshow() if simulated else open_source(live, reader)))
            feed.wait_for(lambda frame: True, _FIRST_FRAME_SECONDS)
            feed.require_running()
        bench = Workbench(scratch, options, feed)
        if camera:
            bench.set_camera(camera)
        elif simulated:
            bench.add_sample_camera(captures=False)
        for path in [inputs] if isinstance(inputs, str | os.PathLike) else inputs or []:
            bench.add_input(Path(path))
        bench.captures.scan()
        threading.Thread(target=bench.captures.keep_following, args=[stop := threading.Event()], daemon=True).start()
        stack.callback(stop.set)
        server = stack.enter_context(serving(viewer_routes(bench), "index.html", options, ready, bench.in_users_words))
        while server.is_alive():
            time.sleep(0.2)  # not `join`, which takes the thread for ended if Ctrl-C comes during it


def require_server(purpose: str) -> None:
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "viewer", purpose)


def _as_file(camera: Psf, reader: Reader, scratch: Path) -> Given:
    """A model, a list, a mapping or an array from Python is written out, so that the page's command can name it."""
    if isinstance(camera, Model | list | tuple | Mapping):
        open_psf(camera, reader, depths=True).save(path := scratch / "camera.safetensors")
    elif isinstance(camera, str | os.PathLike):
        path = Path(camera)
    else:
        np.save(path := scratch / "psf.npy", np.asarray(camera))
    return Given(path, str(path))
