"""The viewer, in Chromium, as a new user meets it."""

import io
import json
import os
import shlex
import shutil
import threading
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import flatcam
import numpy as np
import pytest
import tifffile
from cameras import DISTANCES, SIZE, depth_psfs, simulate
from filming import in_background

import lensnet
from lensnet.io.reading import read_image
from lensnet.io.writing import write_image
from lensnet.viewer.commands import _for_windows

pytest.importorskip("fastapi")
httpx = pytest.importorskip("httpx")
expect = pytest.importorskip("playwright.sync_api").expect

# Notes all that the page ever shows, since a poll would miss what passes quickly.
WATCH = """() => {
  const $ = (id) => document.getElementById(id);
  window.seen = { errors: [], blank: 0, done: [] };
  new MutationObserver(() => {
    if (!$("error").hidden) seen.errors.push($("error").textContent);
    seen.blank += !$("main").hasAttribute("src");
    if ($("status").textContent.startsWith("Done") && !seen.done.includes($("main").src)) seen.done.push($("main").src);
  }).observe(document.body, { subtree: true, childList: true, attributes: true });
}"""


@pytest.fixture
def serve(camera, tmp_path, monkeypatch):
    """Starts a viewer, in a folder with `psf.png` and `capture.png`, and returns its address."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(camera / "psf.png", "psf.png")
    shutil.copy(camera / "test/lensless/im0.png", "capture.png")
    with ExitStack() as stack:
        yield lambda *inputs, **options: stack.enter_context(in_background(lensnet.view, list(inputs), **options))[0]


def drop(page, *paths):
    """Onto the picture, as from a file manager."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [os.path.abspath(path) for path in paths], "dragOperationsMask": 1}  # noqa: PTH100
    expect(page.locator("#camera-name")).not_to_be_empty()
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 100, "y": 200, "data": data})


def solved(page, *words):
    """Wait for the finished picture of a command with these words."""
    page.wait_for_function(
        """(words) => document.getElementById("status").textContent.startsWith("Done")
        && words.every((word) => document.getElementById("command").textContent.includes(word))""",
        arg=words,
    )
    return page.get_attribute("#main", "src")


def saved(page, button, path):
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path)
    return path


def check_command(page, run):
    """The command that is shown gives the picture that is saved."""
    run(*shlex.split(page.text_content("#command"))[1:], "--overwrite")
    assert np.array_equal(read_image(saved(page, "#save", "saved.png")), read_image("picture.png"))


def test_an_hour_with_a_new_camera(page, serve, camera, tmp_path, run):
    page.goto(serve())
    shutil.copy("capture.png", name := "-<img src=x> it's.png")
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    page.set_input_files("#camera-file", "broken.png")
    expect(page.locator("#error")).to_have_text(
        "broken.png is damaged, cut short, or not what its suffix says. Save it again."
    )
    page.set_input_files("#camera-file", "psf.png")
    page.set_input_files("#capture-file", tmp_path / name)
    first = solved(page)
    expect(page.locator("#capture")).to_have_text(name)
    expect(page.locator("#psf-spectrum")).to_be_visible()

    page.select_option("#method", "admm")
    page.select_option("#turn", "90")
    page.press("#strength", "PageUp")
    assert solved(page, "--method admm --strength 2.5", "--turn 90") != first
    check_command(page, run)
    model = saved(page, "#save-model", "saved.safetensors")
    assert np.abs(lensnet.load(model)(name) - read_image("saved.png")).max() < 0.002

    page.select_option("#compare", "scene")
    write_image(tmp_path / "wrong.png", np.ones((20, 30, 3), np.float32))
    for scene, width in (("wrong.png", 30), (camera / "test/lensed/im0.png", 55)):
        page.set_input_files("#scene-file", scene)
        expect(page.locator("#other")).to_have_js_property("naturalWidth", width)
    page.press("#stage", "+")
    expect(page.locator("#zoom-reset")).to_have_text("150%")

    page.select_option("#method", "wiener")
    drop(page, model)
    solved(page, "--model saved.safetensors")
    assert (page.input_value("#method"), page.text_content("#strength + output")) == ("admm", "2.5")
    check_command(page, run)


def test_a_slow_writer_never_spoils_the_picture(page, serve, camera, tmp_path):
    (folder := tmp_path / "incoming").mkdir()
    frames = [path.read_bytes() for path in sorted((camera / "train/lensless").iterdir())]
    (folder / "frame.png").write_bytes(frames[0])
    page.goto(serve(folder, psf="psf.png"))
    page.select_option("#method", "admm")
    page.click("text=More settings")
    page.fill("#iterations", "400")  # so that a solve outlasts a frame
    page.press("#iterations", "Enter")
    first = solved(page, "admm", "400")
    page.evaluate(WATCH)

    stop = threading.Event()

    def write():
        for number in count(1):
            frame = frames[number % len(frames)]
            with (folder / (f"{number}.png" if number % 2 else "frame.png")).open("wb", buffering=0) as file:
                file.write(frame[: len(frame) // 2])
                if stop.wait(0.16):
                    return
                file.write(frame[len(frame) // 2 :])
            stop.wait(0.04)

    (writer := threading.Thread(target=write)).start()
    try:
        page.wait_for_function("() => seen.done.length >= 4")
    finally:
        stop.set()
        writer.join()
    expect(page.locator("#notes")).to_contain_text("is not whole")  # the half that the writer left
    seen = page.evaluate("seen")
    assert (seen["errors"], seen["blank"]) == ([], 0) and solved(page) != first


def test_a_reload_keeps_the_view_and_a_restart_is_noticed(page, serve, tmp_path):
    other = simulate(tmp_path / "other", (32, 64), pairs=1, seed=1)
    with in_background(lensnet.view, "capture.png", psf="psf.png") as (address, _):
        page.goto(address)
        solved(page, "capture.png")
        drop(page, other / "psf.png", other / "test/lensless/im0.png", other / "test/lensless/im1.png")
        solved(page, "im0.png")
        page.select_option("#method", "wiener")
        page.select_option("#flip", "vertical")
        page.select_option("#compare", "capture")
        before = solved(page, "wiener", "vertical"), page.text_content("#command")
        page.reload()
        assert (solved(page), page.text_content("#command")) == before
        assert page.input_value("#compare") == "capture" and page.is_hidden("#error")

        page.click("#remove")
        solved(page, "im1.png")
        page.select_option("#capture", label="capture.png")
        page.click("#remove")
        expect(page.locator("#capture option")).to_have_text(["im1.png"])
        assert (tmp_path / "capture.png").exists()
    expect(page.locator("#error")).to_contain_text("has stopped")
    serve(port=httpx.URL(address).port)
    expect(page.locator("#error")).to_contain_text("started again")
    expect(page.locator("#sample")).to_be_visible()
    assert page.locator("#capture option").count() == 0 and "Drop" in page.text_content("#camera-name")
    expect(page.locator("#psf")).to_be_hidden()


def test_old_files_and_new_pairs_are_followed(page, serve, camera, tmp_path):
    shutil.copytree(camera / "test", pairs := tmp_path / "pairs")
    (plain := tmp_path / "plain").mkdir()
    shutil.copy("psf.png", plain)
    shutil.copy("capture.png", plain / "z.png")
    page.goto(serve(plain, pairs))
    solved(page, f"--psf {shlex.quote(str(plain / 'psf.png'))}")
    assert "psf" not in page.text_content("#capture")

    os.utime(old := shutil.copy(camera / "train/lensless/im7.png", "a.png"), (1e9, 1e9))
    shutil.copy2(old, plain)
    solved(page, str(plain / "a.png"))
    page.select_option("#compare", "scene")
    for part in ("lensless", "lensed"):
        shutil.copy(camera / f"train/{part}/im9.png", pairs / part / "new.png")
    solved(page, "new.png")
    expect(page.locator("#other")).to_have_js_property("naturalWidth", 55)


def test_a_folder_can_be_dropped(page, serve, camera, tmp_path):
    page.goto(serve())
    (tmp_path / "empty").mkdir()
    drop(page, "empty")
    expect(page.locator("#error")).to_contain_text("empty holds no images")
    for name in ("monday", "tuesday"):
        shutil.copytree(camera / "test", tmp_path / name)
    shutil.copy("psf.png", "monday")
    (tmp_path / "monday/notes.txt").write_text("not a picture")
    drop(page, "monday", "tuesday")
    solved(page, "monday/lensless/im0.png", "--psf monday/psf.png")
    assert len(set(page.locator("#capture option").all_text_contents())) == 12 and page.is_hidden("#error")
    page.select_option("#compare", "scene")
    expect(page.locator("#other")).to_have_js_property("naturalWidth", 55)


def test_roles_are_told_by_content_and_can_be_swapped(page, serve):
    shutil.copy("psf.png", "b.png")
    shutil.copy("capture.png", "psf-test.png")
    page.goto(serve())
    drop(page, "capture.png")
    expect(page.locator("#guess-text")).to_have_text("Took capture.png as a capture.")
    drop(page, "psf-test.png", "b.png")
    solved(page, "psf-test.png --psf b.png")
    expect(page.locator("#guess-text")).to_have_text("Took b.png as the PSF, and psf-test.png as a capture.")
    assert page.text_content("#camera-notes") == ""
    page.click("#guess-swap")
    solved(page, "b.png --psf psf-test.png")
    drop(page, "psf.png")
    solved(page, "--psf psf.png")
    page.click("text=It is a capture")
    solved(page, "psf.png --psf psf-test.png")


def test_two_tabs_each_get_their_picture(page, serve):
    address = serve("capture.png", psf="psf.png")
    page.goto(address)
    page.select_option("#method", "fista")
    page.click("text=More settings")
    page.fill("#iterations", "100000")
    page.press("#strength", "Home")  # with these it would run for many minutes
    expect(page.locator("#command")).to_contain_text("100000")
    (second := page.context.new_page()).goto(address)
    second.select_option("#method", "wiener")
    solved(second, "wiener")
    page.evaluate("window.before = document.getElementById('progress').value")
    page.wait_for_function("() => progress.value > before")
    page.select_option("#method", "wiener")
    solved(page, "wiener")


def test_what_the_page_offers_works(page, serve, calibrated, run, tmp_path):
    page.goto(serve())
    page.click("#sample")
    solved(page)
    check_command(page, run)

    drop(page, calibrated, "capture.png", shutil.copy("capture.png", tmp_path / "copy.png"))
    solved(page, "capture.png --model")
    page.select_option("#method", "wiener")
    solved(page, "wiener")
    assert lensnet.load(saved(page, "#save-model", "wiener.safetensors")).method == "wiener"
    drop(page, "capture.png")
    expect(page.locator("#capture option:checked")).to_have_text("capture.png (2)")


def test_notes_name_controls_that_are_there(page, serve, tmp_path):
    for name in ("psf", "capture"):
        write_image(tmp_path / f"{name}.tif", read_image(f"{name}.png").repeat(10, 0).repeat(10, 1), deep=True)
    mosaic = read_image("capture.png")[:40, :54].mean(2) * np.tile([[0.3, 1], [1, 0.6]], (20, 27))
    write_image(tmp_path / "raw.png", mosaic[..., None].astype(np.float32), deep=True)
    page.goto(serve("capture.tif", psf="psf.tif"))
    expect(page.locator("#notes")).to_contain_text("set “Binning”")
    page.click("text=More settings")
    page.get_by_label("Binning").fill("10")
    page.press("#binning", "Enter")
    solved(page, "--binning 10")
    assert page.text_content("#notes") == ""

    drop(page, "raw.png")
    expect(page.locator("#error")).to_contain_text("Set “Bayer” to RGGB")
    page.click("text=Reading files")
    page.select_option("#bayer", "RGGB")
    solved(page, "--bayer RGGB")
    drop(page, "raw.png")
    expect(page.locator("#capture")).to_contain_text("raw.png")


def test_on_a_phone_the_picture_and_errors_stay_in_view(page, serve):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(serve("capture.png", psf="psf.png"))
    page.click("text=More settings")
    page.fill("#binning", "50")
    page.press("#binning", "Enter")
    for selector in ("#error", "#stage", "#binning"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("scrollY > 0 && document.documentElement.scrollWidth <= 375")


def test_a_live_camera_gives_its_psf_dark_frame_and_newest_picture(page, serve, camera):
    def frames():
        pace.wait(0.02)
        return 0.5 * shown[0] + glow

    pace, glow = threading.Event(), np.linspace(0, 0.1, 55, dtype=np.float32)[:, None]
    shown = [read_image("psf.png").repeat(3, 2)]
    page.goto(serve(camera=frames))
    expect(page.locator("#main")).to_have_js_property("naturalWidth", 55)
    page.click("button:text('Take PSF')")
    expect(page.locator("#camera-name")).to_have_text("psf-1.tiff")
    shown[0] = 0 * shown[0]
    page.click("text=Take dark frame")
    expect(page.locator("#dark-name")).to_have_text("dark-1.tiff")

    shown[0] = read_image("capture.png")
    page.click("text=Keep frame")
    solved(page, "frame-1.tiff", "--dark")
    for button, image in (("#save-psf", "psf.png"), ("#save-capture", "capture.png")):
        assert np.allclose(read_image(saved(page, button, "raw.tiff")), 0.5 * read_image(image) + glow, atol=1e-5)
    expected = lensnet.reconstruct("capture.png", psf="psf.png")
    assert np.abs(read_image(saved(page, "#save", "saved.png")) - expected).mean() < 0.01

    page.select_option("#capture", "live")
    page.select_option("#method", "wiener")
    expect(page.locator("#command-row")).to_be_hidden()
    before, shown[0] = solved(page), read_image(camera / "test/lensless/im1.png")
    expect(page.locator("#main")).not_to_have_attribute("src", before)
    shown[0] = None
    expect(page.locator("#error")).to_contain_text("The camera's function failed")
    assert page.get_attribute("#main", "src")
    shown[0] = read_image("capture.png")
    expect(page.locator("#error")).to_be_hidden()


def test_a_volume_is_solved_once_and_then_browsed(page, serve, tmp_path, run, monkeypatch):
    names = [f"psfs/z{number}.npy" for number in (8, 9, 10, 11)]
    for name, psf in zip(names, depth_psfs(SIZE, 4), strict=True):
        write_image(tmp_path / name, psf)
    lensnet.simulate(None, "beads", psf="psfs", beads=12, count=1, grey=True)
    page.goto(serve("beads/lensless/0.png", psf="psf.png"))
    solved(page)
    expect(page.locator("#plane")).to_be_hidden()
    page.set_input_files("#camera-file", names[::-1])
    pictures = [solved(page, "--psf psfs")]

    with monkeypatch.context() as patch:
        patch.delattr("lensnet.models.model.Model.iterate")
        for key, words in (("End", "--plane 3"), ("ArrowLeft", "--plane 2")):
            page.press("#plane", key)
            pictures.append(solved(page, words))
        page.select_option("#projection", "top")
        pictures.append(solved(page, "--projection top"))
        assert page.text_content("#plane + output") == "all"
        page.press("#plane", "ArrowRight")
        pictures.append(solved(page, "--plane 0"))
    assert len(set(pictures)) == 5
    check_command(page, run)
    volume, truth = tifffile.imread(saved(page, "#save-volume", "saved.tiff")), np.load("beads/volumes/0.npy")
    assert np.abs(volume - truth[..., 0]).sum() < 0.2 * truth.sum()

    page.set_input_files("#camera-file", names[1])
    solved(page, "--psf z9.npy")
    expect(page.locator("#plane")).to_be_hidden()
    page.click("text=Rescale the PSF")
    for name, value in DISTANCES.items():
        page.fill(selector := f"#{name.replace('-', '_')}", str(value))
        page.press(selector, "Enter")
    solved(page, "--planes 4")
    expect(page.locator("#plane")).to_have_attribute("max", "3")


@pytest.fixture
def client(serve):
    with httpx.Client(base_url=serve("capture.png", psf="psf.png"), trust_env=False, timeout=60) as session:
        yield session


def test_a_newer_request_ends_a_stale_one(client):
    def asking(method, **options):
        return {"view": {"capture": capture, "method": method, "options": options}, "pane": "one"}

    capture = client.get("api/state").json()["captures"][0]["id"]
    with client.stream("POST", "api/picture", json=asking("fista", strength=0.03, iterations=100_000)) as slow:
        updates = map(json.loads, filter(None, slow.iter_lines()))
        assert "image" in next(updates)
        newer = client.post("api/picture", json=asking("wiener"))
        assert not any(update["final"] for update in updates)
    assert json.loads(newer.text.splitlines()[-1])["final"]


def test_a_flatcam_is_told_from_its_capture_and_solved(client):
    scene = read_image("capture.png")[:16, :20]
    np.save("raw.npy", flatcam.capture(flatcam.calibration("flatcam.mat", (16, 20), (44, 53)), scene, noise=0.001))
    ids = [
        client.put("api/files", params={"name": name}, content=Path(name).read_bytes()).json()
        for name in ("raw.npy", "flatcam.mat")
    ]
    placed = client.post("api/place", json={"uploads": ids, "role": "guess", "capture": ""}).json()
    assert not placed["errors"] and "admm" not in client.get("api/state").json()["camera"]["methods"]
    view = {"capture": placed["capture"], "method": "auto", "options": {"linear": True}}
    assert np.abs(np.load(io.BytesIO(client.post("api/save/npy", json=view).content)) - scene).mean() < 0.02
    assert client.get("api/psf").is_success


def test_a_field_loses_its_dark_frame_as_in_the_command(serve):
    dark = 0.03 * (np.random.default_rng(0).random((*SIZE, 3)) > 0.99)
    shifts = [(-8, 0), (0, -10), (0, 0), (0, 10), (8, 0)]
    for number, shift in enumerate(shifts):
        write_image(Path(f"grid/{number}.npy"), np.roll(read_image("psf.png"), shift, (0, 1)) + dark)
    np.save("dark.npy", dark)
    with httpx.Client(base_url=serve("capture.png", psf="grid"), trust_env=False, timeout=60) as client:
        upload = client.put("api/files", params={"name": "dark.npy"}, content=Path("dark.npy").read_bytes()).json()
        client.post("api/place", json={"uploads": [upload], "role": "dark", "capture": ""})
        view = {"capture": client.get("api/state").json()["captures"][0]["id"], "method": "auto", "options": {}}
        picture = np.load(io.BytesIO(client.post("api/save/npy", json=view).content))
        assert client.get("api/psf").is_success
    assert np.allclose(picture, lensnet.reconstruct("capture.png", psf="grid", dark="dark.npy"), atol=1e-5)


def test_other_sites_are_refused(client):
    assert client.get("api/state").status_code == 200
    for name, value in (
        ("Host", "a.test"),
        ("Origin", "http://a.test"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
    ):
        assert client.get("api/state", headers={name: value}).status_code == 403
        assert client.post("api/sample", headers={name: value}).status_code == 403


def test_the_page_can_name_no_file_and_no_source(client):
    capture = client.get("api/state").json()["captures"][0]["id"]
    assert client.get("%2e%2e/server.py").status_code == 404
    assert "no such capture" in client.post("api/save/png", json={"capture": "capture.png", "method": "auto"}).text
    for name in ("dark", "psf", "camera"):
        view = {"capture": capture, "method": "auto", "options": {name: "capture.png"}}
        assert "unknown key" in client.post("api/save/png", json=view).text
    assert "no live camera" in client.post("api/take/capture").text


def test_scripts_keep_their_type_whatever_the_registry_says(client, monkeypatch):
    import mimetypes

    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert mimetypes.guess_type("app.js")[0] == "text/plain"
    assert client.get("app.js").headers["content-type"].startswith("text/javascript")


def test_names_stay_text_in_windows_shells():
    words = (r"C:\pairs\a.png", "a & b.png", "it's $5.png")
    assert list(map(_for_windows, words)) == [words[0], '"a & b.png"', "'it''s $5.png'"]


def test_uploads_have_a_limit(client, monkeypatch):
    monkeypatch.setattr("lensnet.viewer.routes.UPLOAD_LIMIT", 100)
    assert client.put("api/files?name=a.png", content=bytes(100)).is_success
    for content in (bytes(101), iter([bytes(60)] * 2)):
        assert "over the limit" in client.put("api/files?name=a.png", content=content).text
