"""The page's requests, each a thin call of the `Workbench`."""

import json
import re
import threading
import time
import uuid
import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles

from lensnet.data.folders import stored_file
from lensnet.data.pairs import scene_reader
from lensnet.errors import ImageError, LensnetError, LensnetWarning, SettingsError
from lensnet.io.files import replacing
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader
from lensnet.io.writing import encode_image
from lensnet.viewer.previews import at_full_range, data_url, inspect_psf
from lensnet.viewer.workbench import Controls, Given, Workbench

UPLOAD_LIMIT = 1 << 30
_FRAME_SECONDS = 0.08  # between the pictures of a converging solver
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_TURN = threading.Lock()

Chosen = Annotated[Controls, Depends()]


@contextmanager
def working(notes: list[str]) -> Iterator[None]:
    """One piece of work at a time, whose warnings go to `notes`."""
    with _TURN, warnings.catch_warnings(record=True, action="always", category=LensnetWarning) as caught:
        yield
    notes += [str(one.message) for one in caught or [] if one.category is LensnetWarning]


def make_app(bench: Workbench, port: int) -> FastAPI:
    app = FastAPI(openapi_url=None)
    hosts = {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
    latest: dict[str, object] = {}  # for each pane, the request that it waits for

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        host, headers = request.headers.get("host"), request.headers
        from_elsewhere = (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and request.url.path != "/"
        )
        if host not in hosts or headers.get("origin", f"http://{host}") != f"http://{host}" or from_elsewhere:
            return JSONResponse({"error": "The viewer answers only its own page, on this machine."}, 403)
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(LensnetError)
    def mistake(request: Request, error: LensnetError) -> Response:
        return JSONResponse({"error": bench.in_users_words(str(error))}, 400)

    @app.exception_handler(RequestValidationError)
    def bad_request(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"error": "; ".join(f"{one['loc'][-1]}: {one['msg']}" for one in error.errors())}, 400)

    @app.get("/api/state")
    def state() -> dict[str, Any]:
        with working([]):
            return bench.state()

    @app.post("/api/sample")
    def sample() -> None:
        with working([]):
            bench.add_sample_camera()
        bench.camera_notes = []

    @app.put("/api/files/{role}")
    async def upload(
        request: Request, role: Literal["camera", "capture", "scene"], name: str, capture: int = -1
    ) -> Any:
        too_large = JSONResponse({"error": f"{name} is over the limit of {UPLOAD_LIMIT >> 20} MB."}, 413)
        if int(request.headers.get("content-length", 0)) > UPLOAD_LIMIT:
            return too_large
        suffix = re.search(r"(\.[A-Za-z0-9]{1,12})?\Z", name)[0]  # type: ignore[index]
        file = Given(bench.scratch / f"{uuid.uuid4().hex}{suffix}", name)
        try:
            with replacing(file.path) as partial, partial.open("wb") as stream:
                async for chunk in request.stream():
                    if stream.tell() + len(chunk) > UPLOAD_LIMIT:
                        raise OverflowError
                    stream.write(chunk)
            return await run_in_threadpool(adopt, role, file, capture)
        except OverflowError:
            return too_large
        except LensnetError as error:
            file.path.unlink(missing_ok=True)
            raise ImageError(str(error).replace(str(file.path), name).replace(file.path.name, name)) from error

    def adopt(role: str, file: Given, capture: int) -> dict[str, int]:
        with working(notes := list[str]()):
            if role == "camera":
                bench.set_camera(file)
            elif role == "scene":
                bench.add_scene(capture, file)
            else:
                read_capture(file)
                capture = bench.add_capture(file)
        if role == "camera":
            bench.camera_notes = notes
        return {"capture": capture}

    def read_capture(file: Given) -> Image:
        return (bench.reader or (bench.camera.reader if bench.camera else Reader()))(file.path)

    @app.get("/api/psf")
    def psf() -> dict[str, Any]:
        with working([]):
            return inspect_psf(bench.require_camera().psf())

    def pictures(controls: Controls) -> Iterator[tuple[float, Callable[[], Image]]]:
        file = bench.capture(controls.capture)
        if controls.method == "capture":
            return iter([(1.0, lambda: at_full_range(read_capture(file)))])
        if controls.method == "scene":
            if controls.capture not in bench.scenes:
                raise SettingsError("This capture has no true scene. Add one.")
            stored = stored_file(bench.scenes[controls.capture].path)
            return iter([(1.0, lambda: bench.presented(scene_reader([stored])(stored), controls))])
        return bench.model(controls).iterate(read_capture(file), file.name)

    def updates(controls: Controls, pane: str, own: object) -> Iterator[dict[str, Any]]:
        start, shown, notes, steps, picture = time.perf_counter(), 0.0, list[str](), None, None
        while latest[pane] is own:
            with working(notes):
                steps = steps or pictures(controls)
                done, picture = next(steps, (None, picture))
                due = done is None or (done < 1 and time.perf_counter() - shown > _FRAME_SECONDS)
                image = data_url(picture()) if due and picture else None
            if image:
                shown = time.perf_counter()
                yield {
                    "image": image,
                    "done": done or 1,
                    "final": done is None,
                    "seconds": shown - start,
                    "notes": notes,
                }
            if done is None:
                return

    @app.get("/api/picture")
    def picture(controls: Chosen, pane: Literal["main", "other"] = "main") -> StreamingResponse:
        latest[pane] = own = object()

        def lines() -> Iterator[str]:
            try:
                if pane == "main":
                    yield json.dumps({"command": bench.command(controls)}) + "\n"
                yield from (json.dumps(update) + "\n" for update in updates(controls, pane, own))
            except LensnetError as error:
                yield json.dumps({"error": bench.in_users_words(str(error))}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @app.get("/api/save/{kind}")
    def save(kind: Literal["png", "tiff", "npy", "safetensors"], controls: Chosen) -> Response:
        with working([]):
            model = bench.model(controls)
            if kind == "safetensors":
                model.save(path := bench.scratch / "settings.safetensors", overwrite=True)
                return Response(path.read_bytes(), media_type="application/octet-stream")
            image = model.reconstruct(read_capture(file := bench.capture(controls.capture)), file.name)
        return Response(encode_image(image, f".{kind}"), media_type="application/octet-stream")

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
