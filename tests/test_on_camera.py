"""The published networks on a calibrated camera, and the sizes that follow the budget."""

from functools import partial

import numpy as np
import pytest
import torch

import lensnet
from lensnet.calibration.hidden_light import hidden_light
from lensnet.devices import seeded
from lensnet.errors import SettingsError
from lensnet.models.methods import NETWORKS
from lensnet.networks.on_camera import BLACK, WHITE
from lensnet.optics.fourier import circular_filter
from lensnet.optics.resampling import to_tensor
from lensnet.simulation.scenes import procedural_scene
from lensnet.training import frame_rate
from lensnet.training.optimizer import Muon
from lensnet.training.pass_through import pass_through
from lensnet.training.process_group import ProcessGroup
from lensnet.training.recipes import RECIPES
from lensnet.training.settings import read_config
from lensnet.training.sizing import suited_settings


def train(camera, calibrated, **options):
    return lensnet.train(camera / "train", psf=calibrated, limit=12, **{"steps": 1} | options)


def psnr(camera, **source):
    return lensnet.evaluate(camera / "test", **source).frame.psnr


@pytest.mark.parametrize("method", ["lensnet", "lensnet-fixed-psf", "lensnet-no-recb", "mwdn"])
def test_lensnets_first_weights_give_the_wiener_filters_picture(method):
    network, _ = NETWORKS[method], torch.manual_seed(0)
    network = network.build((32, 48), 3, type(network.defaults)(**vars(network.defaults) | {"width": 8, "depth": 2}))
    spectrum = torch.fft.rfft2(torch.randn(32, 48))
    spectrum = spectrum / spectrum.abs()
    spectrum[0, 0] = 1
    psf = torch.fft.fftshift(torch.fft.irfft2(spectrum)).expand(3, -1, -1)
    scenes = 0.5 * torch.stack([procedural_scene((32, 48)) for _ in range(2)])
    pass_through(network, psf, frames := circular_filter(scenes, spectrum))
    with torch.no_grad():
        errors = (network(frames) - BLACK) / (WHITE - BLACK) - scenes
    assert errors.std((2, 3)).max() < 0.15 * scenes.std()


@pytest.mark.parametrize("method", ["lensnet", "tiknet", "flatnet", "udn"])
def test_a_network_starts_above_the_wiener_filter_and_is_saved_whole(camera, calibrated, method, tmp_path):
    model = train(camera, calibrated, method=method, config={"width": 2 if method == "udn" else 8})
    assert psnr(camera, model=model) > psnr(camera, psf=camera / "psf.png", method="wiener", fit_gain=True) + 1
    assert "(published: " in model.provenance["notes"][-1]
    model.save(tmp_path / "m.safetensors")
    capture = camera / "test/lensless/im0.png"
    assert np.array_equal(lensnet.load(tmp_path / "m.safetensors")(capture), model(capture))


def test_lensnet_learns_on_binned_frames_and_moves_its_psf(camera, calibrated):
    config = {"width": 8, "depth": 2, "frame_pixels": 1500}
    first, model = (train(camera, calibrated, method="lensnet", steps=steps, config=config) for steps in (1, 60))
    assert "frames of 32x40" in model.provenance["notes"][-1]
    assert psnr(camera, model=model) > psnr(camera, model=first) + 0.5
    assert 1e-3 < (model.module.method.psf() - first.module.method.psf()).abs().max() < 0.1


def test_frames_hold_the_blur_that_missed_the_sensor(camera, calibrated):
    network = train(camera, calibrated, method="tiknet", config={"width": 8}).module
    capture, scene = (
        to_tensor(lensnet.Reader()(camera / f"test/{side}/im0.png"))[None] for side in ("lensless", "lensed")
    )
    measurement, light = network.prepare(capture), network.camera.to_light(network.camera.to_field(scene))
    whole = network._compute_operators()[1](light) * network.unmixing.diag()[:, None, None]
    assert (network.frames(measurement) - whole).norm() < 0.3 * whole.norm()


def settings_for(method, budget, config=None, device="cpu"):
    configure = partial(RECIPES[method].configure, method, *read_config(config))
    return configure(suited_settings(method, configure, budget, ProcessGroup(torch.device(device)), None))


def test_sizes_grow_with_the_budget_to_the_published_ones():
    small, large = (settings_for("lensnet", {"minutes": minutes}) for minutes in (10, 10_000))
    assert small[1].width < large[1].width == 64 and small[0].frame_pixels < large[0].frame_pixels
    on_gpu = settings_for("lensnet", {"minutes": 10}, device="cuda")
    assert on_gpu[1].width > small[1].width and on_gpu[0].batch_size > small[0].batch_size
    assert settings_for("lensnet", {"minutes": 10}, {"width": 5})[1].width == 5
    assert [settings_for("lensnet-lite", {"minutes": minutes})[1].depth for minutes in (10, 45, 1000)] == [3, 4, 5]


def test_an_anchor_draws_weights_back_to_their_start():
    weight = torch.nn.Parameter(torch.ones(8, 8))
    weight.grad, optimizer = torch.zeros(8, 8), Muon([weight], 0.5, weight_decay=0.5, anchor=1)
    optimizer.step()
    weight.data += 4
    optimizer.step()
    assert torch.allclose(weight, torch.tensor(3.0))


@pytest.mark.parametrize("method", NETWORKS)
def test_the_papers_recipe_is_never_resized(method):
    training, network = settings_for(method, {"minutes": 1}, "paper")
    assert (training, network) == RECIPES[method].configure(method, *read_config("paper"))
    assert network == NETWORKS[method].defaults and training.start != "calibrated" and training.optimizer != "muon"


def test_fps_takes_the_largest_network_that_holds_it_and_then_a_coarser_camera(camera, calibrated, monkeypatch):
    def rate(model, capture):
        return 100 * 41 * 55 / np.prod(model.module.camera.sensor) / model.module.settings.depth

    monkeypatch.setattr(frame_rate, "frame_rate", rate)
    config = {"width": 4, "depth": 3, "solver_iterations": 1}
    model = train(camera, calibrated, fps=40, config=config)
    assert model.module.settings.depth == 2 and "50 frames a second" in model.provenance["notes"][-1]
    with pytest.raises(SettingsError, match="holds 90 frames a second"):
        train(camera, calibrated, fps=110, config=config)
    model = lensnet.train(camera / "train", psf=camera / "psf.png", limit=2, steps=1, fps=110, config=config)
    assert model.module.camera.sensor == (20, 27) and model(camera / "test/lensless/im0.png").shape == (41, 55, 3)


def test_hidden_light_is_found_where_a_scene_is_clipped_and_nowhere_else(calibrated):
    inverse = lensnet.load(calibrated, device="cpu").module
    with seeded(0):
        pictures = 0.5 * procedural_scene(inverse.camera.field)[None]
    pictures[..., 15:25, 20:35], excess = 1, torch.zeros_like(pictures)
    excess[..., 15:25, 20:35] = 0.8
    found = hidden_light(inverse.camera, inverse, pictures, inverse.camera.operator()(excess))
    assert found[..., 15:25, 20:35].mean() == pytest.approx(0.8, abs=0.2)
    assert not found[..., 8:12, 10:50].any()


def test_lenslessgan_takes_pairs_that_are_no_convolution_raw():
    with seeded(0):
        scenes = torch.stack([procedural_scene((32, 32)) for _ in range(12)])
        captures = scenes.flatten(2)[..., torch.randperm(32 * 32)].view_as(scenes)
    model = lensnet.train((captures, scenes), method="lenslessgan", steps=1, config={"width": 2}, bayer="none")
    assert "taken as they are" in model.provenance["notes"][0] and not model.module.camera.psfs.numel()
