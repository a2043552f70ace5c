"""The figures for PSFs across the field, drawn masks and FlatCam.

python scripts/masks.py field DATA CAMERA   # CAMERA is from `lensnet calibrate DATA/diffusercam/train`
python scripts/masks.py digicam DATA FOLDER
python scripts/masks.py flatcam DATA FOLDER
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import lensnet
from lensnet.data.layouts import open_data_set
from lensnet.evaluation.scoring import with_fitted_gain
from lensnet.metrics.fidelity import psnr
from lensnet.optics.framing import crop, scale_box
from lensnet.optics.resampling import match_channels, resize, to_array, to_tensor
from lensnet.simulation.photos import list_photos, read_photo


def field(data: Path, path: Path, count: int = 20) -> None:
    """Region PSNR of `--linear` light under one fitted gain, through a 3x3 grid of point sources or the central one."""
    whole = lensnet.load(path).module.camera
    pairs = open_data_set(data / "diffusercam/test").pairs("all", count)
    real, scenes = (torch.stack([to_tensor(one) for one in side]) for side in zip(*pairs.read(), strict=True))
    light, nothing = whole.to_light(whole.to_field(whole.shrink(scenes))), torch.empty(0)
    top, left, height, width = region = scale_box(whole.framing.region, whole.framing.scene_size, whole.grid)
    truths = crop(light, (top - whole.layout.field[0], left - whole.layout.field[1], height, width))
    # The middle of the frame, and a tenth of the screen in from each of its edges.
    rows, columns = (
        [round(start + 0.1 * length) - corner, middle, round(start + 0.9 * length) - corner]
        for start, length, corner, middle in zip(
            region[:2], region[2:], whole.layout.field, whole.place(), strict=False
        )
    )
    positions = [(row + whole.layout.field[0], column + whole.layout.field[1]) for row in rows for column in columns]

    def recorded(camera, light, peak=None):
        captures = camera.operator()(light)
        captures = captures * (peak / captures.max() if peak else camera.exposure)
        return captures + camera.noise_floor().mean().sqrt() * camera.exposure * torch.randn_like(captures)

    cameras = {"Its PSFs": whole.but(falloff=nothing, flat=nothing, colour=nothing), "The whole camera": whole}
    for name, camera in (cameras | {"Real captures": whole}).items():
        torch.manual_seed(0)
        points = torch.zeros(9, 3, *camera.field)
        points[range(9), :, np.repeat(rows, 3), columns * 3] = 1
        pictures = list(to_array(recorded(camera, points, 0.9) + camera.black))
        captures = to_array(recorded(camera, light) if name in cameras else camera.binned(real) - camera.black)
        given = {"central": pictures[4], "found": pictures, "given": dict(zip(positions, pictures, strict=True))}
        for kind, psf in given.items() if name == "Its PSFs" else list(given.items())[:2]:
            start = time.process_time()
            solved = crop(to_tensor(lensnet.reconstruct(captures, psf=psf, linear=True)), region)
            score = psnr(with_fitted_gain(solved, truths).clamp(0, 1), truths.clamp(0, 1)).mean()
            print(f"{name}, {kind}: {score:.2f} dB, {(time.process_time() - start) / len(captures):.2f} s", flush=True)


def digicam(data: Path, folder: Path) -> None:
    data, lengths = data / "cameras/digicam", {"pitch": 219e-6, "distance": 2e-3, "pixel": 12.4e-6, "size": (380, 507)}
    for capture in sorted((data / "lensless").iterdir()):
        start, mask = time.process_time(), data / f"masks/{capture.stem}.npy"
        with warnings.catch_warnings(record=True, action="always") as notes:
            psf = lensnet.psf(mask, **lengths, lcd="rgb-rows", fill=0.82, capture=capture)
        print(*(note.message for note in notes), f"{time.process_time() - start:.1f} s")
        lensnet.reconstruct(capture, folder, psf=psf, turn=180)
    for region in (None, (80, 100, 200, 266)):
        scores = lensnet.evaluate(data, predictions=folder, region=region, fit_gain=True)
        print(scores.protocol.region, *(f"{one.region.psnr:.2f} dB / {one.region.ssim:.3f}" for one in scores.images))


def flatcam(data: Path, folder: Path) -> None:
    """A simulated calibration of the published size; and for the networks, one of a quarter of that."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    import flatcam as simulated

    folder.mkdir(exist_ok=True)
    photos, path = list_photos(data / "flickr"), folder / "calibration.mat"

    def pairs(side: int, sensor: tuple[int, int], chosen: list[Path]) -> list[tuple[np.ndarray, np.ndarray]]:
        arrays = simulated.calibration(path, (side, side), sensor)
        scenes = [
            to_array(resize(match_channels(read_photo(one), 3)[None], (side, side))[0].clamp(0, 1)) for one in chosen
        ]
        return [(simulated.capture(arrays, scene, noise=0.02, seed=n), scene) for n, scene in enumerate(scenes)]

    def report(name: str, model: lensnet.Model, unseen: list[tuple[np.ndarray, np.ndarray]]) -> None:
        start, model = time.process_time(), lensnet.open_model(model=model, linear=True)
        score = np.mean([psnr(*(to_tensor(one)[None].clamp(0, 1) for one in (model(y), x))) for y, x in unseen])
        print(f"{name}: {score:.2f} dB, {(time.process_time() - start) / len(unseen):.2f} s", flush=True)

    for side, sensor in ((256, (500, 620)), (64, (125, 155))):
        unseen = pairs(side, sensor, photos[:8])
        for method in ("wiener", "auto"):
            report(f"{side}, {method}", lensnet.open_model(psf=path, method=method), unseen)
    training = pairs(64, (125, 155), photos[8:308])
    config = {"width": 16, "batch_size": 4, "learning_rate": 2e-3, "adversarial_weight": 0, "feature_weight": 0}
    for method in ("tiknet", "flatnet"):
        with torch.enable_grad():
            model = lensnet.train(training, psf=path, method=method, steps=600, config=config, precision="float32")
        report(f"64, {method}", model, unseen)


if __name__ == "__main__":
    warnings.simplefilter("ignore", lensnet.LensnetWarning)
    with torch.no_grad():
        {"field": field, "digicam": digicam, "flatcam": flatcam}[sys.argv[1]](*map(Path, sys.argv[2:]))
