from pathlib import Path

import numpy as np
import pytest
import torch

import lensnet
from lensnet import onnx_file
from lensnet.errors import OutputError, SettingsError
from lensnet.optics.matrix_spectrum import MatrixSpectrum

onnxruntime = pytest.importorskip("onnxruntime")
STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("fft_size", [(12, 16), (11, 15), (15, 13), (24, 40)])
def test_matrix_products_convolve_as_the_fourier_transform_does(fft_size):
    images, gains = torch.randn(2, 3, 7, 9), torch.fft.rfft2(torch.randn(3, *fft_size))
    expected = torch.fft.irfft2(torch.fft.rfft2(images, fft_size) * gains, fft_size)[..., :10, :11]
    assert torch.allclose((MatrixSpectrum.of(images, fft_size) * gains).inverse((10, 11)), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["lensnet", "udn"])
def test_an_exported_network_gives_the_models_picture_for_any_batch(method, tmp_path):
    arrays = np.load(STORED / "format-1.npz")
    lensnet.export(STORED / f"format-1-{method}.safetensors", tmp_path / "m.onnx")
    captures = np.stack([arrays["capture"].transpose(2, 0, 1)] * 5)
    (pictures,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"captures": captures})
    assert np.abs(pictures.transpose(0, 2, 3, 1) - arrays[method]).max() < 1e-3
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_a_psf_is_exported_as_its_wiener_filter_and_kept_only_if_right(run, camera, tmp_path, monkeypatch):
    assert "N x 3 x 41 x 55" in run("export", camera / "psf.png", "-o", tmp_path / "w.onnx", "--channels", 3)
    capture = lensnet.Reader()(camera / "test/lensless/im0.png")
    session = onnxruntime.InferenceSession(tmp_path / "w.onnx")
    picture = session.run(None, {"captures": capture.transpose(2, 0, 1)[None]})[0][0].transpose(1, 2, 0)
    assert np.abs(picture - lensnet.reconstruct(capture, psf=camera / "psf.png", method="wiener")).max() < 1e-3
    monkeypatch.setattr(onnx_file, "LEAST_AGREEMENT", 200)
    with pytest.raises(OutputError, match="was not kept"):
        lensnet.export(camera / "psf.png", tmp_path / "x.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["w.onnx"]


def test_iterative_solvers_are_refused(tmp_path):
    with pytest.raises(SettingsError, match="cannot be exported"):
        lensnet.export(STORED / "format-1-auto.safetensors", tmp_path / "m.onnx")


def test_auto_is_exported_for_captures_like_a_given_one(camera, tmp_path):
    model = lensnet.open_model(psf=camera / "psf.png", iterations=2)  # each one takes seconds to export
    lensnet.export(model, tmp_path / "m.onnx", capture=camera / "test/lensless/im0.png")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    capture, scene = (lensnet.Reader()(camera / f"test/{side}/im1.png") for side in ("lensless", "lensed"))
    picture = session.run(None, {"captures": capture.transpose(2, 0, 1)[None]})[0][0].transpose(1, 2, 0)
    exported, own = (np.corrcoef(one.ravel(), scene.ravel())[0, 1] for one in (picture, model(capture)))
    assert exported > max(own - 0.02, 0.5)
    with pytest.raises(SettingsError, match="--capture is for auto"):
        lensnet.export(STORED / "format-1-udn.safetensors", tmp_path / "x.onnx", capture=capture)
