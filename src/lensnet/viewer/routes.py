"""The viewer page's requests, each a thin call of the `Workbench`."""

import json
import re
from functools import lru_cache
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import StreamingResponse

from lensnet.errors import ImageError, SettingsError
from lensnet.io.files import replacing
from lensnet.io.pixels import Image
from lensnet.io.writing import encode_image, encode_volume
from lensnet.live.feed import Feed
from lensnet.models.volumes import Solution, for_volumes, require_stack
from lensnet.optics.resampling import to_array
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.viewer.controls import READING, View, checked
from lensnet.viewer.panes import Pane
from lensnet.viewer.placing import Role, place, take
from lensnet.viewer.previews import inspect_psf
from lensnet.viewer.site import Json
from lensnet.viewer.workbench import Workbench, working

UPLOAD_LIMIT = 1 << 30
_MOST_PANES = 8  # each keeps a model ready

Text = Annotated[str, Body()]


def viewer_routes(bench: Workbench) -> APIRouter:
    routes, captures = APIRouter(), bench.captures
    panes = lru_cache(_MOST_PANES)(lambda name: Pane(bench))

    def feed() -> Feed:
        if bench.feed is None:
            raise SettingsError("There is no live camera. Run lensnet view --camera SOURCE.")
        return bench.feed

    @routes.get("/state")
    def state() -> Json:
        return Json(bench.state())

    @routes.post("/sample")
    def sample() -> Json:
        return Json({"capture": bench.add_sample_camera()})

    @routes.put("/files")
    async def upload(request: Request, name: str) -> Json:
        too_large = ImageError(f"{name} is over the limit of {UPLOAD_LIMIT >> 20} MB. Give it to lensnet view instead.")
        if int(request.headers.get("content-length", 0)) > UPLOAD_LIMIT:
            raise too_large
        file = bench.new_file(name, re.search(r"(\.[A-Za-z0-9]{1,12})?\Z", name)[0])  # type: ignore[index]
        with replacing(file.path) as partial, partial.open("wb") as stream:
            async for chunk in request.stream():
                if stream.tell() + len(chunk) > UPLOAD_LIMIT:
                    raise too_large
                stream.write(chunk)
        return Json(file.id)

    @routes.post("/place")
    def place_uploads(uploads: list[str], role: Annotated[Role | Literal["guess"], Body()], capture: Text) -> Json:
        return Json(place(bench, list(map(bench.upload, uploads)), role, capture))

    @routes.post("/swap")
    def swap(psf: Annotated[bool, Body()], capture: Annotated[str | None, Body()] = None) -> Json:
        return Json({"capture": bench.swap(psf, capture)})

    @routes.delete("/captures/{id}")
    def remove(id: str) -> None:
        bench.discard(captures.remove(id))

    @routes.delete("/dark")
    def remove_dark() -> None:
        bench.set_dark(None)

    @routes.post("/reader")
    def set_reader(values: dict[str, Any]) -> None:
        bench.set_reading(checked(values, READING))

    @routes.post("/take/{role}")
    def take_frame(role: Literal["camera", "capture", "dark"]) -> Json:
        return Json(take(bench, feed(), role))

    @routes.post("/lock")
    def lock(wanted: Annotated[bool, Body()]) -> None:
        bench.exposure_locked = bool(feed().lock({} if wanted else None)) and wanted
        if wanted and not bench.exposure_locked:
            raise SettingsError(
                f"{feed().source.name} cannot be locked from here. Fix its exposure in its own settings."
            )

    def psf_image() -> Image:
        model = bench.require_camera().model
        with working():
            # A photograph's floor and clipping are worth seeing.
            return to_array(model.module.point_source) if isinstance(model.module, PsfDeconvolver) else model.psf()

    @routes.get("/psf")
    def psf() -> Json:
        return Json(inspect_psf(psf_image()))

    @routes.post("/picture")
    def picture(view: View, pane: Text, after: Annotated[str | None, Body()] = None) -> StreamingResponse:
        # Even an empty line goes back to the server's loop, which lets other panes take their turn.
        lines = ((json.dumps(update) if update else "") + "\n" for update in panes(pane).updates(view, after))
        return StreamingResponse(lines, media_type="application/x-ndjson")

    @routes.post("/volume/{kind}")
    def save_volume(kind: Literal["tiff", "npy"], view: View) -> Response:
        with working():
            model = for_volumes(bench.model(view))
            require_stack(model, "A volume")
            volume = Solution.of(model, bench.image(captures.shot(view.capture)), "The capture").volume()
        return Response(encode_volume(volume, f".{kind}"), media_type="application/octet-stream")

    @routes.post("/save/{kind}")
    def save(kind: Literal["png", "tiff", "npy", "safetensors"], view: View) -> Response:
        if view.method in ("capture", "psf"):  # as they are; a live camera's exist nowhere else
            image = psf_image() if view.method == "psf" else bench.image(captures.shot(view.capture))
            return Response(encode_image(image, ".tiff", linear=True), media_type="application/octet-stream")
        with working():
            model = bench.model(view)
            if kind == "safetensors":
                model.save(path := bench.scratch / "settings.safetensors", overwrite=True)
                content = path.read_bytes()
            else:
                if (linear := model.display.linear) and kind == "png":
                    raise SettingsError("PNG cannot hold linear light. Choose tiff or npy.")
                image = model.reconstruct(bench.image(captures.shot(view.capture)), "The capture")
                content = encode_image(image, f".{kind}", linear=linear)
        return Response(content, media_type="application/octet-stream")

    return routes
