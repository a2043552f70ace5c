"""A simulated camera that films Chromium, and a check that each capture shows its own scene."""

import ctypes
import shutil
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from queue import Queue

import cv2
import numpy as np

from lensnet.data.layouts import open_pairs
from lensnet.devices import seeded
from lensnet.live.simulated import Faults, SimulatedCamera
from lensnet.simulation.masks import diffuser_psf

HARSH = Faults(delay=0.3, jitter=0.1, dropped=0.2, automatic_exposure=True, lockable=False, skew=0.03, room_light=0.05)


def small_psf(size):
    with seeded(0):
        return diffuser_psf(size)


def small_camera(faults, size=(36, 48), kind=SimulatedCamera, **options):
    return kind(small_psf(size), faults, **options)


def find_chromium():
    return shutil.which("chromium") or shutil.which("google-chrome")


def as_on_page(scene, height, width):
    """Fitted into a window of that size, above the page's caption."""
    room = height - 16
    factor = min(room / scene.shape[0], width / scene.shape[1])
    fitted = cv2.resize(scene, None, fx=factor, fy=factor)
    window = np.zeros((height, width, 3), np.float32)
    window[(room - len(fitted)) // 2 :, (width - fitted.shape[1]) // 2 :][: len(fitted), : fitted.shape[1]] = fitted
    return window


def foreign_shares(folder, camera, shown=lambda scene: scene):
    """For each pair, the most that its capture holds of any other pair's scene, against what it holds of its own.

    The capture is regressed on the noiseless captures of both scenes, of the room, and on a constant.
    """
    captures, scenes = zip(*open_pairs(folder).read(), strict=True)
    room, *truths = (camera.irradiance(shown(one)).permute(1, 2, 0).numpy().ravel() for one in (0 * scenes[0], *scenes))
    shares = []
    for own, capture in enumerate(captures):
        others = [truth for other, truth in enumerate(truths) if other != own and abs(other - own) <= 2]
        bases = (np.stack([truths[own] - room, other - room, room, np.ones_like(room)], 1) for other in others)
        weights = [np.linalg.lstsq(basis.astype(float), capture.ravel())[0] for basis in bases]
        shares.append(max(abs(other) / (abs(mine) + abs(other)) for mine, other, *_ in weights))
    return shares


@contextmanager
def in_background(function, *arguments, **options):
    """`view` or `collect` in another thread: gives its page's address, and its future result. Ends as by Ctrl-C."""
    addresses, result = Queue(), Future()

    def work():
        try:
            result.set_result(function(*arguments, **{"port": 0} | options, browser=False, ready=addresses.put))
        except BaseException as error:
            result.set_exception(error)
            addresses.put(None)

    (thread := threading.Thread(target=work, daemon=True)).start()
    try:
        yield addresses.get() or result.result(), result
    finally:
        if not result.done():
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(KeyboardInterrupt)
            )
        thread.join()


def film(page, camera, until, most=3000):
    """Put the page's screenshots before the camera until something holds."""
    last = None
    for _ in range(most):
        if until():
            return
        if (shot := page.screenshot()) != last:
            pixels, last = cv2.imdecode(np.frombuffer(shot, np.uint8), cv2.IMREAD_COLOR), shot
            camera.show(pixels[..., ::-1].astype(np.float32) / 255)
    raise TimeoutError(page.inner_text("body"))
