"""The paper's network, and the authors' checkpoints."""

import json
import os
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import lensnet
from lensnet.errors import ModelFileError
from lensnet.models.file import read_model_file, write_model_file
from lensnet.networks import strips
from lensnet.networks.blocks import WienerFusion
from lensnet.networks.lensnet import LensNet, LensNetSettings
from lensnet.optics.resampling import resize, to_array, to_tensor


@pytest.mark.parametrize(
    ("settings", "published"),
    [({}, 31_522_249), ({"depth": 3}, 8_056_776), ({"reconstruction_blocks": False}, 22_263_945)],
)
def test_parameter_counts_are_the_authors_less_their_unused_delta(settings, published):
    with torch.device("meta"):
        network = LensNet((320, 320), 3, LensNetSettings(**settings))
    assert sum(weight.numel() for weight in network.parameters()) == published - 1


@pytest.mark.parametrize("size", [(8, 12), (7, 9)])
def test_wiener_fusion_is_the_papers_formula(size):
    torch.manual_seed(0)
    features, kernels, fusion = torch.randn(2, 4, *size), torch.randn(1, 4, *size), WienerFusion()
    spectra = torch.fft.rfft2(kernels)
    filtered = torch.fft.irfft2(spectra.conj() * torch.fft.rfft2(features) / (spectra.abs() ** 2 + 0.01), size)
    assert torch.allclose(fusion(features, fusion.filter(kernels)), torch.fft.ifftshift(filtered, (2, 3)), atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_odd_frames_keep_their_size_and_pixels_out_of_range_their_gradient(channels):
    network = LensNet((27, 35), channels, LensNetSettings(width=4, depth=3))
    torch.nn.init.constant_(network.head.bias, 5)
    captures = torch.rand(2, channels, 27, 35)
    network(captures).mean().backward()
    assert network.mask.psf.grad.abs().sum() > 0
    assert torch.equal(network.eval()(captures), torch.ones_like(captures))


@pytest.mark.parametrize("size", [(70, 37), (64, 48)])
def test_working_in_pieces_changes_nothing(size, monkeypatch):
    torch.manual_seed(0)
    network, captures = LensNet(size, 3, LensNetSettings(width=20, depth=2)).eval(), torch.rand(2, 3, *size)
    for name, weight in network.named_parameters():
        if name.endswith(("beta", "gamma", "scale")):
            torch.nn.init.normal_(weight)
    whole = network(captures)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 20_000)
    monkeypatch.setattr(strips, "_MOST_KEPT_VALUES", 0)
    kept, recomputed = (torch.autograd.grad(one.sum(), network.mask.psf)[0] for one in (whole, network(captures)))
    assert (kept - recomputed).norm() < 1e-2 * kept.norm()
    with torch.no_grad():
        assert whole.std() > 0.05 and torch.allclose(network(captures), whole, atol=1e-4)


@pytest.fixture(scope="module")
def reference(shared):
    def fill(name, shape, mean, deviation):
        normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        return torch.from_numpy((mean + deviation * normal).astype(np.float32))

    rows = json.loads((shared / "reference/lensnet_tensors.json").read_text())
    images = (np.load(shared / f"reference/lensnet_{name}.npy") for name in ("input", "output"))
    return {row[0]: fill(*row) for row in rows}, *images


def test_import_reproduces_the_authors_output(reference, tmp_path):
    tensors, capture, expected = reference
    torch.save({"state_dict": {f"module.{name}": tensor for name, tensor in tensors.items()}}, tmp_path / "a.pth")
    lensnet.import_checkpoint(tmp_path / "a.pth", tmp_path / "a.safetensors")
    assert np.abs(lensnet.load(tmp_path / "a.safetensors")(capture) - expected).max() < 1e-4

    lensnet.import_checkpoint(tmp_path / "a.pth", tmp_path / "b.safetensors", bgr=True, upside_down=True)
    picture = lensnet.load(tmp_path / "b.safetensors")(capture[::-1, :, ::-1])
    assert np.abs(picture - expected[::-1, :, ::-1]).max() < 1e-4
    assert lensnet.load(tmp_path / "b.safetensors")(capture[:27, :48]).shape == (27, 48, 3)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_import_runs_no_pickled_code(tmp_path):
    torch.save({"state_dict": Trap(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(ModelFileError, match="could run code"):
        lensnet.import_checkpoint(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [{"state_dict": {"weight": torch.ones(2)}}, [1, 2], torch.ones(2)])
def test_import_refuses_other_checkpoints(tmp_path, content):
    torch.save(content, tmp_path / "a.pth")
    with pytest.raises(ModelFileError, match="authors' LensNet"):
        lensnet.import_checkpoint(tmp_path / "a.pth")


def test_an_imported_network_resizes_captures_as_the_authors_loader_does(tmp_path):
    description, tensors = read_model_file(Path(__file__).parent / "stored/format-1-lensnet.safetensors")
    description["framing"] |= {"follows_captures": True, "stretches": True}
    write_model_file(tmp_path / "m", description | {"statistics": None}, tensors)
    model, capture = lensnet.load(tmp_path / "m"), np.random.default_rng(0).random((27, 48), np.float32) / 2
    expected = resize(to_tensor(model(cv2.resize(capture, (18, 16))))[None], (27, 48)).clamp(0, 1)
    assert model(capture) == pytest.approx(to_array(expected[0]), abs=1e-4)
