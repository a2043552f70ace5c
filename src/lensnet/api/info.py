"""`info`: what a model file, an image, a video or a set of pairs holds."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from lensnet.api.open_model import choose_reader
from lensnet.data.layouts import names_data_set, open_data_set
from lensnet.errors import ImageError, PairsError
from lensnet.io.files import PathLike
from lensnet.io.pixels import Image
from lensnet.io.reading import Reader, is_image, list_images
from lensnet.io.stacks import read_stack
from lensnet.io.video import VIDEOS, Video
from lensnet.models.fields import open_field
from lensnet.models.file import read_model_file
from lensnet.models.flatcam import open_flatcam
from lensnet.models.loading import build_model
from lensnet.options import Reading, takes_options


@takes_options
def info(path: PathLike, **options: Unpack[Reading]) -> dict[str, Any]:
    """Plain values that JSON can hold. `kind` is model, image, video, pairs, stack, field or flatcam."""
    reader = choose_reader(options, Reader("none"))
    if names_data_set(path):
        try:
            return _describe_pairs(path, reader)
        except PairsError:
            if field := open_field(path, reader):
                return {"kind": "field", "size": field.framing.capture_size} | field.provenance
            files = list_images(Path(path)) if Path(path).is_dir() else []
            if any(
                "psf" in (file.parent.name + file.name).lower() for file in files
            ):  # else more likely stray captures
                return _describe_stack(path, reader)
            raise
    if flatcam := open_flatcam(path, reader):
        camera = flatcam.module.camera
        return {
            "kind": "flatcam",
            "picture": camera.field,
            "planes": camera.sensor,
            "angle": float(camera.get_buffer("angle")),
        }
    if is_image(path):
        try:
            return {"kind": "image"} | _describe(reader(path))
        except ImageError as error:
            for describe in (_describe_pairs, _describe_stack):
                with suppress(ImageError, PairsError):
                    return describe(path, reader)
            raise error from None
    if Path(path).suffix.lower() in VIDEOS and Path(path).exists():
        video = Video(Path(path))
        return {"kind": "video", "frames": video.length, "rate": video.rate} | _describe(next(iter(video)))
    description, tensors = read_model_file(Path(path))
    model = build_model(description, tensors, Path(path))
    return {"kind": "model", "format": description["format"], "parameters": model.parameter_count} | model.describe()


def _describe_pairs(path: PathLike, reader: Reader) -> dict[str, Any]:
    data_set = open_data_set(path, reader)
    pairs = replace(data_set, masks=()).pairs("all")
    capture, scene = pairs.items[0].read()
    return {
        "kind": "pairs",
        "pairs": len(pairs),
        "splits": {split: len(part) for split, part in data_set.splits.items() if split != "all"} or None,
        **({"masks": list(data_set.masks)} if data_set.masks else {}),
        "psf": pairs.psf and pairs.psf.label,
        "first_capture": _describe(capture),
        "first_scene": _describe(scene),
    }


def _describe_stack(path: PathLike, reader: Reader) -> dict[str, Any]:
    stack = read_stack(path, reader, "The stack")
    return {"kind": "stack", "planes": len(stack)} | _describe(stack) | {"shape": stack.shape[1:]}


def _describe(image: Image) -> dict[str, Any]:
    return {
        "shape": image.shape,
        "minimum": float(image.min()),
        "mean": float(image.mean()),
        "maximum": float(image.max()),
    }
