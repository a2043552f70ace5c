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
from lensnet.models.migration import MIGRATIONS

FORMAT_VERSION = 2
TRAINING_PREFIX = "training."  # of the tensors that only a checkpoint has
DAMAGE = (LookupError, TypeError, ValueError, RuntimeError, AttributeError, ArithmeticError)  # from a crafted file


def write_model_file(
    path: Path, description: dict[str, Any], tensors: dict[str, Tensor], overwrite: bool = True
) -> None:
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    if not _finite(tensors):
        raise ModelFileError(f"{path} was not written: its weights hold NaN or infinite values. Train again.")
    text = json.dumps(description | {"format": FORMAT_VERSION}, allow_nan=False)
    content = safetensors.torch.save(tensors, {"lensnet": text, "crc32": _checksum(text, tensors)})
    write_atomically(path, content, overwrite=overwrite)


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not path.is_file():
        raise ModelFileError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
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
            # Copies: a file that stays mapped cannot be replaced on Windows, and kills the process if it is cut.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if metadata.get("crc32") != _checksum(metadata["lensnet"], tensors) or not _finite(tensors):
            raise damaged(path)
        for version in range(description["format"], FORMAT_VERSION):
            description, tensors = MIGRATIONS[version](description, tensors)
    except (safetensors.SafetensorError, OSError, *DAMAGE) as error:
        raise damaged(path) from error
    return description, tensors


def damaged(path: Path) -> ModelFileError:
    return ModelFileError(
        f"{path} is damaged, or is neither a lensnet model nor a kind of image that lensnet reads. "
        "Copy it again; for a .pth checkpoint, run lensnet import first."
    )


def _finite(tensors: dict[str, Tensor]) -> bool:
    return all(math.isfinite(tensor.sum(dtype=torch.float64)) for tensor in tensors.values())


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    """safetensors notices a file that is cut short, but not one with changed bytes."""
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().data, checksum)
    return f"{checksum:08x}"
