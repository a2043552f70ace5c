"""Collecting, on the simulated camera's own clock and then in front of Chromium."""

import json
import shlex
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from filming import HARSH, as_on_page, film, foreign_shares, in_background, small_camera

import lensnet
from lensnet.budget import silent
from lensnet.calibration.screen import Screen
from lensnet.collecting.patterns import pattern
from lensnet.collecting.playlist import make_playlist
from lensnet.collecting.rig import Paused, SimulatedRig, Status
from lensnet.collecting.session import Session, advise
from lensnet.collecting.store import PairStore
from lensnet.data.collected import Collected, pattern_name
from lensnet.devices import seeded
from lensnet.errors import CameraError, LensnetWarning, OutputError
from lensnet.io.reading import read_image
from lensnet.io.writing import write_image
from lensnet.live.simulated import WEBCAM, Faults, SimulatedCamera
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import to_array
from lensnet.simulation.captures import Sensor
from lensnet.simulation.photos import cover
from lensnet.simulation.sample_camera import sample_scenes
from lensnet.viewer.collect import collect

MATCHED = 0.02  # the most that a capture may hold of another scene


def gather(camera, folder, count=8, photos=None, report=silent):
    """`collect`, less its calibration."""
    rig, status = SimulatedRig(camera), Status()
    with seeded(0):
        Session(rig, rig, PairStore(folder), make_playlist(count, photos), status, report).run(partial(pattern, 0))
    return status


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.png")}


def after_pair(number, action):
    return lambda progress: progress.status.startswith(f"{number} of") and action()


class Faltering(SimulatedCamera):
    """Repeats each frame, torn or not, as a stream does that is faster than its camera."""

    interval, repeats = 0.1, 0

    def read(self):
        self.repeats = (self.repeats + 1) % 4
        if self.repeats == 1:
            self.frame = super().read()
        else:
            self._exposed, self._arrived = self._exposed + self.interval, self._arrived + self.interval
        return self.frame


class Lagging(SimulatedCamera):
    """Frames keep coming, but of what the screen showed `lag` seconds before."""

    lag = 0

    def show(self, picture):
        self._shown.append((self.now() + self.lag, self.irradiance(picture)))


class Slow(SimulatedCamera):
    interval = 3.0  # so most changes of the screen fall within an exposure


@pytest.mark.parametrize(
    ("faults", "kind"),
    [
        (HARSH, SimulatedCamera),
        (replace(HARSH, delay=2.5), SimulatedCamera),
        (replace(HARSH, jitter=0.8, dropped=0.5), SimulatedCamera),
        (WEBCAM, Faltering),
        (WEBCAM, Slow),
    ],
)
def test_each_capture_is_of_its_own_scene(tmp_path, faults, kind):
    status = gather(camera := small_camera(faults, kind=kind), tmp_path, 12)
    assert len(shares := foreign_shares(tmp_path, camera)) == 12 and max(shares) < MATCHED
    assert faults.delay < status.latency < faults.delay + 4 * (faults.jitter + camera.interval)


def test_a_sudden_delay_beyond_all_patience_mixes_nothing_up(tmp_path):
    camera = small_camera(WEBCAM, kind=Lagging)
    gather(camera, tmp_path, report=after_pair(3, lambda: setattr(camera, "lag", 5)))
    assert max(foreign_shares(tmp_path, camera)) < MATCHED


def test_a_scene_that_was_covered_is_taken_again(tmp_path):
    camera, shown = small_camera(WEBCAM), []

    class Covered(SimulatedRig):
        def confirm(self):
            if len(shown) == 12:
                raise Paused

    def show(scene):
        shown.append(scene)
        camera.show(scene if len(shown) != 12 else 1 - scene)

    (rig := Covered(camera)).show = show
    Session(rig, rig, PairStore(tmp_path), make_playlist(4, None), Status(), silent).run(partial(pattern, 0))
    assert sum(np.array_equal(shown[11], scene) for scene in shown) == 2
    assert max(foreign_shares(tmp_path, camera)) < MATCHED


def test_photographs_may_repeat_or_be_damaged(tmp_path):
    for name, number in (("a.png", 1), ("a.tif", 1), ("b.png", 2)):
        write_image(tmp_path / "photos" / name, pattern(number, (50, 50)))
    (tmp_path / "photos/c.png").write_bytes(b"no picture")
    with pytest.warns(LensnetWarning, match="Left out a scene: .*c.png is damaged"):
        status = gather(small_camera(WEBCAM), tmp_path / "pairs", None, tmp_path / "photos")
    first, again, other = map(read_image, sorted((tmp_path / "pairs/lensless").iterdir()))
    assert np.abs(first - again).mean() < 0.2 * np.abs(first - other).mean()
    assert status.pairs == status.wanted == 3


@pytest.mark.parametrize(
    ("faults", "noticed"),
    [(Faults(room_light=0.1), False), (WEBCAM, False), (HARSH, True), (replace(HARSH, room_light=0.3), True)],
)
def test_automatic_exposure_is_locked_or_noticed(tmp_path, faults, noticed):
    status = gather(camera := small_camera(faults), tmp_path, 2)
    assert any("sets its own exposure" in note for note in status.notes) == noticed
    if not noticed:
        room = camera.gain * camera.irradiance(np.zeros((36, 64, 3), np.float32)).mean().item()
        assert read_image(tmp_path / "dark.png").mean() == pytest.approx(0.01 + room, rel=0.03)


def test_frames_are_averaged_only_for_a_noisy_camera(tmp_path):
    def noise(shot_noise):
        gather(camera := small_camera(Faults(), sensor=Sensor(shot_noise, 0)), folder := tmp_path / str(shot_noise), 1)
        scene, capture = (read_image(next((folder / part).iterdir())) for part in ("lensed", "lensless"))
        truth = camera.irradiance(scene).permute(1, 2, 0).numpy()
        return (capture - truth).std() / (camera.still(scene) - truth).std()

    assert noise(0.001) > 0.8 and noise(0.04) < 0.5


def test_it_stops_and_goes_on_without_touching_a_pair(tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    folder = tmp_path / "-my pairs"
    stopped = collect(small_camera(WEBCAM), folder, count=10, progress=after_pair(4, interrupt))
    assert (stopped.finished, stopped.pairs) == (False, 4)
    (folder / "lensless/pattern-0002.png").unlink()  # as after a crash between a pair's two files
    before, camera = contents(folder), small_camera(WEBCAM)
    done = collect(camera, folder, count=10)
    assert (done.finished, done.pairs) == (True, 10) and before.items() <= contents(folder).items()
    assert camera.gain == json.loads((folder / "collection.json").read_text())["exposure"]["gain"]
    assert max(foreign_shares(folder, camera)) < MATCHED
    shown, reconstructed = np.hsplit(read_image(done.first_look), 2)
    assert np.corrcoef(shown.ravel(), reconstructed.ravel())[0, 1] > 0.85
    assert shlex.split(done.next_command)[:3] == ["lensnet", "train", str(folder)]


def test_room_light_is_taken_out_under_automatic_exposure(tmp_path):
    gather(camera := small_camera(HARSH), tmp_path / "pairs", 12)
    lensnet.calibrate(tmp_path / "pairs", tmp_path / "camera.safetensors")
    scenes = [to_array(cover(scene, (36, 64))) * dim for scene in sample_scenes().values() for dim in (1, 0.6)]
    test, scores = [(camera.still(scene), scene) for scene in scenes], []
    for parts in ((), ("ambient_meter",), ("ambient_meter", "ambient")):
        model = lensnet.load(tmp_path / "camera.safetensors")
        model.module.novelty = None  # that would take the room's light out in another way
        for part in parts:
            setattr(model.module.camera, part, torch.empty(0))
        scores.append(lensnet.evaluate(test, model=model, fit_gain=True).frame.psnr)
    assert scores[0] > max(scores[1:]) + 0.5


def test_patterns_never_stand_for_natural_scenes():
    scenes, framing = torch.rand(20, 3, 20, 24), Framing.plain((20, 24), 3)

    def natural(photographs, collected=Collected(None, 1, False)):  # noqa: B008
        names = [f"photo-{n}" if n < photographs else pattern_name(n) for n in range(20)]
        return Screen.of(collected, names, framing).natural(scenes)

    assert torch.equal(natural(10), scenes[:10]) and natural(20) is natural(0, None) is scenes
    assert not any(torch.equal(drawn, scene) for drawn in natural(2) for scene in scenes)


def test_calibration_expects_the_noise_of_one_frame():
    screen = Screen.of(Collected(None, 9, False), ["pattern-0001", "photo"], Framing.plain((64, 64), 3))
    noise = screen.in_single_frames(torch.randn(2, 3, 64, 64), torch.zeros(2, 3, 64, 64))
    assert noise.std((1, 2, 3)).tolist() == pytest.approx([3, 1], rel=0.1)


def test_a_moved_camera_is_noticed_but_other_room_light_is_not(tmp_path):
    gather(small_camera(WEBCAM), tmp_path, 2)
    gather(small_camera(replace(WEBCAM, room_light=0.1)), tmp_path, 3)
    before, moved = contents(tmp_path), small_camera(WEBCAM)
    moved._corner_shifts += 0.04
    with pytest.raises(CameraError, match="has moved since the pairs in this folder"):
        gather(moved, tmp_path, 4)
    assert contents(tmp_path) == before
    with pytest.raises(CameraError, match="has moved at some time since pattern-0001"):
        gather(moved, tmp_path / "new", 4, report=after_pair(2, lambda: moved._corner_shifts.__isub__(0.04)))
    assert not list(tmp_path.glob("new/lens*/*")) and len(list(tmp_path.glob("new/moved/1/lens*/*"))) == 8


def test_a_camera_that_looks_elsewhere_stores_nothing(tmp_path):
    camera = small_camera(HARSH)
    camera.show = lambda picture: None
    with pytest.raises(CameraError, match="do not follow the screen"):
        gather(camera, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_other_peoples_files_are_left_alone(tmp_path):
    write_image(tmp_path / "lensless/pattern-0001.png", pattern(1, (20, 20)))
    with pytest.raises(OutputError, match="no record"):
        collect("simulated", tmp_path)
    (tmp_path / "collection.json").write_text("[]")
    with pytest.raises(OutputError, match="no record"):
        collect("simulated", tmp_path)


def test_a_failed_write_leaves_no_half_pair(tmp_path):
    store, scene = PairStore(tmp_path), pattern(1, (20, 20))
    (tmp_path / "lensless").write_text("in the way")
    with pytest.raises(OutputError):
        store.add("one", scene, scene)
    assert contents(tmp_path) == {}


def test_advice_on_exposure():
    capture = small_camera(Faults()).still(pattern(1, (36, 64)))
    assert advise(capture, 30) == "" and "weak" in advise(capture, 5) and "does not see" in advise(capture, None)
    for white in (1, 4095 / 65535):
        assert "saturated" in advise((2 * capture / capture.max()).clip(0, 1) * white, 30)


class Unpluggable(SimulatedCamera):
    plugged = True

    def read(self):
        if not self.plugged:
            raise CameraError("The <b>webcam</b> has stopped sending frames.")
        return super().read()


def test_a_camera_films_the_page(page, tmp_path):
    def until(selector, text):
        film(page, camera, lambda: page.is_visible(selector) and text in page.text_content(selector))

    def stored():
        return len(list(tmp_path.glob("lensless/*.png")))

    camera = small_camera(replace(HARSH, delay=0.15, jitter=0.05), kind=Unpluggable, real_time=True)
    page.set_viewport_size({"width": 640, "height": 360})
    with in_background(collect, camera, tmp_path, count=8) as (address, result):
        page.goto(address)
        until("#signal-value", "dB")
        page.click("#start")
        film(page, camera, lambda: stored() >= 2)
        camera.plugged = False
        until("#error", "The <b>webcam</b> has stopped")
        before, camera.plugged = contents(tmp_path), True
        page.reload()
        until("#error", "Collecting was paused")
        page.click("#start")
        until("#command", "lensnet train")
        assert result.result().pairs == 8
    assert page.is_visible("#reconstructed") and "sets its own exposure" in page.text_content("#notes")
    assert before.items() <= contents(tmp_path).items()
    assert max(foreign_shares(tmp_path, camera, partial(as_on_page, height=360, width=640))) < MATCHED


def test_the_page_pauses_and_yields_to_a_newer_tab_and_notices_the_end(page, tmp_path):
    from playwright.sync_api import expect

    with in_background(collect, small_camera(Faults(), real_time=True), tmp_path) as (address, result):
        page.goto(address)
        expect(page.locator("#count")).to_have_text("30 scenes.")
        page.click("#start")
        expect(page.locator("#caption")).to_contain_text("Esc pauses")
        expect(page.locator("#panel")).to_be_hidden()
        page.keyboard.press("Escape")
        expect(page.locator("#start")).to_be_visible()
        (newer := page.context.new_page()).goto(address)
        expect(page.locator("#error")).to_contain_text("another tab")
    assert not result.result().finished
    expect(newer.locator("#error")).to_contain_text("Your pairs are kept")
