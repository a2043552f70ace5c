import csv
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cameras import read_all, write_all

import lensnet
from lensnet.errors import OutputError, PairsError
from lensnet.io.reading import read_image

OUTSIDE = """
import torch

def make(psf):
    return torch.nn.Conv2d(len(psf), len(psf), 3, padding=1)

def broken(psf):
    raise ValueError("no luck")
"""
ODD_NAME = "=1+1 <b>_50% $x^$|"


def test_a_benchmark_from_end_to_end(camera, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("outside.py").write_text(OUTSIDE)
    shutil.copytree(camera / "test/lensed", ODD_NAME)
    options = {"test": camera / "test", "psf": camera / "psf.png", "limit": 12, "config": {"width": 2, "depth": 1}}
    methods = ["wiener", "outside:broken", "tiknet", "outside:make", ODD_NAME]
    wiener, broken, tiknet, outside, perfect = lensnet.benchmark(
        camera / "train", "out", methods=methods, steps=3, **options
    )

    alone = lensnet.evaluate(camera / "test", psf=camera / "psf.png", method="wiener").frame.psnr
    assert wiener.interval("frame", "psnr")[0] == pytest.approx(alone)
    assert "no luck" in broken.error and (tiknet.steps, outside.steps, outside.parameters) == (3, 3, 84)
    assert perfect.interval("frame", "psnr") == (120, 0)

    markdown, latex = (Path(f"out/table.{suffix}").read_text("utf-8") for suffix in ("md", "tex"))
    assert "Published, DiffuserCam" in markdown and "19.75 / 0.720 / 0.221" in markdown
    assert r"=1+1 \<b\>\_50% \$x^\$\|" in markdown and r"\_50\% \$x\textasciicircum{}\$" in latex
    assert list(csv.reader(Path("out/table.csv").read_text("utf-8-sig").splitlines()))[5][0] == f"'{ODD_NAME}"
    assert [row["method"] for row in json.loads(Path("out/table.json").read_text())["rows"]] == methods
    assert min(read_image(f"out/{name}.png").std() for name in ("comparison", "psnr-ssim")) > 0.05

    Path("out/tiknet/model.safetensors").unlink()
    (again,) = lensnet.benchmark(camera / "train", "out", methods="tiknet", steps=3, **options)
    assert again.milliseconds == tiknet.milliseconds and not Path("out/tiknet/model.safetensors").exists()
    with pytest.raises(OutputError, match="whose budget is"):
        lensnet.benchmark(camera / "train", "out", methods="tiknet", steps=4, **options)


def test_no_benchmark_tests_on_its_training_pairs(camera, tmp_path):
    with pytest.raises(PairsError, match="no test split"):
        lensnet.benchmark(camera / "train", tmp_path / "out")
    with pytest.raises(PairsError, match="are training pairs too"):
        lensnet.benchmark(camera, tmp_path / "out", test=shutil.copytree(camera / "train", tmp_path / "copy"))


def test_renumbered_training_pairs_are_no_test_set(camera, tmp_path):
    captures, scenes = read_all(camera / "train", 9)
    with pytest.raises(PairsError, match="are training pairs too"):
        lensnet.benchmark(camera / "train", tmp_path, test=(captures[:5:-1], scenes[:5:-1]))


def test_other_test_pairs_of_the_same_names_get_no_old_scores(camera, tmp_path):
    captures, scenes = read_all(camera / "test")
    first, second = (write_all(tmp_path / str(n), captures[n : n + 3], scenes[n : n + 3]) for n in (0, 3))
    options = {"methods": "wiener", "psf": camera / "psf.png", "limit": 6}
    lensnet.benchmark(camera / "train", tmp_path / "out", test=first, **options)
    with pytest.raises(OutputError, match="whose test pairs is"):
        lensnet.benchmark(camera / "train", tmp_path / "out", test=second, **options)
    (row,) = lensnet.benchmark(camera / "train", tmp_path / "out", test=second, overwrite=True, **options)
    assert row.scores["frame"]["psnr"] == lensnet.evaluate(second, psf=camera / "psf.png", method="wiener").frame.psnr


def test_scores_whose_record_is_gone_are_taken_again(camera, tmp_path):
    options = {"methods": "wiener", "test": camera / "test", "psf": camera / "psf.png", "limit": 6}
    lensnet.benchmark(camera / "train", tmp_path, test_limit=2, **options)
    (tmp_path / "run.json").unlink()
    (row,) = lensnet.benchmark(camera / "train", tmp_path, test_limit=3, **options)
    assert len(row.scores["images"]) == 3


def test_an_overwriting_benchmark_goes_on_past_the_last_ones_models(camera, tmp_path):
    def stop(progress):
        raise KeyboardInterrupt

    options = {"test": camera / "test", "psf": camera / "psf.png", "limit": 12, "config": {"width": 2, "start": "raw"}}
    run = partial(lensnet.benchmark, camera / "train", tmp_path, methods="wiener,tiknet", **options)
    run(steps=1)
    with pytest.raises(KeyboardInterrupt):
        run(steps=2, overwrite=True, progress=stop)
    _, row = run(steps=2, overwrite=True)
    assert (row.error, row.steps) == ("", 2)


def test_a_saved_gamma_changes_no_score(camera, tmp_path):
    path = tmp_path / "m.safetensors"
    lensnet.open_model(psf=camera / "psf.png", method="wiener", gamma=2).save(path)
    (row,) = lensnet.benchmark(camera / "train", tmp_path / "out", test=camera / "test", methods=[path], limit=6)
    plain = lensnet.evaluate(camera / "test", psf=camera / "psf.png", method="wiener").frame.psnr
    assert row.scores["frame"]["psnr"] == lensnet.evaluate(camera / "test", model=path).frame.psnr == plain


@pytest.mark.parametrize("bands", [3, 5])
def test_photographs_of_their_own_size_and_bands_are_drawn(camera, tmp_path, bands):
    captures, scenes = (np.tile(side, 2)[..., :bands] for side in read_all(camera / "test"))
    write_all(tmp_path / "predicted", scenes, scenes)
    test = write_all(tmp_path / "test", captures, scenes[:, ::2, ::2] if bands == 3 else scenes)
    methods = [tmp_path / "predicted/lensless"]
    (row,) = lensnet.benchmark(camera / "train", tmp_path / "out", test=test, methods=methods, limit=1, axes="YXC")
    assert not row.error and read_image(tmp_path / "out/comparison.png").std() > 0.05
