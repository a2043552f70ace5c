"""What goes wrong in collecting pairs, done on purpose to simulated pairs and to real ones."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from cameras import read_all, write_all

from lensnet.calibration import survey as survey_module
from lensnet.calibration.survey import survey_pairs
from lensnet.data.layouts import open_pairs
from lensnet.errors import PairsError
from lensnet.optics.resampling import to_tensor


@pytest.fixture(scope="module", params=["simulated", "real"])
def clean(request):
    if request.param == "simulated":
        return read_all(request.getfixturevalue("camera") / "train", 20)
    return read_all(request.getfixturevalue("shared") / "data/diffusercam/train", 20)


@pytest.fixture
def survey(tmp_path):
    return lambda captures, scenes: survey_pairs(open_pairs(write_all(tmp_path, captures, scenes)))


@pytest.mark.parametrize("count", [10, 20])
def test_clean_pairs_pass_without_a_word(clean, survey, count):
    found = survey(clean[0][:count], clean[1][:count])
    assert found.notes == []
    assert len(found.training) + len(found.validation) == count
    assert not set(found.training.items) & set(found.validation.items)


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (np.fliplr, "left to right"),
        (np.flipud, "upside down"),
        (np.rot90, "90 degrees"),
        (lambda x: x[::-1, ::-1], "180"),
    ],
)
def test_flips_and_turns_are_mended(clean, survey, spoil, note):
    captures, scenes = clean
    found = survey(captures, [spoil(scene) for scene in scenes])
    assert len(found.notes) == 1 and note in found.notes[0]
    oriented = found.sample.framing.orient(to_tensor(captures[0])[None])[0]
    assert np.array_equal(oriented, to_tensor(spoil(captures[0]).copy()))


def test_the_displayed_photograph_serves_as_the_scene(clean, survey):
    captures, scenes = clean
    height, width = scenes[0].shape[:2]
    top, left = height // 5, width // 8
    photographs = [cv2.resize(scene[top:, left:], (300 + 10 * (n % 3), 200)) for n, scene in enumerate(scenes)]
    framing = survey(captures, photographs).sample.framing
    assert framing.grid == pytest.approx((height - top, width - left), rel=0.04)
    assert framing.scenes_vary_in_size


@pytest.mark.parametrize("order", [[2, 1, 0], [1, 2, 0]])
def test_swapped_channels_are_mended(clean, survey, order):
    captures, scenes = clean
    found = survey([capture[..., order] for capture in captures], scenes)
    assert "".join("RGB"[channel] for channel in order) in found.notes[0]
    assert np.array_equal(
        found.sample.framing.orient(to_tensor(captures[0][..., order])[None])[0], to_tensor(captures[0])
    )


def test_swapped_folders_are_named(clean, survey):
    with pytest.raises(PairsError, match="folders are swapped"):
        survey(clean[1], clean[0])


@pytest.mark.parametrize("lag", [1, -1])
def test_numbering_that_is_off_by_one_is_mended(clean, survey, lag):
    captures, scenes = clean
    found = survey(captures, scenes[-lag:] + scenes[:-lag])
    assert "off by 1" in found.notes[0]
    assert {int(Path(pair.scene.label).stem[2:]) - int(pair.name[2:]) for pair in found.training.items} == {lag}


def test_numbering_that_slips_midway_is_refused(clean, survey):
    captures, scenes = clean
    with pytest.raises(PairsError, match=r"do not match their scenes: im11, im12"):
        survey(captures[:-1], scenes[:11] + scenes[12:])


def test_unrelated_pairs_are_refused(clean, survey):
    with pytest.raises(PairsError, match="do not match the scenes"):
        survey(clean[0], clean[1][::-1])


def test_single_bad_pairs_are_named_and_left_out(clean, survey):
    captures, scenes = (list(images) for images in clean)
    scenes[3], scenes[15] = scenes[15], scenes[3]
    captures[5] = (captures[5] / np.median(captures[5])).clip(0, 1)
    captures[7] = np.zeros_like(captures[7])
    captures[9] = np.random.default_rng(0).normal(0.008, 0.001, captures[9].shape).astype(np.float32)
    found = survey(captures, scenes)
    assert {name: reason.split()[-1] for name, reason in found.left_out.items()} == {
        "im3": "scene", "im15": "scene", "im5": "saturated", "im7": "black", "im9": "black",
    }  # fmt: skip
    assert len(found.training) + len(found.validation) == 15


def test_pairs_beyond_the_sample_are_checked_as_they_are_read(camera, monkeypatch):
    monkeypatch.setattr(survey_module, "_SAMPLE_PAIRS", 24)
    found = survey_pairs(open_pairs(camera / "train"))
    assert len(found.sample.scenes) == 24 and len(found.training) == 46
    first, second = [pair for pair in found.training.items if pair not in found.checked][:2]
    (capture, scene), (other, _) = ([to_tensor(image)[None] for image in pair.read()] for pair in (first, second))
    assert found.admits(first, (capture, scene))
    assert not found.admits(second, (other, scene))
    assert second.name in found.notes[0]


def test_too_few_pairs_are_refused(camera):
    with pytest.raises(PairsError, match="at least 6"):
        survey_pairs(open_pairs(camera / "train", limit=5))
