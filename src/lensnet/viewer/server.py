"""`view`: serves the page on the loopback interface."""

import os
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from lensnet.errors import SettingsError, import_extra
from lensnet.io.files import PathLike
from lensnet.io.reading import Reader
from lensnet.viewer.workbench import Given, Workbench

_USUAL_PORT = 8730


def view(
    inputs: PathLike | Sequence[PathLike] | None = None,
    *,
    model: PathLike | None = None,
    psf: PathLike | None = None,
    port: int | None = None,
    browser: bool = True,
    reader: Reader | None = None,
    device: str = "auto",
    precision: str = "auto",
    ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve until Ctrl-C. `inputs` are captures, folders to follow, or pairs. `ready` is told the page's address."""
    if model is not None and psf is not None:
        raise SettingsError("Give either --model FILE or --psf FILE.")
    import_extra("fastapi", "viewer", "The viewer")
    uvicorn = import_extra("uvicorn", "viewer", "The viewer")
    from lensnet.viewer.routes import make_app, working

    with tempfile.TemporaryDirectory(prefix="lensnet-") as scratch, _listen(port) as listener:
        bench = Workbench(Path(scratch), reader, device, precision)
        if camera := model or psf:
            with working(bench.camera_notes):
                bench.set_camera(Given(Path(camera), str(camera)))
        for path in [inputs] if isinstance(inputs, str | os.PathLike) else inputs or []:
            bench.add_input(Path(path))
        port = listener.getsockname()[1]
        server = uvicorn.Server(uvicorn.Config(make_app(bench, port), log_level="warning", timeout_graceful_shutdown=1))
        ready(url := f"http://127.0.0.1:{port}/")
        if browser:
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
