"""Reads checkpoints of the LensNet authors' code (github.com/baijiesong/Lensnet)."""

import re
from pathlib import Path

import torch
from torch import Tensor

from lensnet.errors import ModelFileError
from lensnet.networks.lensnet import LensNet, LensNetSettings

# Their names as patterns, and ours. They apply in turn.
_RENAMES = (
    (r"^psf$", "mask.psf"),
    (r"^w$", "mask.scale"),
    (r"^refinement\.", "head."),
    (r"^inc\.module\.", "encoder.stages.0."),
    (r"^inc0\.module\.", "mask.encoder.stages.0."),
    (r"^down(\d)\.avgpool_conv\.1\.module\.", r"encoder.stages.\1."),
    (r"^down(\d)\1\.avgpool_conv\.1\.module\.", r"mask.encoder.stages.\1."),
    (r"^up(\d)\.conv\.module\.", lambda match: f"decoder.stages.{int(match[1]) - 1}."),
    (r"(stages\.\d)\.([01])\.", r"\1.enter.\2."),
    (r"(stages\.\d)\.3\.", r"\1.block."),
    (r"(stages\.\d)\.([45])\.", lambda match: f"{match[1]}.leave.{int(match[2]) - 4}."),
    (r"\.norm1\.", ".spatial.0."),
    (r"\.conv([12])\.", r".spatial.\1."),
    (r"\.sca\.1\.", ".attention."),
    (r"\.conv3\.", ".spatial_out."),
    (r"\.norm2\.", ".pointwise.0."),
    (r"\.conv4\.", ".pointwise.1."),
    (r"\.conv5\.", ".pointwise_out."),
)


def read_checkpoint(path: Path, *, bgr: bool) -> LensNet:
    """The checkpoint's network, for RGB data; `bgr` says that it was trained on BGR."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise ModelFileError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except Exception as error:  # the unpickler raises whatever it stumbles on
        raise ModelFileError(
            f"{path} is damaged, or holds objects that could run code when loaded. "
            'Save it as torch.save({"state_dict": model.state_dict()}, path).'
        ) from error
    try:
        network = _build(checkpoint.get("state_dict", checkpoint))
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} does not hold the tensors of the authors' LensNet. Give a checkpoint that their training wrote."
        ) from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise ModelFileError(f"{path} holds NaN or infinite weights. Use an earlier checkpoint.")
    if bgr:
        _reverse_colours(network)
    return network.eval()


def _build(theirs: dict[str, Tensor]) -> LensNet:
    tensors = {_rename(name.removeprefix("module.")): tensor for name, tensor in theirs.items()}
    _, channels, height, width = tensors["mask.psf"].shape
    depth = len({name.split(".")[2] for name in tensors if name.startswith("decoder.")})
    network = LensNet((height, width), channels, LensNetSettings(tensors["head.weight"].shape[1], depth))
    for level, delta in enumerate(tensors.pop("delta").float()[:depth]):
        tensors[f"fusions.{level}.log_delta"] = delta.abs().clamp(min=1e-30).log()
        tensors[f"fusions.{level}.delta_sign"] = torch.where(delta < 0, -1.0, 1.0)
    network.load_state_dict(tensors)
    return network


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


@torch.no_grad()
def _reverse_colours(network: LensNet) -> None:
    axes = {"encoder.stages.0.enter.0.weight": 1, "mask.encoder.stages.0.enter.0.weight": 1, "mask.psf": 1}
    for name, axis in (axes | {"head.weight": 0, "head.bias": 0}).items():
        weight = network.get_parameter(name)
        weight.copy_(weight.flip(axis))
