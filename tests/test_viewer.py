import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import lensnet
from lensnet.io.reading import read_image

pytest.importorskip("fastapi")
httpx = pytest.importorskip("httpx")


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    return tmp_path_factory.mktemp("followed")


@pytest.fixture(scope="module")
def client(followed):
    command = [sys.executable, "-m", "lensnet", "view", followed, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=server.stdout.readline().split()[1], trust_env=False, timeout=60) as session:
                yield session
        finally:
            server.terminate()


@pytest.fixture
def page(client):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith((str(client.base_url), "blob:")) or faults.append(sent))
        page.goto(str(client.base_url))
        yield page
        assert faults == []


def test_an_hour_with_a_new_camera(page, camera, followed, tmp_path, run, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.chdir(tmp_path)
    name = "-<img src=x> it's.png"
    shutil.copy(camera / "test/lensless/im0.png", name)
    shutil.copy(camera / "psf.png", "psf.png")
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    page.set_input_files("#camera-file", "broken.png")
    expect(page.locator("#error")).to_have_text(
        "broken.png is damaged, cut short, or not what its suffix says. Save it again."
    )
    page.set_input_files("#camera-file", "psf.png")
    page.set_input_files("#capture-file", tmp_path / name)
    expect(page.locator("#status")).to_contain_text("Done")
    expect(page.locator("#capture")).to_have_text(name)
    expect(page.locator("#psf-spectrum")).to_be_visible()

    first = page.get_attribute("#main", "src")
    page.select_option("#method", "admm")
    page.select_option("#turn", "90")
    page.press("#strength", "PageUp")
    expect(page.locator("#command")).to_contain_text("--method admm --strength 2.5 --turn 90")
    expect(page.locator("#main")).not_to_have_attribute("src", first)
    for button, path in (("#save", "saved.png"), ("#save-model", "saved.safetensors")):
        with page.expect_download() as download:
            page.click(button)
        download.value.save_as(tmp_path / path)
    run(*shlex.split(page.text_content("#command"))[1:])
    assert np.array_equal(read_image("saved.png"), read_image("picture.png"))
    assert np.abs(lensnet.load("saved.safetensors")(name) - read_image("saved.png")).max() < 0.002

    page.select_option("#compare", "scene")
    page.set_input_files("#scene-file", camera / "test/lensed/im0.png")
    expect(page.locator("#other")).to_have_js_property("naturalWidth", 55)
    page.press("#stage", "+")
    expect(page.locator("#zoom-reset")).to_have_text("150%")

    shutil.copy(camera / "test/lensless/im1.png", followed / "new.png")
    expect(page.locator("#command")).to_contain_text("new.png")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_newer_request_ends_a_stale_one(client):
    client.post("api/sample").raise_for_status()
    capture = client.get("api/state").json()["captures"][-1]["id"]
    with client.stream("GET", "api/picture", params={"capture": capture, "method": "fista", "strength": 0.03}) as slow:
        lines = slow.iter_lines()
        assert "command" in next(lines) and "image" in next(lines)
        newer = client.get("api/picture", params={"capture": capture, "method": "wiener"})
        assert not any(json.loads(line)["final"] for line in lines)
    assert json.loads(newer.text.splitlines()[-1])["final"]


@pytest.mark.parametrize(
    "headers",
    [{"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}],
)
def test_other_sites_are_refused(client, headers):
    assert client.get("api/state").status_code == 200
    assert (
        client.get("api/state", headers=headers).status_code
        == client.post("api/sample", headers=headers).status_code
        == 403
    )


def test_no_other_file_is_served(client):
    assert client.get("%2e%2e/server.py").status_code == 404
    assert client.get("api/save/png", params={"capture": "/etc/passwd"}).status_code == 400
    assert "no such capture" in client.get("api/save/png", params={"capture": -1}).text


def test_uploads_have_a_limit(tmp_path, monkeypatch):
    from fastapi.testclient import TestClient

    from lensnet.viewer import routes
    from lensnet.viewer.workbench import Workbench

    monkeypatch.setattr(routes, "UPLOAD_LIMIT", 100)
    local = TestClient(routes.make_app(Workbench(tmp_path, None, "cpu", "auto"), 8730), "http://127.0.0.1:8730")
    for content in (bytes(101), iter([bytes(60)] * 2)):
        assert local.put("/api/files/capture?name=a.png", content=content).status_code == 413
    assert list(tmp_path.iterdir()) == []
