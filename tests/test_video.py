import numpy as np
import pytest
from cameras import read_all, write_all

import lensnet
from lensnet.errors import ImageError, SettingsError
from lensnet.io.video import Video, write_video


@pytest.fixture
def captures(camera):
    return read_all(camera / "test")[0]


def test_a_sequence_becomes_a_video_in_number_order(run, calibrated, captures, tmp_path):
    write_all(tmp_path, captures * 2, captures * 2)
    run("reconstruct", tmp_path / "lensless", "--model", calibrated, "-o", tmp_path / "a.mkv", "--rate", 10)
    video = Video(tmp_path / "a.mkv")
    assert video.rate == 10
    assert np.abs(np.stack(list(video))[:, :41, :55] - lensnet.load(calibrated)(captures * 2)).max() < 0.003


def test_a_video_becomes_a_video(camera, captures, tmp_path):
    write_video(tmp_path / "in.mkv", [capture[:40, :54] for capture in captures], 12)
    psf = lensnet.Reader()(camera / "psf.png")[:40, :54]
    (written,) = lensnet.reconstruct(tmp_path / "in.mkv", tmp_path / "out", psf=psf, method="wiener")
    pictures = lensnet.reconstruct(tmp_path / "in.mkv", psf=psf, method="wiener")
    assert (written.name, Video(written).rate) == ("in.mp4", 12)
    assert np.abs(np.stack(list(Video(written))) - pictures).mean() < 0.05
    (tmp_path / "in.mkv").write_bytes((tmp_path / "in.mkv").read_bytes()[:2000])
    with pytest.raises(ImageError, match=r"in\.mkv is (cut short|damaged)"):
        lensnet.reconstruct(tmp_path / "in.mkv", written, psf=psf)
    assert len(list(Video(written))) == 6


def test_a_stream_is_lazy_and_keeps_its_exposure(camera, captures):
    frames = iter([captures[0], 0.5 * captures[0], None])
    pictures = lensnet.open_model(psf=camera / "psf.png", method="wiener").stream(frames)
    assert next(pictures).mean() / next(pictures).mean() == pytest.approx(2, rel=0.03)
    assert list(frames) == [None]


def test_solvers_go_on_from_the_last_frame(camera, captures):
    early, late = (lensnet.open_model(psf=camera / "psf.png", method="gd", iterations=count) for count in (9, 18))
    *_, last = early.stream([captures[0]] * 4)
    assert np.corrcoef(last.ravel(), late(captures[0]).ravel())[0, 1] > 0.9995
    assert np.corrcoef(last.ravel(), early(captures[0]).ravel())[0, 1] < 0.9995


def test_a_damaged_frame_repeats_the_one_before(calibrated, captures, tmp_path):
    write_all(tmp_path, captures, captures)
    for number in (0, 2):
        (tmp_path / f"lensless/im{number}.npy").write_bytes(b"")
    with pytest.warns(lensnet.LensnetWarning, match=r"2 of 6 frames failed.*im2\.npy"):
        (path,) = lensnet.reconstruct(tmp_path / "lensless", tmp_path / "a.mkv", model=calibrated)
    expected = lensnet.load(calibrated)([captures[n] for n in (1, 1, 1, 3, 4, 5)])
    assert np.abs(np.stack(list(Video(path)))[:, :41, :55] - expected).max() < 0.003


def test_arrays_beside_a_folder_are_not_dropped(camera, captures):
    with pytest.raises(SettingsError, match="Arrays cannot"):
        lensnet.reconstruct([camera / "test/lensless", captures[0]], psf=camera / "psf.png", method="wiener")


def test_videos_of_two_sizes_make_no_batch(camera, captures, tmp_path):
    write_video(tmp_path / "a.mkv", [captures[0][:40, :54]], 10)
    write_video(tmp_path / "b.mkv", [captures[0][:40, :54].repeat(2, 0).repeat(2, 1)], 10)
    psf = lensnet.Reader()(camera / "psf.png")[:40, :54]
    with pytest.raises(ImageError, match="mixes sizes"):
        lensnet.reconstruct([tmp_path / "a.mkv", tmp_path / "b.mkv"], psf=psf, method="wiener")
