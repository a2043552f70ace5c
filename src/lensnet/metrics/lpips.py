"""LPIPS 0.1 (Zhang et al. 2018) on torchvision's AlexNet or VGG16 weights, without torchvision."""

import importlib.util
import urllib.request
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from lensnet.errors import SettingsError, WeightsError
from lensnet.optics.resampling import match_channels

BACKBONES = ("alex", "vgg")
SMALLEST_SIDE = 32
ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
VGG_REPOSITORY = "timm/vgg16.tv_in1k"


class Features(nn.Module):
    """The first `depth` of the five ReLU maps that LPIPS reads."""

    shift: Tensor
    scale: Tensor

    def __init__(self, backbone: str, depth: int = 5) -> None:
        super().__init__()
        if backbone not in BACKBONES:
            raise SettingsError(f"There is no LPIPS backbone called {backbone!r}. Choose alex or vgg.")
        weights = _alexnet_weights() if backbone == "alex" else _vgg_weights()
        layers, taps = _feature_layers(backbone)
        self.layers, self.taps = nn.Sequential(*layers[: taps[depth - 1] + 1]), taps[:depth]
        self.layers.load_state_dict({name: weights[f"features.{name}"] for name in self.layers.state_dict()})
        self.register_buffer("shift", torch.tensor([-0.030, -0.088, -0.188])[:, None, None])
        self.register_buffer("scale", torch.tensor([0.458, 0.448, 0.450])[:, None, None])
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = (2 * match_channels(images.to(self.shift), 3) - 1 - self.shift) / self.scale
        features = features.contiguous(memory_format=torch.channels_last)
        tapped = []
        for index, layer in enumerate(self.layers):
            features = layer(features)
            if index in self.taps:
                tapped.append(features)
        return tapped


class Lpips(nn.Module):
    """One distance for each pair of images. Gradients reach the images."""

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.backbone, self.features = backbone, Features(backbone)
        self.linear = nn.ParameterList(_linear_weights(backbone)).requires_grad_(False)

    def forward(self, pictures: Tensor, truths: Tensor) -> Tensor:
        if min(pictures.shape[2:]) < SMALLEST_SIDE:
            raise SettingsError(f"LPIPS needs pictures of at least {SMALLEST_SIDE} pixels a side. Leave --lpips out.")
        ours, true = ([F.normalize(one, eps=1e-10) for one in self.features(images)] for images in (pictures, truths))
        layers = zip(ours, true, self.linear, strict=True)
        return torch.stack([((a - b).square() * weight).sum(1).mean((1, 2)) for a, b, weight in layers]).sum(0)


def _feature_layers(backbone: str) -> tuple[list[nn.Module], list[int]]:
    """The layers under torchvision's numbers, and the five ReLUs among them that LPIPS reads."""
    layers: list[nn.Module] = []
    taps = []
    if backbone == "alex":
        shapes = [(3, 64, 11, 4, 2), (64, 192, 5, 1, 2), (192, 384, 3, 1, 1), (384, 256, 3, 1, 1), (256, 256, 3, 1, 1)]
        for index, shape in enumerate(shapes):
            layers += [nn.MaxPool2d(3, 2)] if index in (1, 2) else []
            layers += [nn.Conv2d(*shape), nn.ReLU()]
            taps.append(len(layers) - 1)
    else:
        inputs = 3
        for width, repeats in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
            layers += [nn.MaxPool2d(2)] if layers else []
            for _ in range(repeats):
                layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
                inputs = width
            taps.append(len(layers) - 1)
    return layers, taps


def _linear_weights(backbone: str) -> list[Tensor]:
    package = importlib.util.find_spec("torchmetrics")  # found, not imported: that would take seconds
    if package is None or package.origin is None:
        raise WeightsError("LPIPS takes its linear weights from torchmetrics. Run: pip install 'lensnet[lpips]'")
    path = Path(package.origin).parent / "functional" / "image" / "lpips_models" / f"{backbone}.pth"
    # PyTorch opens so old a format only as trusted, which a part of an installed package is.
    weights = torch.load(path, map_location="cpu", weights_only=False)
    return [weights[f"lin{layer}.model.1.weight"] for layer in range(5)]


def _alexnet_weights() -> dict[str, Tensor]:
    cached = Path(torch.hub.get_dir()) / "checkpoints" / ALEXNET_URL.rpartition("/")[2]
    try:
        if not cached.exists():
            urllib.request.urlopen(ALEXNET_URL, timeout=5).close()  # PyTorch's own download waits for ever
        return torch.hub.load_state_dict_from_url(ALEXNET_URL, map_location="cpu", check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise WeightsError(
            f"AlexNet's weights, which LPIPS needs, cannot be had ({error}). "
            f"Download {ALEXNET_URL} elsewhere and save it as {cached}, or use --lpips vgg."
        ) from error


def _vgg_weights() -> dict[str, Tensor]:
    try:
        from huggingface_hub import hf_hub_download

        return load_file(hf_hub_download(VGG_REPOSITORY, "model.safetensors"))
    except Exception as error:  # each version of the hub's client has its own HTTP library's errors
        raise WeightsError(
            f"VGG16's weights, which LPIPS and FlatNet's loss need, cannot be had ({type(error).__name__}). "
            f"Run `hf download {VGG_REPOSITORY} model.safetensors` once with a network connection."
        ) from error
