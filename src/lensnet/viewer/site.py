"""What both pages stand on: a server on the loopback interface that answers only its own page."""

import json
import socket
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse

from lensnet.errors import LensnetError, SettingsError
from lensnet.options import Serving

_USUAL_PORT = 8730
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# Not from `mimetypes`, which reads the Windows registry, where scripts may be text/plain.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {path.name: path for path in (Path(__file__).parent / "page").iterdir() if path.suffix in _MEDIA_TYPES}


class Json(Response):
    """In ASCII, since a file's name may hold bytes that are no text."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()


def make_app(routes: APIRouter, home: str, port: int, reword: Callable[[str], str] = str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        host, headers = request.headers.get("host"), request.headers
        from_elsewhere = (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and request.url.path != "/"
        )
        if host not in hosts or headers.get("origin", f"http://{host}") != f"http://{host}" or from_elsewhere:
            return Json({"error": "The viewer answers only its own page, on this machine."}, 403)
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(LensnetError)
    def mistake(request: Request, error: LensnetError) -> Response:
        return Json({"error": reword(str(error))}, 400)

    @app.exception_handler(RequestValidationError)
    def bad_request(request: Request, error: RequestValidationError) -> Response:
        return Json({"error": "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())}, 400)

    app.include_router(routes, prefix="/api")

    @app.get("/{name:path}")
    def page_file(name: str) -> Response:
        if (path := _FILES.get(name or home)) is None:
            raise HTTPException(404)
        return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])

    return app


@contextmanager
def serving(
    routes: APIRouter, home: str, options: Serving, ready: Callable[[str], object], reword: Callable[[str], str] = str
) -> Iterator[threading.Thread]:
    """Serve from another thread, which leaves Ctrl-C to the caller."""
    with _listen(options.get("port")) as listener:
        port = listener.getsockname()[1]
        config = uvicorn.Config(make_app(routes, home, port, reword), log_level="warning", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            ready(url := f"http://127.0.0.1:{port}/")
            if options.get("browser", True):
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
            yield thread
        finally:
            server.should_exit = True
            thread.join()


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise SettingsError(f"Port {port} is in use or not allowed. Give another --port, or leave it out.") from error
