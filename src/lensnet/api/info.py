"""`info`: what a model file, an image or a folder of pairs holds."""

from pathlib import Path
from typing import Any

from lensnet.data.pairs import Pairs
from lensnet.io.files import PathLike
from lensnet.io.images import READABLE, Image, read_image
from lensnet.model import load
from lensnet.model_file import FORMAT_VERSION


def info(path: PathLike) -> dict[str, Any]:
    """Plain values that JSON can hold. `kind` is model, image or pairs."""
    path = Path(path)
    if path.is_dir():
        pairs = Pairs.open(path)
        capture, scene = pairs.items[0].read()
        return {
            "kind": "pairs",
            "pairs": len(pairs),
            "first_capture": _describe(capture),
            "first_scene": _describe(scene),
        }
    if path.suffix.lower() in READABLE:
        return {"kind": "image"} | _describe(read_image(path))
    model = load(path, device="cpu")
    parameters = sum(weight.numel() for weight in model.module.parameters())
    return {"kind": "model", "format": FORMAT_VERSION, "parameters": parameters} | model.describe()


def _describe(image: Image) -> dict[str, Any]:
    return {
        "shape": image.shape,
        "minimum": float(image.min()),
        "mean": float(image.mean()),
        "maximum": float(image.max()),
    }
