"""Measures `collect` on simulated imperfect cameras.

    python scripts/collecting.py DATA page [--steps 600]    # a camera films Chromium, against perfect pairs
    python scripts/collecting.py DATA patterns [CAMERA...]  # designed patterns against photographs

DATA holds photos/ (174 or more), diffusercam/psf.png, cameras/mwdns/psf.png and cameras/tape/psf_sample.tif.
"""

import argparse
import json
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import lensnet
from lensnet.collecting.playlist import make_playlist
from lensnet.data.collected import RECORD, read_record
from lensnet.devices import seeded
from lensnet.io.reading import list_images, read_image
from lensnet.io.writing import write_image
from lensnet.live.simulated import WEBCAM, Faults, SimulatedCamera
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import resize, to_tensor
from lensnet.simulation.captures import Sensor

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from filming import HARSH, as_on_page, film, find_chromium, foreign_shares, in_background

TEST_PAIRS = 24
WINDOW = {"height": 540, "width": 960}
CAMERAS = {  # PSF, sensor, shot noise at full scale
    "diffusercam": ("diffusercam/psf.png", (68, 120), 0.004),
    "mwdns": ("cameras/mwdns/psf.png", (96, 96), 0.002),
    "tape": ("cameras/tape/psf_sample.tif", (120, 160), 0.004),
    "tape-noisy": ("cameras/tape/psf_sample.tif", (72, 96), 0.03),
}


def make_camera(data: Path, name: str, faults: Faults, real_time: bool = False) -> SimulatedCamera:
    source, size, noise = CAMERAS[name]
    psf = clean_psf(resize(to_tensor(read_image(data / source))[None], size)[0])
    return SimulatedCamera(psf, faults, Sensor(noise, noise / 4, bits=10), real_time)


def write_stills(folder: Path, scenes: dict, camera: SimulatedCamera, shown=lambda scene: scene) -> Path:
    with seeded(0):
        for name, scene in scenes.items():
            write_image(folder / "lensed" / f"{name}.png", scene)
            write_image(folder / "lensless" / f"{name}.png", camera.still(shown(scene)), deep=True)
    return folder


def write_test(data: Path, pairs: Path, camera: SimulatedCamera, shown=lambda scene: scene) -> Path:
    """Single frames of photographs that nothing was trained on, at the exposure that the pairs were taken at."""
    size = read_image(list_images(pairs / "lensed")[0]).shape[:2]
    last = list(make_playlist(len(list_images(data / "photos")), data / "photos").items())[-TEST_PAIRS:]
    scenes = {name: make(size) for name, make in last}
    return write_stills(pairs.with_name(f"{pairs.name}-test"), scenes, camera, shown)


def psnr(test: Path, model: lensnet.Model, fit_gain: bool = False) -> str:
    return f"{lensnet.evaluate(test, model=model, fit_gain=fit_gain).frame.psnr:.2f}"


def page(data: Path, scratch: Path, steps: int) -> None:
    from playwright.sync_api import sync_playwright

    shown = partial(as_on_page, **WINDOW)

    def report(label: str, pairs: Path, camera: SimulatedCamera) -> None:
        test, calibrated = write_test(data, pairs, camera, shown), lensnet.calibrate(pairs)
        models = calibrated, lensnet.train(pairs, psf=calibrated, steps=steps)
        scores = " | ".join(psnr(test, model, fit_gain) for fit_gain in (False, True) for model in models)
        print(f"| {label} | {max(foreign_shares(pairs, camera, shown)):.1%} | {scores} |", flush=True)

    print("| Pairs | Most of another scene | calibrate | train | calibrate, gain fitted | train, gain fitted |")
    for label, faults in (("lockable", replace(HARSH, lockable=True)), ("automatic", HARSH)):
        camera = make_camera(data, "diffusercam", faults, real_time=True)
        with sync_playwright() as driver, in_background(lensnet.collect, camera, scratch / label) as (address, result):
            tab = driver.chromium.launch(executable_path=find_chromium()).new_page(viewport=WINDOW)
            tab.goto(address)
            tab.click("#start")
            film(tab, camera, lambda: tab.is_visible("#done"), most=20_000)  # noqa: B023
            result.result()
        report(f"Filmed, exposure {label}", scratch / label, camera)

    # The same scenes and the same record, through the same optics, square on, in the dark, and at one exposure.
    camera, perfect = make_camera(data, "diffusercam", Faults()), scratch / "perfect"
    camera.gain = read_record(scratch / "lockable")["exposure"]["gain"]
    scenes = {path.stem: read_image(path) for path in list_images(scratch / "lockable/lensed")}
    write_stills(perfect, {"dark": 0 * scenes["pattern-0001"]}, camera, shown)
    (perfect / "lensless/dark.png").rename(perfect / "dark.png")
    (perfect / "lensed/dark.png").unlink()
    (perfect / RECORD).write_text(json.dumps(read_record(scratch / "lockable") | {"averaged": 1}))
    report("Perfect", write_stills(perfect, scenes, camera, shown), camera)


def patterns(data: Path, scratch: Path, names: list[str]) -> None:
    sets = [(10, None), (30, None), (30, data / "photos"), (150, data / "photos")]
    print("| Camera |", *(f"{count} {'photographs' if photos else 'patterns'} |" for count, photos in sets))
    for name in names:
        scores = []
        for number, (count, photos) in enumerate(sets):
            camera, pairs = make_camera(data, name, WEBCAM), scratch / f"{name}-{number}"
            collection = lensnet.collect(camera, pairs, count=count, photos=photos)
            scores.append(psnr(write_test(data, pairs, camera), collection.model))
        print(f"| {name} | {' | '.join(scores)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=["page", "patterns"])
    parser.add_argument("cameras", nargs="*", default=list(CAMERAS))
    parser.add_argument("--steps", type=int, default=600, help="of lensnet-lite")
    options = parser.parse_args()
    warnings.simplefilter("ignore", lensnet.LensnetWarning)
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "page":
            page(options.data, Path(scratch), options.steps)
        else:
            patterns(options.data, Path(scratch), options.cameras)


if __name__ == "__main__":
    main()
