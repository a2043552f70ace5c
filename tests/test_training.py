import signal
import time

import numpy as np
import pytest
import torch
from cameras import read_all, simulate, write_all

import lensnet
from lensnet.budget import Budget
from lensnet.errors import OutputError, PairsError, SettingsError, TrainingError
from lensnet.io.reading import read_image
from lensnet.networks.lite import Pose
from lensnet.training.learner import Learner
from lensnet.training.loop import Run
from lensnet.training.loss import Loss
from lensnet.training.optimizer import learning_rate
from lensnet.training.process_group import ProcessGroup
from lensnet.training.recipes import RECIPES
from lensnet.training.settings import TrainingSettings, read_config

TINY = {"width": 4, "depth": 1}


def psnr(camera, **source):
    return lensnet.evaluate(camera / "test", **source).frame.psnr


def test_lite_learns_and_moves_its_psf(camera, calibrated, trained):
    model = lensnet.load(trained)
    curve = model.provenance["training"]["curve"]
    assert model.provenance["validation"]["frame"]["psnr"] > max(point["psnr"] for point in curve) - 0.01
    assert max(point["psnr"] for point in curve) > curve[0]["psnr"] + 0.5
    assert psnr(camera, model=model) > psnr(camera, psf=camera / "psf.png", method="wiener") + 6
    assert 0 < np.abs(model.psf() - lensnet.load(calibrated).psf()).max() < 0.3
    assert read_image(camera / "lite.report.png").std() > 0.1


def test_lensnet_beats_the_wiener_filter_on_unseen_scenes(tmp_path):
    camera = simulate(tmp_path, (32, 32), pairs=200, picture=(14, 14))
    config = {"width": 8, "depth": 2, "batch_size": 4, "start": "raw"}
    model = lensnet.train(camera / "train", method="lensnet", steps=400, config=config, precision="float32")
    wiener = lensnet.evaluate(camera / "test", psf=camera / "psf.png", method="wiener")
    assert lensnet.evaluate(camera / "test", model=model).frame.psnr > wiener.frame.psnr + 2


def test_the_papers_recipe():
    settings, _ = RECIPES["lensnet"].configure("lensnet", *read_config("paper"))
    assert (settings.batch_size, settings.epochs, settings.lpips, settings.start) == (16, 200, "alex", "random")
    assert [learning_rate(settings, 0, done) for done in (0, 0.5, 1)] == pytest.approx([2e-4, 1.005e-4, 1e-6])


def test_the_papers_recipe_trains_under_changes_of_ones_own(camera):
    config = TINY | {"base": "paper", "lpips": "none", "epochs": 2, "batch_size": 5}
    plan = (model := lensnet.train(camera / "train", limit=12, config=config)).provenance["plan"]
    assert (model.method, plan["augment"], plan["optimizer"]) == ("lensnet", True, "adamw")
    assert model.provenance["training"]["steps"] == 4


def test_training_from_a_psf_alone_gives_a_model_of_its_camera(camera):
    model = lensnet.train(psf=camera / "psf.png", steps=40, config={"width": 8})
    assert model(read_image(camera / "test/lensless/im0.png").mean(2).repeat(2, 0).repeat(2, 1)).shape == (82, 110, 1)
    assert psnr(camera, model=model, fit_gain=True) > psnr(
        camera, psf=camera / "psf.png", method="wiener", fit_gain=True
    )


def test_tensorboard_gets_the_curve(camera, calibrated, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    model = lensnet.train(camera / "train", psf=calibrated, limit=12, steps=3, config=TINY, tensorboard=tmp_path)
    logged = events.EventAccumulator(str(tmp_path)).Reload().Scalars("validation/psnr")
    assert [one.value for one in logged] == pytest.approx(
        [one["psnr"] for one in model.provenance["training"]["curve"]]
    )


def test_lensnet_starts_from_a_measured_psf_or_at_random(camera):
    def likeness(**options):
        model = lensnet.train(camera / "train", method="lensnet", steps=1, limit=12, **options)
        return np.corrcoef(model.psf().mean(2).ravel(), read_image(camera / "psf.png").ravel())[0, 1]

    assert likeness(psf=camera / "psf.png", config=TINY | {"start": "raw"}) > 0.99
    assert abs(likeness(config=TINY | {"start": "random"})) < 0.1


def test_a_seed_repeats_a_run_and_photos_change_it(camera, calibrated):
    def losses(**options):
        model = lensnet.train(
            camera / "train", psf=calibrated, steps=8, limit=8, config=TINY | {"batch_size": 4}, device="cpu", **options
        )
        return [point.get("loss") for point in model.provenance["training"]["curve"]]

    state = torch.get_rng_state()
    first = losses(seed=1)
    assert losses(seed=1) == first
    assert losses(seed=2) != first
    assert losses(seed=1, photos=camera / "test/lensed") != first
    assert torch.equal(torch.get_rng_state(), state)


def test_epochs_count_passes_over_the_training_pairs(camera, calibrated):
    model = lensnet.train(camera / "train", psf=calibrated, limit=12, epochs=2, config=TINY | {"batch_size": 4})
    assert (model.provenance["training_pairs"], model.provenance["training"]["steps"]) == (10, 5)


def test_a_time_budget_starts_no_step_that_would_end_too_late(monkeypatch):
    clock = iter(range(100, 200))
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    assert list(Budget(deadline=105).fractions()) == [0.2, 0.4, 0.6]


def test_bfloat16_changes_the_picture_little(camera, trained):
    model = lensnet.load(trained, device="cpu")
    exact = psnr(camera, model=model)
    model.bfloat16 = True
    assert 0 < abs(psnr(camera, model=model) - exact) < 0.1


class Gain(torch.nn.Module):
    scale_free = False

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(()))

    def restore(self, inputs):
        return self.gain * inputs


def fit_gain(inputs, validate):
    """Learns a gain of 0.5."""
    network, loss = Gain(), Loss(TrainingSettings(learning_rate=0.02, ssim_weight=0))
    run = Run(
        Learner(network, 1, loss, ProcessGroup(torch.device("cpu")), False), lambda: validate(network.gain.item())
    )
    run.fit(([(torch.full((1, 1, 8, 8), value), torch.full((1, 1, 8, 8), 0.5))] for value in inputs), Budget(100))
    return network.gain.item(), run.history


def test_the_best_weights_are_kept_and_not_the_last():
    assert fit_gain([1.0] * 100, lambda gain: -abs(gain - 0.12))[0] == pytest.approx(0.12, abs=0.05)


def test_a_step_with_nan_is_skipped_and_many_stop_training():
    assert fit_gain([1.0, 1.0, 1.0, np.nan] * 25, lambda gain: -abs(gain - 0.5))[0] == pytest.approx(0.5, abs=0.03)
    with pytest.raises(TrainingError, match="diverged"):
        fit_gain([np.nan] * 100, lambda gain: gain)


def test_ctrl_c_keeps_what_was_learned():
    def inputs():
        yield from [1.0] * 24
        signal.raise_signal(signal.SIGINT)
        yield from [1.0] * 76

    gain, history = fit_gain(inputs(), lambda gain: gain)
    assert history.interrupted and history.steps == 25 and gain > 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "unet"}, "lensnet-lite, lensnet"),
        ({"minutes": 1, "steps": 5}, "only one"),
        ({"minutes": 0}, "above 0"),
        ({"config": {"widht": 8}}, "unknown key 'widht'"),
        ({"config": {"width": "8"}}, "Give int"),
        ({"config": {"width": 0}}, "width is 0"),
        ({"config": {"optimizer": "sgd"}}, "muon or adamw"),
        ({"config": {"lensnett": {"width": 8}}}, "table .lensnett."),
        ({"device": "abacus"}, "not available"),
        ({"precision": "half"}, "float32 or bfloat16"),
        ({"photos": "nowhere"}, "nowhere"),
        ({"fps": 0}, "above 0"),
        ({"fps": 30, "method": "udn"}, "sizes lensnet-lite"),
        ({"config": {"start": "raw"}}, "Remove start"),
    ],
)
def test_mistakes_are_found_before_any_work(options, cause):
    with pytest.raises(SettingsError, match=cause):
        lensnet.train("never opened", **options)


def test_a_bad_output_is_found_before_any_work(calibrated):
    with pytest.raises(OutputError, match="--overwrite"):
        lensnet.train("never opened", calibrated)
    with pytest.raises(OutputError, match="cannot be written"):
        lensnet.train("never opened", calibrated / "inside a file")


def test_a_camera_that_does_not_explain_the_pairs_is_refused(camera, calibrated, tmp_path):
    captures, scenes = read_all(camera / "train", 12)
    with pytest.raises(PairsError, match="does not predict"):
        lensnet.train(
            write_all(tmp_path, [np.fliplr(capture) for capture in captures], scenes), psf=calibrated, steps=1
        )


def test_the_shipped_weights_beat_random_ones_before_any_training(camera, calibrated):
    def start(width):
        config = {"width": width, "solver_iterations": 3}
        model = lensnet.train(camera / "train", psf=calibrated, limit=24, steps=1, config=config, precision="float32")
        return model.provenance["training"]["curve"][0]["psnr"]

    assert start(32) > start(8) + 0.5


@pytest.mark.parametrize("pose", [Pose((2,), (3, 0)), Pose((2, 3), (7, 5))])
def test_a_pose_changes_what_the_refiners_see_and_is_undone(pose):
    images = torch.rand(1, 3, 16, 24)
    assert not torch.equal(pose.taken(images)[..., :16, :24], images)
    assert torch.equal(pose.undone(pose.taken(images)), images)


@pytest.mark.parametrize(
    ("method", "config", "cause"),
    [
        ("lensnet-lite", {"solver_share": 1}, "solver_share"),
        ("flatnet", {"separable": True, "start": "calibrated"}, "Remove start"),
        ("./net.py:make", {}, "module:function"),
    ],
)
def test_settings_that_cannot_train_are_refused_at_once(camera, method, config, cause):
    with pytest.raises(SettingsError, match=cause):
        lensnet.train(camera / "train", method=method, config=config, steps=1)
