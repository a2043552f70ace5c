"""Live cameras. The webcam is a stand-in for OpenCV's; the others are real processes, folders and servers."""

import math
import os
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

from lensnet import Reader
from lensnet.errors import CameraError, SettingsError
from lensnet.io.writing import encode_image, write_image
from lensnet.live.feed import Feed
from lensnet.live.folder import FolderWatch
from lensnet.live.opening import open_source

PICTURE = (np.random.default_rng(0).integers(0, 256, (24, 32, 3)) / 255).astype(np.float32)
COPY = "import shutil, sys; shutil.copyfileobj(open(sys.argv[1], 'rb'), {})"


def opened(camera):
    return open_source(camera, Reader())


def python(code, *words):
    return [sys.executable, "-S", "-c", code, *map(str, words)]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
@pytest.mark.parametrize("target", ["sys.stdout.buffer", "open(sys.argv[2], 'wb')"])
def test_a_command_gives_its_picture(tmp_path, suffix, target):
    write_image(path := tmp_path / f"it's $HOME; a *{suffix}", PICTURE)  # a shell would not pass this name on
    words = python(COPY.format(target), path, "{}" + suffix)
    for camera in (words, shlex.join(words)):
        assert np.abs(opened(camera).read() - PICTURE).max() < 1e-4


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.exit('no cameras available')", r"failed \(no cameras available\)"),
        ("pass", "wrote no picture"),
        ("print('hello')", "its picture is damaged"),
        ("import time; time.sleep(100)", "did not end in"),
    ],
)
def test_a_failing_command_is_explained(code, message):
    source = opened(python(code))
    if "sleep" in code:
        source.patience = 0.2
    with pytest.raises(CameraError, match=message):
        source.read()


@pytest.mark.parametrize("camera", ["no-such-folder", "", [], "a 'quote"])
def test_a_mistyped_source_is_refused(camera):
    with pytest.raises(SettingsError, match="--camera"):
        opened(camera)


def test_a_folder_hands_on_only_whole_files_in_order_of_arrival(tmp_path):
    def newest():
        watch.scan()
        return (found := watch.newest(Reader())) and found[0].name

    watch = FolderWatch(tmp_path)
    for suffix in (".png", ".jpg", ".tif", ".bmp", ".npy"):
        path = tmp_path / f"frame{suffix}"
        whole = encode_image(PICTURE, suffix) if suffix == ".npy" else cv2.imencode(suffix, np.uint8(255 * PICTURE))[1]
        for length in (0, len(whole) // 2, len(whole) * 9 // 10):
            path.write_bytes(bytes(whole)[:length])
            assert newest() is None, (suffix, length)
        path.write_bytes(bytes(whole))
        os.utime(path, (0, 0))
        assert [newest(), newest()] == [path.name, None]


def test_old_files_are_no_frames(tmp_path):
    write_image(tmp_path / "9.png", 1 - PICTURE)
    source = opened(tmp_path)
    source.patience = 0.3
    with Feed(source) as feed:
        with pytest.raises(CameraError, match=r"no frame for 0.3 s. Check that the camera is writing"):
            feed.after(-math.inf)
        source.patience = 60
        write_image(tmp_path / "1.png", PICTURE)
        assert np.array_equal(feed.after(-math.inf).image, PICTURE)


def test_a_stream_is_read_until_it_ends():
    class Stream(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            jpeg = cv2.imencode(".jpg", np.full((24, 32, 3), (40, 120, 200), np.uint8))[1].tobytes()
            part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
            self.wfile.write(5 * part)

    with ThreadingHTTPServer(("127.0.0.1", 0), Stream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = opened(f"http://me:secret@127.0.0.1:{server.server_port}/video?token=secret")
        assert 255 * source.read()[0, 0] == pytest.approx([200, 120, 40], abs=4)
        with pytest.raises(CameraError, match="stopped sending frames") as raised:
            for _ in range(5):
                source.read()
        assert "secret" not in str(raised.value)
        assert source.read().shape == (24, 32, 3)
        source.close()
        server.shutdown()


def test_a_webcam_is_locked_again_when_plugged_back_in_and_left_as_found(monkeypatch):
    automatic = {cv2.CAP_PROP_AUTO_EXPOSURE: 3, cv2.CAP_PROP_AUTO_WB: 1, cv2.CAP_PROP_EXPOSURE: 150}

    class Webcam:
        settings, plugged = dict(automatic), True

        def __init__(self, number, *options):
            assert number == 2

        def set(self, setting, value):
            return setting in self.settings and not self.settings.update({setting: value})

        def get(self, setting):
            return self.settings.get(setting, -1)

        def read(self):
            return self.plugged, np.zeros((24, 32, 3), np.uint8)

        def getBackendName(self):
            return "V4L2"

        def isOpened(self):
            return self.plugged

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    source = opened("2")
    assert source.lock({}) == {"exposure": 150}
    locked = dict(Webcam.settings)
    assert list(locked.values()) == [1, 0, 150]
    Webcam.plugged, Webcam.settings = False, automatic | {cv2.CAP_PROP_EXPOSURE: 20}
    for message in ("Webcam 2 has stopped sending frames", "Webcam 2 cannot be opened"):
        with pytest.raises(CameraError, match=message):
            source.read()
    Webcam.plugged = True
    source.read()
    assert Webcam.settings == locked
    source.close()
    assert Webcam.settings == automatic


def test_a_deleted_file_takes_its_fault_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr("lensnet.live.folder._RETRY_SECONDS", -1)
    (tmp_path / "half.png").write_bytes(b"half")
    (watch := FolderWatch(tmp_path)).scan()
    assert watch.newest(Reader()) is None and "half.png" in watch.fault
    (tmp_path / "half.png").unlink()
    watch.scan()
    assert not watch.fault
