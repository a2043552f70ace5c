"""Writing that loses neither users' data nor a result's values."""

import csv
import io
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import cv2
import numpy as np
import PIL.Image
import pytest
import tifffile

from lensnet.errors import OutputError
from lensnet.io import files
from lensnet.io.files import check_writable, claim, replacing, write_atomically
from lensnet.io.reading import read_image
from lensnet.io.results import check_replaceable, write_result
from lensnet.io.video import CODECS, Video, write_video
from lensnet.io.writing import write_image, write_picture

IMAGE = np.random.default_rng(0).random((16, 20, 7), np.float32)
RGB = IMAGE[..., :3].copy()
TEXTS = {".json": b'{"psnr": 26}', ".md": b"| a |\n", ".tex": b"\\hline\n", ".csv": b'a,b\r\n"x\n""y""",2\r\n'}


@pytest.mark.parametrize("suffix", [".png", ".TIF", ".npy", *TEXTS, *CODECS])
def test_only_an_unchanged_result_may_be_replaced(tmp_path, suffix):
    path = tmp_path / "out" / f"a{suffix}"
    check_replaceable(path, overwrite=False)
    if suffix in TEXTS:
        write_result(path, TEXTS[suffix])
    elif suffix in CODECS:
        write_video(path, [RGB] * 3, 10)
        assert [type(frame) for frame in Video(path).frames()] == [np.ndarray] * 3
    else:
        write_picture(path, RGB)
    assert list(path.parent.iterdir()) == [path]
    content, copy = path.read_bytes(), tmp_path / f"b{suffix}"
    copy.write_bytes(content)
    check_replaceable(copy, overwrite=False)
    for edited in (b"", content + b"\n", content[:5] + b"?" + content[6:]):
        copy.write_bytes(edited)
        check_replaceable(copy, overwrite=True)
        with pytest.raises(OutputError, match=r"b\..*--overwrite"):
            check_replaceable(copy, overwrite=False)


def test_simulated_data_is_not_a_result(tmp_path):
    write_image(tmp_path / "psf.png", RGB)
    with pytest.raises(OutputError, match="--overwrite"):
        check_replaceable(tmp_path / "psf.png", overwrite=False)


def test_other_programs_read_results(tmp_path):
    for name, readers in {
        "a.png": [PIL.Image.open, lambda path: cv2.imread(path)[..., ::-1]],
        "a.tif": [lambda path: tifffile.imread(path) / 257, lambda path: cv2.imread(path, -1)[..., ::-1] / 257],
        "a.npy": [lambda path: np.load(path) * 255, lambda path: np.load(path, "r") * 255],
    }.items():
        write_picture(tmp_path / name, RGB)
        for read in readers:
            assert np.asarray(read(str(tmp_path / name))) == pytest.approx(RGB * 255, abs=0.51)
    for suffix in (".json", ".csv"):
        write_result(tmp_path / f"a{suffix}", TEXTS[suffix])
    assert json.loads((tmp_path / "a.json").read_text()) == {"psnr": 26}
    rows = csv.reader(io.StringIO((tmp_path / "a.csv").read_text()))
    assert [[cell.strip() for cell in row] for row in rows] == [["a", "b", ""], ['x\n"y"', "2", ""]]


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 7])
def test_linear_light_and_all_bands_are_kept(tmp_path, bands):
    image = IMAGE[..., :bands].copy()
    write_picture(tmp_path / "a.tiff", image)
    assert read_image(tmp_path / "a.tiff") == pytest.approx(image, abs=1e-5)
    for name in ("a.tiff", "a.npy"):
        write_picture(tmp_path / name, 9 * image - 1, linear=True)
        assert np.array_equal(read_image(tmp_path / name, axes="YXC" * (name == "a.npy")), 9 * image - 1)
    if bands in (1, 3):
        write_picture(tmp_path / "a.png", image, linear=True)
        assert read_image(tmp_path / "a.png") == pytest.approx(image, abs=1e-5)
        for outside in (2 * image, image - 0.5):
            with pytest.raises(OutputError, match=r"\.tiff or \.npy"):
                write_picture(tmp_path / "a.png", outside, linear=True)
    else:
        with pytest.raises(OutputError, match=rf"a\.png.*{bands} bands"):
            write_picture(tmp_path / "a.png", image)
        with pytest.raises(OutputError, match=rf"a\.mkv.*{bands} bands"):
            write_video(tmp_path / "a.mkv", [image], 10)


@contextmanager
def another_run(path):
    """Holds `path` and is half way through writing it, until it is killed on leaving."""
    program = """
import pathlib, sys
from lensnet.io.files import claim, replacing
with claim(path := pathlib.Path(sys.argv[1])), replacing(path) as partial:
    partial.write_bytes(b"half")
    print(flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", program, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        yield
        run.kill()


def test_a_claim_lasts_as_long_as_its_run(tmp_path):
    with another_run(tmp_path / "model"), pytest.raises(OutputError, match="another run"), claim(tmp_path / "model"):
        pass
    with claim(tmp_path / "model"):
        write_atomically(tmp_path / "model", b"new")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_live_writers_file_stays_and_a_folder_is_scanned_once(tmp_path, monkeypatch):
    with another_run(tmp_path / "model"):
        monkeypatch.setattr("time.monotonic", lambda: 0)
        scans = files._sweep.cache_info().misses
        for name in "abc":
            write_atomically(tmp_path / name, b"")
        assert files._sweep.cache_info().misses == scans + 1
        assert [path.read_bytes() for path in tmp_path.glob(".*.partial")] == [b"half"]


def test_another_hosts_partial_file_gets_a_day(tmp_path):
    old, new, users = (
        tmp_path / f".00000000-2-{'a' * 32}.partial",
        tmp_path / f".00000000-1-{'b' * 32}.partial",
        tmp_path / ".x.partial",
    )
    for path in (old, new, users):
        path.touch()
        os.utime(path, None if path == new else (0, 0))
    write_atomically(tmp_path / "a", b"")
    assert set(tmp_path.iterdir()) == {new, users, tmp_path / "a"}


def test_a_file_that_appeared_meanwhile_is_kept(tmp_path):
    with pytest.raises(OutputError, match="already exists"), replacing(tmp_path / "a", overwrite=False) as partial:
        partial.write_bytes(b"ours")
        (tmp_path / "a").write_bytes(b"theirs")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"theirs"]


def test_a_folder_closed_by_its_acl_is_tried_once(tmp_path, monkeypatch):
    def denied(*arguments, **options):
        tries.append(arguments)
        assert len(tries) == 1
        raise PermissionError(13, "Permission denied")

    tries, path = [], tmp_path / "a"
    with pytest.raises(OutputError, match="Permission denied"), monkeypatch.context() as windows:
        windows.setattr("tempfile._os", type("os", (), vars(os) | {"name": "nt", "open": denied}))
        windows.setattr("os.open", denied)
        check_writable(path, overwrite=False)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OutputError, match="No space"):
        write_atomically(tmp_path / "model", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
