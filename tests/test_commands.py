import inspect
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import typer

import lensnet
from lensnet.cli.commands import app
from lensnet.errors import ImageError, OutputError
from lensnet.io.reading import read_image


def test_train_reconstruct_evaluate_and_info(run, camera, calibrated, tmp_path):
    model, config = tmp_path / "m.safetensors", tmp_path / "small.toml"
    config.write_bytes(b"\xef\xbb\xbfwidth = 4\r\ndepth = 1\r\n")  # as Windows editors save it
    output = run("train", camera / "train", "-o", model, "--steps", 3, "--psf", calibrated, "--config", config)
    assert "44 pairs, 3 steps" in output
    assert "width: 4" in run("info", model)
    assert "pairs: 6" in run("info", camera / "test")

    run("reconstruct", camera / "test/lensless", "--model", model, "-o", tmp_path / "out", "--format", "npy")
    assert np.array_equal(
        np.load(tmp_path / "out/im2.npy"), lensnet.reconstruct(camera / "test/lensless", model=model)[2]
    )
    table = run("evaluate", camera / "test", "--predictions", tmp_path / "out", "--json", tmp_path / "s.json")
    psnr = json.loads((tmp_path / "s.json").read_text())["frame"]["psnr"]
    assert psnr == pytest.approx(lensnet.evaluate(camera / "test", model=model).frame.psnr)
    assert f"{psnr:.2f}" in table and "not rescaled" in table


def test_one_capture_goes_to_a_named_file(run, camera, tmp_path):
    capture = camera / "test/lensless/im0.png"
    run("reconstruct", capture, "--psf", camera / "psf.png", "-o", tmp_path / "a.tiff")
    expected = lensnet.reconstruct(read_image(capture), psf=read_image(camera / "psf.png"))
    assert read_image(tmp_path / "a.tiff") == pytest.approx(expected, abs=1e-4)


def test_file_names_are_printed_as_text(run, camera, tmp_path):
    for part in ("lensless", "lensed"):
        (tmp_path / part).mkdir()
        shutil.copy(camera / "test" / part / "im0.png", tmp_path / part / "[red]a.png")
    assert "[red]a" in run("evaluate", tmp_path, "--psf", camera / "psf.png")


def test_pictures_replace_neither_inputs_nor_each_other(camera, calibrated, tmp_path):
    inputs = shutil.copytree(camera / "test/lensless", tmp_path / "inputs")
    with pytest.raises(OutputError, match="is an input"):
        lensnet.reconstruct(inputs, inputs, model=calibrated)
    with pytest.raises(OutputError, match="would both be written"):
        lensnet.reconstruct([inputs, camera / "test/lensless"], tmp_path / "out", model=calibrated)
    with pytest.raises(OutputError, match="not an unchanged result"):
        lensnet.reconstruct(camera / "test", camera / "test/lensed", model=calibrated)
    assert (inputs / "im0.png").read_bytes() == (camera / "test/lensless/im0.png").read_bytes()


def test_many_files_at_once_give_each_its_own_picture(camera, trained, tmp_path):
    written = lensnet.reconstruct(camera / "train", tmp_path, model=trained, format="npy")
    expected = lensnet.reconstruct(camera / "train/lensless", model=trained)
    assert len(written) == 48 and np.abs(np.stack([np.load(path) for path in written]) - expected).max() < 1e-4


def test_a_bad_capture_stops_no_other(camera, calibrated, tmp_path):
    inputs = shutil.copytree(camera / "test/lensless", tmp_path / "inputs")
    (inputs / "im1.png").write_bytes(b"")
    with pytest.raises(ImageError, match=r"1 of 6 captures failed.*\n.*im1\.png"):
        lensnet.reconstruct(inputs, tmp_path / "out", model=calibrated)
    assert len(list((tmp_path / "out").iterdir())) == 5


def test_a_mistake_is_one_message_and_no_traceback(tmp_path):
    result = subprocess.run([sys.executable, "-m", "lensnet", "info", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: {tmp_path} has no lensless/") and result.stderr.count("\n") == 1


def test_a_folder_is_no_name_for_a_model(camera, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OutputError, match="is a folder"):
        lensnet.calibrate(camera / "train", ".")


def test_help_does_not_wait_for_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "lensnet", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--minutes" in result.stdout and "torch" not in result.stderr


def test_the_demo_beats_the_wiener_filter_on_other_scenes(tmp_path):
    result = lensnet.demo(tmp_path, minutes=0.3)
    assert [image.name for image in result.scores.images] == ["face", "portrait", "star", "text"]
    assert result.scores.frame.psnr > result.wiener_scores.frame.psnr + 1
    assert read_image(result.picture).std() > 0.1


def test_the_demo_leaves_a_users_pairs_alone(camera):
    with pytest.raises(OutputError, match="would replace"):
        lensnet.demo(camera)


def test_a_second_demo_replaces_only_what_the_first_wrote(tmp_path, monkeypatch):
    def stop(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr("lensnet.api.demo.train", stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            lensnet.demo(tmp_path)
    (tmp_path / "train/lensless/3.png").write_bytes(b"mine")
    with pytest.raises(OutputError, match=r"3\.png exists"):
        lensnet.demo(tmp_path)


@pytest.mark.parametrize(
    ("place", "command"),
    [
        (".", "reconstruct lensless/im1.png -o lensed/im1.png"),
        ("lensed", "reconstruct ../lensless -o ."),
        (".", "reconstruct lensless -o arrays --format npy"),
        (".", "reconstruct lensless -o clip.mkv"),
        (".", "evaluate . --json notes.json"),
    ],
)
def test_no_command_replaces_what_it_did_not_write(run, camera, tmp_path, monkeypatch, place, command):
    folder = shutil.copytree(camera / "test", tmp_path / "pairs")
    (folder / "arrays").mkdir()
    for name in ("arrays/im4.npy", "clip.mkv", "notes.json"):
        (folder / name).write_bytes(b"mine")
    monkeypatch.chdir(folder / place)
    words = [*command.split(), "--psf", camera / "psf.png", "--method", "wiener"]

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    with pytest.raises(OutputError, match="--overwrite"):
        run(*words)
    assert contents() == before
    run(*words, "--overwrite")
    run(*words)
    assert contents() != before


def test_two_runs_cannot_share_an_output(camera, calibrated, tmp_path):
    options, refusals = {"psf": calibrated, "steps": 1, "limit": 8, "config": {"width": 4, "depth": 1}}, []

    def second_run(progress):
        with pytest.raises(OutputError, match="another run") as refusal:
            lensnet.train(camera / "train", tmp_path / "m", overwrite=True, **options)
        refusals.append(refusal)

    lensnet.train(camera / "train", tmp_path / "m", progress=second_run, **options)
    assert refusals and sorted(path.name for path in tmp_path.iterdir()) == ["m", "m.report.png"]


def test_each_option_of_a_command_is_a_keyword_of_its_function():
    for name, command in typer.main.get_command(app).commands.items():
        keywords = inspect.signature(getattr(lensnet, "import_checkpoint" if name == "import" else name)).parameters
        assert {option.name for option in command.params} <= keywords.keys()
    assert {"dark", "bayer", "linear", "axes"} <= inspect.signature(lensnet.evaluate).parameters.keys()
    with pytest.raises(TypeError, match=r"open_model\(\) has no option 'strenght'. It has: .*strength"):
        lensnet.open_model(psf="psf.png", strenght=2)
