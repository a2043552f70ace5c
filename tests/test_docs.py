"""The guides' commands and Python run as written, on a small camera and a small budget."""

import itertools
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import cv2
import flatcam
import numpy as np
import pytest
from cameras import depth_psfs, simulate
from filming import small_psf
from scipy.signal import fftconvolve

import lensnet
from lensnet.io.reading import read_image
from lensnet.io.writing import write_image
from lensnet.training.recipes import RECIPES
from lensnet.training.settings import read_config

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def likeness(picture, scene):
    return np.corrcoef(picture.ravel(), scene.ravel())[0, 1]


@pytest.fixture
def follow(run, tmp_path, monkeypatch):
    """Runs a guide in a folder with the files that the guides speak of, and returns its Python's names."""
    monkeypatch.chdir(simulate(tmp_path, (24, 32), pairs=16))
    Path("train").rename("pairs")
    shutil.copytree("test/lensless", "captures")
    write_image(Path("capture.tif"), read_image("captures/im0.png"))
    write_image(Path("psf.tif"), read_image("psf.png"))
    Path("psf.png").unlink()

    def guide(page, python=slice(None)):
        for line in "".join(blocks(page, "sh")).splitlines():
            run(*shlex.split(re.sub(r"--minutes \d+", "--steps 2", line))[1:])
        exec(re.sub(r"minutes=\d+", "steps=2", "".join(blocks(page, "python")[python])), names := {})
        return names

    return guide


def test_from_a_psf(follow):
    assert likeness(follow("psf.md")["picture"], read_image("test/lensed/im0.png")) > 0.5
    assert np.array_equal(read_image("pictures/im0.png"), read_image("smooth.png"))


def test_from_pairs(follow):
    assert likeness(follow("training.md")["picture"], read_image("test/lensed/im0.png")) > 0.7
    assert {"psf.png", "calibrated.report.png", "camera.report.png", "scores.json"} < {p.name for p in Path().iterdir()}


def test_collecting(follow, monkeypatch):
    monkeypatch.setattr("lensnet.live.opening.sample_psf", lambda: small_psf((36, 48)))
    names = follow("collect.md")
    scene = read_image("simulated-pairs/lensed/pattern-0001.png")
    assert names["collection"].pairs == 12 and np.corrcoef(names["picture"].ravel(), scene.ravel())[0, 1] > 0.8


def test_depth_fields_bands_and_masks(follow):
    for number, psf in enumerate(depth_psfs((24, 32), 3)):
        write_image(Path(f"psfs/{number}.png"), psf / psf.max(), deep=True)
    random, psf, scene = np.random.default_rng(0), read_image("psf.tif"), read_image("test/lensed/im0.png")
    for number, shift in enumerate(itertools.product((-4, 0, 4), (-6, 0, 6))):
        write_image(Path(f"grid/{number}.tif"), np.roll(psf, shift, (0, 1)))
    np.save("bands.npy", np.stack([np.roll(psf[..., 0], band, 1) for band in range(5)]))
    write_image(Path("mask.png"), mask := random.random((14, 18, 1), np.float32).round())
    write_image(Path("heights.png"), random.random((8, 10, 1), np.float32))
    real = lensnet.psf(mask[::-1], pitch=30e-6, distance=5e-4, pixel=15e-6, size=(48, 64))
    write_image(Path("masked.tif"), fftconvolve(scene, real / real.sum((0, 1)), axes=(0, 1))[12:60, 16:80])
    arrays = flatcam.calibration("flatcam.mat", (24, 32), (50, 66))
    write_image(Path("raw.png"), flatcam.capture(arrays, scene, noise=0.002)[..., None], deep=True)
    Path("small.toml").write_text("width = 2")
    assert likeness(follow("depth.md")["volume"], np.load("beads/volumes/0.npy")) > 0.9
    assert likeness(read_image("sharp.png"), scene) > 0.5
    assert likeness(read_image("wide.png"), scene) > 0.7
    assert likeness(read_image("flatcam.png"), scene) > 0.9 < likeness(read_image("tikhonov.png"), scene)
    assert likeness(read_image("spectra/0.tiff"), read_image("spectral/lensed/0.tiff")) > 0.7
    assert likeness(read_image("fitted.tiff"), real) > 0.9 > likeness(read_image("drawn.tiff"), real)


def test_research(follow):
    names = follow("research.md")
    assert likeness(names["light"], names["scenes"]) > 0.9
    assert "| lensnet-lite |" in Path("bench/table.md").read_text(encoding="utf-8")


def test_deployment_needs_no_pytorch(follow, camera, trained, monkeypatch):
    pytest.importorskip("onnxruntime")
    model = lensnet.load(trained)
    model.module.settings = replace(model.module.settings, solver_iterations=3)  # each one takes seconds to export
    model.save("camera.safetensors")
    shutil.copytree(camera / "test/lensless", "captures", dirs_exist_ok=True)
    write_image(Path("capture.tif"), read_image("captures/im0.png"))
    assert likeness(follow("deploy.md", slice(1))["picture"], read_image(camera / "test/lensed/im2.png")) > 0.9
    without = "import sys; sys.modules.update(torch=None, lensnet=None)\n"
    subprocess.run([sys.executable, "-c", without + blocks("deploy.md", "python")[1]], check=True)
    assert np.abs(read_image("picture.png") - model("capture.tif")).max() < 0.003

    frame, shown, pi = cv2.imread("capture.tif"), [], Mock()
    pi.Picamera2().capture_array.return_value = frame
    monkeypatch.setitem(sys.modules, "picamera2", pi)
    monkeypatch.setattr(cv2, "waitKey", lambda _: len(shown) - 1)
    monkeypatch.setattr(cv2, "imshow", lambda _, picture: shown.append(picture))
    exec(blocks("deploy.md", "python")[2], {})
    assert pi.Picamera2().create_still_configuration.call_args.kwargs["main"]["size"] == frame.shape[1::-1]
    assert likeness(shown[0][..., ::-1], read_image("picture.png")) > 0.95


def test_the_configuration(tmp_path):
    (tmp_path / "c.toml").write_text(blocks("reference.md", "toml")[0])
    training, network = RECIPES["lensnet"].configure("lensnet", *read_config(tmp_path / "c.toml"))
    assert (training.batch_size, training.schedule, network.width) == (4, "cosine", 32)


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples/own_network.py"))["main"](40)
    assert min(map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))) > 10.5


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if heading:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
