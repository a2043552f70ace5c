"""`view`: serves the page on the loopback interface."""

import os
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from lensnet.api.open_model import choose_reader
from lensnet.errors import SettingsError, import_extra
from lensnet.io.files import PathLike
from lensnet.options import Reading, ViewOptions, among, takes_options
from lensnet.viewer.workbench import Given, Workbench

_USUAL_PORT = 8730


@takes_options
def view(
    inputs: PathLike | Sequence[PathLike] | None = None,
    *,
    ready: Callable[[str], object] = lambda url: None,
    **options: Unpack[ViewOptions],
) -> None:
    """Serve until Ctrl-C. `inputs` are captures, folders to follow, or pairs. `ready` is told the page's address."""
    if "model" in options and "psf" in options:
        raise SettingsError("Give either --model FILE or --psf FILE.")
    import_extra("fastapi", "viewer", "The viewer")
    uvicorn = import_extra("uvicorn", "viewer", "The viewer")
    from lensnet.viewer.routes import make_app, working

    with tempfile.TemporaryDirectory(prefix="lensnet-") as scratch, _listen(options.get("port")) as listener:
        reader = choose_reader(options) if among(options, Reading) else None
        bench = Workbench(Path(scratch), reader, options.get("device", "auto"), options.get("precision", "auto"))
        if camera := options.get("model") or options.get("psf"):
            with working(bench.camera_notes):
                bench.set_camera(Given(Path(str(camera)), str(camera)))
        for path in [inputs] if isinstance(inputs, str | os.PathLike) else inputs or []:
            bench.add_input(Path(path))
        port = listener.getsockname()[1]
        server = uvicorn.Server(uvicorn.Config(make_app(bench, port), log_level="warning", timeout_graceful_shutdown=1))
        ready(url := f"http://127.0.0.1:{port}/")
        if options.get("browser", True):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.run([listener])


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise SettingsError(f"Port {port} is in use or not allowed. Give another --port, or leave it out.") from error
