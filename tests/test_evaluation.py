import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cameras import read_all, write_all
from torchmetrics.functional.image import structural_similarity_index_measure

import lensnet
from lensnet.calibration.field_of_view import picture_region
from lensnet.devices import seeded
from lensnet.errors import LensnetWarning, OutputError, PairsError, SettingsError, WeightsError
from lensnet.io.reading import read_image
from lensnet.metrics import lpips
from lensnet.metrics.fidelity import ssim
from lensnet.optics.resampling import resize, to_array, to_tensor
from lensnet.simulation.scenes import procedural_scene
from lensnet.training.loss import Loss
from lensnet.training.settings import TrainingSettings


@pytest.mark.parametrize("shape", [(2, 3, 31, 40), (1, 1, 12, 7), (1, 1, 258, 520)])
def test_ssim_is_that_of_torchmetrics(shape):
    torch.manual_seed(0)
    truths = torch.rand(shape).cumsum(3) / shape[3]
    pictures = truths + 0.05 * torch.randn(shape)
    expected = structural_similarity_index_measure(pictures, truths, data_range=1.0, reduction="none")
    assert torch.allclose(ssim(pictures, truths), expected, atol=1e-4)


@pytest.fixture
def screen(tmp_path):
    """Scenes on a 20 x 30 screen, and predictions that are 0.1 and 0.01 too dark on it."""
    scenes = np.zeros((2, 40, 60, 3), np.float32)
    scenes[:, 10:30, 25:55] = 0.8
    write_all(tmp_path / "predicted", scenes * np.float32([0.7 / 0.8, 0.79 / 0.8])[:, None, None, None], scenes)
    return write_all(tmp_path / "pairs", scenes, scenes), tmp_path / "predicted/lensless"


def test_scores_are_per_image_then_averaged_for_frame_and_region(screen, tmp_path):
    scores = lensnet.evaluate(screen[0], predictions=screen[1], json=tmp_path / "scores.json")
    assert scores.protocol.region == (10, 25, 20, 30)
    assert [image.region.psnr for image in scores.images] == pytest.approx([20, 40], abs=1e-3)
    assert scores.frame.psnr == pytest.approx(30 + 10 * np.log10(4), abs=1e-3)
    written = json.loads((tmp_path / "scores.json").read_text())
    assert written["region"]["psnr"] == pytest.approx(30, abs=1e-3)
    assert written["protocol"]["lpips"] is None
    assert [image["name"] for image in written["images"]] == ["im0", "im1"]


def test_a_fitted_gain_forgives_only_the_level(screen):
    scores = lensnet.evaluate(screen[0], predictions=screen[1], fit_gain=True)
    assert scores.region.psnr > 90 and "gain" in scores.protocol.scaling


def test_missing_predictions_and_impossible_regions_are_refused(screen):
    with pytest.raises(SettingsError, match="does not fit"):
        lensnet.evaluate(screen[0], predictions=screen[1], region=(30, 0, 20, 20))
    (screen[1] / "im1.npy").unlink()
    with pytest.raises(PairsError, match="no picture for im1"):
        lensnet.evaluate(screen[0], predictions=screen[1])


def test_objects_on_black_are_not_taken_for_a_screen():
    rows, columns = torch.meshgrid(torch.arange(100.0), torch.arange(120.0), indexing="ij")
    assert picture_region((torch.hypot(rows - 50, columns - 60) < 30).float()) == (0, 0, 100, 120)


def test_missing_lpips_weights_stop_everything_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(lpips, "ALEXNET_URL", (tmp_path / "absent.pth").as_uri())
    with pytest.raises(WeightsError, match=r"save it as .*checkpoints.absent\.pth, or use --lpips vgg"):
        lensnet.evaluate("never opened", predictions="never opened", lpips="alex")


def test_alexnet_lpips_is_the_third_term_of_the_loss(tmp_path, monkeypatch):
    """On stand-in backbone weights under torchvision's names and shapes, since the real ones need a download."""
    torch.manual_seed(0)
    shapes = {0: (64, 3, 11, 11), 3: (192, 64, 5, 5), 6: (384, 192, 3, 3), 8: (256, 384, 3, 3), 10: (256, 256, 3, 3)}
    weights = {f"features.{n}.weight": torch.randn(shape) / 30 for n, shape in shapes.items()}
    weights |= {f"features.{n}.bias": torch.zeros(shape[0]) for n, shape in shapes.items()}
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(weights, tmp_path / "hub/checkpoints/alexnet-owt-7be5be79.pth")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    distance = lpips.Lpips("alex")
    pictures, truths = torch.rand(1, 3, 48, 48, requires_grad=True), torch.rand(1, 3, 48, 48)
    assert distance.features.taps == [1, 4, 7, 9, 11]
    assert distance(truths, truths) == 0

    loss = Loss(TrainingSettings(lpips="alex"))(pictures, truths)
    terms = (pictures - truths).square().mean() + 0.2 * (1 - ssim(pictures, truths)) + 0.2 * distance(pictures, truths)
    assert loss.item() == pytest.approx(terms.item())
    assert torch.autograd.grad(loss - Loss(TrainingSettings())(pictures, truths), pictures)[0].abs().sum() > 1e-3


def test_vgg_lpips_gives_the_known_values(shared):
    try:
        distance = lpips.Lpips("vgg")
    except WeightsError as error:
        pytest.skip(str(error))
    for case in json.loads((shared / "reference/lpips_vgg.json").read_text()):
        first, second = (to_tensor(read_image(shared / "data" / case[key]))[None] for key in "ab")
        assert float(distance(first, second)) == pytest.approx(case["lpips"], abs=1e-4)


def test_a_models_own_pairs_are_named_under_any_name(camera, trained):
    captures, scenes = (
        a[5:7] + b[:3] for a, b in zip(read_all(camera / "train", 7), read_all(camera / "test"), strict=True)
    )
    with pytest.warns(LensnetWarning, match="2 of 5 pairs are among the pairs that the model was made from"):
        assert "2 of 5 were among" in str(lensnet.evaluate((captures, scenes), model=trained).protocol)


def test_the_protocol_says_what_was_done_to_the_captures(camera, calibrated):
    captures, scenes = read_all(camera / "test", 3)
    scores = lensnet.evaluate(([captures[0] * 4095, *captures[1:]], scenes), model=calibrated)
    assert scores.protocol.remarks == ("1 of 3 were brought to the model's unit",)
    assert "3 of 3 were exposed" in str(lensnet.evaluate((captures, scenes), psf=camera / "psf.png").protocol)


@pytest.mark.parametrize("side", ["lensless", "lensed"])
def test_a_damaged_pair_is_named_and_counted(camera, calibrated, tmp_path, side):
    whole, folder = (
        lensnet.evaluate(camera / "test", model=calibrated),
        shutil.copytree(camera / "test", tmp_path / "a"),
    )
    (folder / side / "im0.png").write_bytes(b"\x89PNG")
    with pytest.warns(LensnetWarning, match="im0 was not scored"):
        scores = lensnet.evaluate(folder, model=calibrated)
    assert scores.images == whole.images[1:] and list(scores.left_out) == ["im0"]
    assert "1 of 6 pairs could not be scored: im0" in str(scores.protocol)


@pytest.mark.parametrize(("option", "remark"), [({"gamma": 2}, "given a gamma of 2"), ({"linear": True}, "linear")])
def test_the_protocol_says_how_pictures_were_displayed(camera, option, remark):
    assert remark in str(lensnet.evaluate(camera / "test", psf=camera / "psf.png", method="wiener", **option).protocol)


def test_scores_never_replace_an_input(camera, tmp_path):
    psf = shutil.copy(camera / "psf.png", tmp_path)
    with pytest.raises(OutputError, match="is an input"):
        lensnet.evaluate(camera / "test", psf=psf, method="wiener", json=psf, overwrite=True)


@pytest.mark.parametrize("axes", ["YXC", "CYX"])
def test_pairs_of_many_bands_are_scored(camera, tmp_path, axes):
    sides = np.tile(read_all(camera / "test"), 2)
    folder = write_all(tmp_path / "pairs", *np.moveaxis(sides, -1, 2 + axes.index("C")))
    options = {"psf": read_image(camera / "psf.png")[..., 0], "method": "wiener"}
    expected = lensnet.evaluate(camera / "test", **options).region.psnr
    assert lensnet.evaluate(folder, axes=axes, **options).region.psnr == pytest.approx(expected, abs=0.05)
    assert lensnet.evaluate(folder, axes=axes, predictions=folder / "lensed").frame.psnr == 120


def test_photographs_of_other_sizes_are_found_in_their_pictures(tmp_path):
    with seeded(0):
        photographs = [procedural_scene(size) for size in ((50, 50), (40, 70))]
    pictures = [to_array(F.pad(resize(one[None], (30, 44))[0], (21, 15, 9, 21))) for one in photographs]
    folder = write_all(tmp_path / "pairs", pictures, map(to_array, photographs))
    scores = lensnet.evaluate(folder, predictions=folder / "lensless")
    assert scores.protocol.region == (9, 21, 30, 44) and scores.frame.psnr > 60 and "stretched" in str(scores.protocol)
    with pytest.warns(LensnetWarning, match="fit the pictures far better"):
        assert lensnet.evaluate(folder, predictions=folder / "lensless", region=(25, 2, 30, 44)).frame.psnr < 20
    turned = write_all(tmp_path / "turned", [one[::-1, ::-1] for one in pictures], [])
    with pytest.raises(PairsError, match="--turn 180"):
        lensnet.evaluate(folder, predictions=turned / "lensless")


def test_predictions_are_divided_only_if_they_are_counts(screen):
    pairs, folder = screen
    picture = np.load(pairs / "lensed/im0.npy")
    picture[15, 30] = 9
    np.save(folder / "im0.npy", picture)
    assert lensnet.evaluate(pairs, predictions=folder).images[0].region.psnr == pytest.approx(41.76, abs=0.01)
    for name in ("im0.npy", "im1.npy"):
        np.save(folder / name, 255 * picture)
    counted = lensnet.evaluate(pairs, predictions=folder)
    assert counted.region.psnr == pytest.approx(41.76, abs=0.01) and "divided by 255" in str(counted.protocol)
