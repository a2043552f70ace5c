import numpy as np
import pytest
import torch
from cameras import simulate

import lensnet
from lensnet.devices import seeded
from lensnet.errors import WeightsError
from lensnet.metrics.fidelity import psnr
from lensnet.models.methods import NETWORKS
from lensnet.networks.gan import Discriminator
from lensnet.simulation.scenes import procedural_scene
from lensnet.training.loss import Loss, adversarial_losses
from lensnet.training.settings import TrainingSettings

SMALL = {"width": 4, "batch_size": 4, "learning_rate": 5e-3, "discriminator_width": 4, "feature_weight": 0}
RAW = {"start": "raw"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("tiny"), (25, 34), pairs=60)


@pytest.mark.parametrize(
    ("method", "more"),
    [
        ("tiknet", {}),
        ("flatnet", {"width": 16, "learning_rate": 2e-3, "adversarial_weight": 0.01}),
        ("flatnet", {"width": 16, "learning_rate": 2e-3, "adversarial_weight": 0.01, "separable": True}),
        ("lenslessgan", {}),
        ("udn", {"width": 2, "depth": 2}),
        ("mwdn", {"depth": 2}),
        ("lensnet-fixed-psf", {"depth": 2}),
    ],
)
def test_each_learns_from_raw_captures_saves_and_loads(tiny, tmp_path, method, more):
    model = lensnet.train(
        tiny / "train", method=method, psf=tiny / "psf.png", steps=60, config=SMALL | RAW | more, precision="float32"
    )
    scores = [point["psnr"] for point in model.provenance["training"]["curve"]]
    assert max(scores) > scores[0] + 1
    model.save(tmp_path / "m.safetensors")
    capture = tiny / "test/lensless/im0.png"
    assert np.array_equal(lensnet.load(tmp_path / "m.safetensors")(capture), model(capture))
    if method in ("tiknet", "mwdn", "lensnet-fixed-psf"):
        assert np.abs(model.psf() - lensnet.Reader()(tiny / "psf.png")).max() < 1e-3


@pytest.mark.parametrize(("method", "published"), [("lensnet-three-down", 8_056_776), ("lensnet-no-recb", 22_263_945)])
def test_the_ablations_have_the_authors_sizes(method, published):
    with torch.device("meta"):
        network = NETWORKS[method].build((320, 320), 3, NETWORKS[method].defaults)
    assert sum(weight.numel() for weight in network.parameters()) == published - 1  # their unused delta


def test_the_discriminator_learns_and_neither_loss_reaches_the_other_network():
    torch.manual_seed(0)
    discriminator, truths = Discriminator(1, 4), torch.ones(2, 1, 16, 16)
    pictures = torch.zeros_like(truths, requires_grad=True)
    optimizer = torch.optim.Adam(discriminator.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        adversarial_losses(discriminator, pictures, truths)[1].backward()
        optimizer.step()
    optimizer.zero_grad()
    fooling, telling = adversarial_losses(discriminator, pictures, truths)
    assert telling < 0.1 and fooling > 2 and pictures.grad is None
    fooling.backward()
    assert pictures.grad.sum() < 0 and all(weight.grad is None for weight in discriminator.parameters())


def test_flatnets_loss_sees_vgg_features(shared):
    try:
        loss = Loss(TrainingSettings(ssim_weight=0, feature_weight=1.2))
    except WeightsError as error:
        pytest.skip(str(error))
    pictures, truths = torch.rand(2, 1, 3, 32, 32)
    assert [tuple(features.shape[1:3]) for features in loss.features(truths)[1::2]] == [(128, 16), (512, 4)]
    assert loss(truths, truths) == 0 < 2 * (pictures - truths).square().mean() < loss(pictures, truths)


def test_a_separable_mask_is_no_convolution_and_flatnet_learns_it():
    with seeded(0):
        scenes, (left, right) = (
            torch.stack([procedural_scene((32, 32)) for _ in range(66)]),
            torch.rand(2, 48, 32).round(),
        )
        captures = left @ scenes @ right.T / 32**2 + 1e-5 * torch.randn(66, 3, 48, 48)
    with pytest.raises(lensnet.LensnetError, match=r"as a convolution.*separable = true"):
        lensnet.calibrate((captures[:60], scenes[:60]), bayer="none")
    config = SMALL | {"width": 16, "learning_rate": 2e-3, "adversarial_weight": 0, "separable": True}
    model = lensnet.train((captures[:60], scenes[:60]), method="flatnet", steps=80, config=config, precision="float32")
    assert len(notes := model.provenance["notes"]) == 1 and "taken as they are" in notes[0]
    flat = scenes[60:].mean((2, 3), keepdim=True).expand_as(scenes[60:])
    assert lensnet.evaluate((captures[60:], scenes[60:]), model=model).frame.psnr > psnr(flat, scenes[60:]).mean() + 2
