"""One safetensors file with versioned JSON metadata. Reading one runs no code."""

import json
import math
import zlib
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from lensnet.errors import ModelFileError
from lensnet.io.files import write_atomically

FORMAT_VERSION = 1
TRAINING_PREFIX = "training."  # of the tensors that only a checkpoint has


def write_model_file(path: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    if not _finite(tensors):
        raise ModelFileError(f"{path} was not written: its weights hold NaN or infinite values. Train again.")
    text = json.dumps({"format": FORMAT_VERSION, **description}, allow_nan=False)
    write_atomically(path, safetensors.torch.save(tensors, {"lensnet": text, "crc32": _checksum(text, tensors)}))


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise ModelFileError(f"{path} is not a file. Give a model that calibrate, train or import wrote.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if "lensnet" not in metadata:
                raise ModelFileError(f"{path} is not a lensnet model. Give one that calibrate, train or import wrote.")
            description = json.loads(metadata["lensnet"])
            if description["format"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} was written by a newer lensnet, in format {description['format']}; "
                    f"this one reads up to format {FORMAT_VERSION}. Upgrade lensnet."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path) from error
    if metadata.get("crc32") != _checksum(metadata["lensnet"], tensors) or not _finite(tensors):
        raise damaged(path)
    return description, tensors


def damaged(path: Path) -> ModelFileError:
    return ModelFileError(
        f"{path} is damaged or is not a lensnet model. Copy it again; for a .pth checkpoint, run lensnet import first."
    )


def _finite(tensors: dict[str, Tensor]) -> bool:
    return all(math.isfinite(tensor.sum(dtype=torch.float64)) for tensor in tensors.values())


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    """safetensors notices a file that is cut short, but not one with changed bytes."""
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
