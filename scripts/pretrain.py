"""Makes the weights that `lensnet-lite` starts from, on photographs seen through masks that do not exist.

    python scripts/pretrain.py PHOTOS src/lensnet/networks/lite.safetensors --steps 8285
    python scripts/pretrain.py PHOTOS src/lensnet/networks/lite.safetensors --steps 11000 --cameras 96 --further

These two made the shipped weights, in 45 and 60 minutes of one CPU core. PHOTOS also holds credits.csv, whose column
`author` goes into the file's metadata.
"""

import argparse
import copy
import csv
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.utils.data import DataLoader

from lensnet.budget import Budget
from lensnet.devices import choose_device, uses_bfloat16
from lensnet.networks.lite import LensNetLite, LiteSettings
from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import circular_blur, cosine_blur, cosine_frequencies, power_spectrum
from lensnet.optics.framing import Framing, crop
from lensnet.optics.point_source import psf_kernel
from lensnet.optics.resampling import centre, match_channels, radial_offsets, spread
from lensnet.simulation.captures import Simulator
from lensnet.simulation.masks import MASKS
from lensnet.simulation.photos import cover, list_photos, read_photo
from lensnet.simulation.scenes import log_uniform, procedural_scene, random_index, random_view, uniform
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.noise import error_share
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.prior import Prior, PriorWeights
from lensnet.training.learner import Learner
from lensnet.training.loss import Loss
from lensnet.training.optimizer import learning_rate
from lensnet.training.process_group import ProcessGroup
from lensnet.training.settings import TrainingSettings
from lensnet.training.starting_weights import start_from_shipped

SENSOR, FIELD, FFT_SIZE, VIEW, PHOTO = (96, 144), (80, 120), (128, 192), (128, 192), (288, 288)
SETTINGS = TrainingSettings(error="log-mse", ssim_weight=0.03)


class EveryStage(LensNetLite):
    """Each stage's picture is scored, so that any number of the first stages is a whole network."""

    def restore(self, measurements: Tensor) -> Tensor:
        return torch.cat(self.refined(measurements))


def random_light(photos: list[Tensor]) -> Tensor:
    """A scene before a picture of it is clipped at white."""
    kind, photo = uniform(0, 1), photos[random_index(len(photos))]
    if kind < 0.08:
        scene = procedural_scene(FIELD)
    elif kind < 0.55:
        scene = random_view(photo, FIELD)
    else:
        corner = (random_index(whole - part + 1) for whole, part in zip(VIEW, FIELD, strict=True))
        scene = crop(random_view(photo, VIEW), (*corner, *FIELD))
    scene = match_channels(scene, 3).lerp(scene.mean(0), 1 if uniform(0, 1) < 0.1 else uniform(0, 0.3))
    scene = cosine_blur(scene ** uniform(1.2, 2.4), uniform(0, 0.5)).relu()
    shading = spread(0.2 * torch.randn(1, 3, 3), FIELD).exp() * (1 + 0.05 * torch.randn(3, 1, 1))
    return scene * shading * log_uniform(0.8, 2.1)


def random_inverse(photos: list[Tensor]) -> Deconvolver:
    """A camera as calibration might leave it, whose noise hides the detail beyond some frequency."""
    mask = MASKS[[*MASKS, "diffuser", "diffuser", "diffuser"][random_index(len(MASKS) + 3)]]
    share, glow = uniform(0.7, 1.1), uniform(0, 0.4)
    psf = centre(mask((round(share * SENSOR[0]), round(share * SENSOR[1]))), SENSOR)
    psf = (1 - glow) * circular_blur(psf, uniform(0, 1)) + glow * circular_blur(psf, uniform(2, 8))
    corner = (SENSOR[0] - FIELD[0]) // 2, (SENSOR[1] - FIELD[1]) // 2
    falloff = 1 / (1 + uniform(0, 3) * radial_offsets(FIELD).square().sum(0, keepdim=True))
    camera = Camera(
        Framing.plain(SENSOR, 3),
        CameraLayout((*corner, *FIELD)),
        psfs=psf_kernel(psf, FFT_SIZE, (FIELD[0] // 2, FIELD[1] // 2))[None],
        falloff=falloff / falloff.mean(),
    )
    support = torch.ones(1, *FIELD)
    for axis in (1, 2, 1, 2):  # most screens end inside the field
        support = support.flip(axis)
        support.narrow(axis, 0, random_index(5)).mul_(0.02)
    support = cosine_blur(support, 0.6).clamp(0.02, 1)

    light = support * torch.stack([random_light(photos) for _ in range(32)])
    mean = light.mean((0, 2, 3))[:, None, None] / support.mean()
    prior = Prior(
        PriorWeights(0.1, log_uniform(1, 4), edge=0.02), mean, power_spectrum(light - support * mean), support
    )
    signal = power_spectrum(camera.operator()(light))
    floor = signal[0][(cosine_frequencies(SENSOR) - log_uniform(0.11, 0.3)).abs() < 0.01].median()
    error = error_share(SENSOR, SENSOR) * torch.tensor([1.0, 3, 3])[:, None, None] * log_uniform(0.02, 0.3)
    camera.noise = floor + signal * error.clamp(max=0.05)
    camera.noise_growth = torch.tensor([0.3, 0.7 / float(camera.operator()(light).mean())])
    inverse = Deconvolver(camera, prior, SolverSettings(), preconditioner := Preconditioner(3, FIELD))
    preconditioner.fit(
        inverse.operator(), camera.noise, prior.precision(), preconditioner.responses(inverse.grey_operator())
    )
    return inverse


def in_workers(make: Callable[[], Any], count: int) -> Iterator[Any]:
    workers = max(3 * len(os.sched_getaffinity(0)) // 4, 1)
    loader = DataLoader(
        range(count), None, num_workers=workers, collate_fn=lambda _: make(), multiprocessing_context="fork"
    )
    return iter(loader)


def photographers(folder: Path) -> dict[str, str]:
    with (folder / "credits.csv").open(encoding="utf-8", newline="") as file:
        return {"photographs by": "; ".join(sorted({row["author"] for row in csv.DictReader(file)}))}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("output", type=Path)
    budget = parser.add_mutually_exclusive_group(required=True)
    for name in ("--steps", "--minutes"):
        budget.add_argument(name, type=float, default=math.inf)
    for name, usual in {"--cameras": 64, "--batch": 3, "--depth": 3}.items():
        parser.add_argument(name, type=int, default=usual)
    parser.add_argument("--further", action="store_true", help="go on from the shipped weights, on other cameras")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    credit, size, cameras = photographers(options.photos), options.batch, options.cameras
    settings = replace(SETTINGS, learning_rate=2e-3 if options.further else 3e-3)
    torch.manual_seed(int(options.further))
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    photos = [cover(read_photo(path), PHOTO).half() for path in list_photos(options.photos)]
    inverses = [copy.deepcopy(inverse) for inverse in in_workers(lambda: random_inverse(photos), cameras)]

    def random_batch() -> tuple[int, Tensor, Tensor]:
        inverse = inverses[number := random_index(cameras)]
        light = inverse.prior.support * torch.stack([random_light(photos) for _ in range(size)])
        shown = light * (1 + spread(0.01 * torch.randn(size, 3, 4, 6), FIELD))
        return number, Simulator(inverse.camera).measure(shown), light.clamp(0, 1).half()

    batches, device, losses = in_workers(random_batch, 10**9), choose_device(), []
    on_device = [copy.deepcopy(inverse).to(device) for inverse in inverses]
    network = EveryStage(inverses[0], LiteSettings(depth=options.depth))
    if options.further:
        start_from_shipped(network)
    network.camera_changes.requires_grad_(False)
    learner = Learner(network, 3, Loss(settings), ProcessGroup(device), uses_bfloat16("auto", device))
    for step, done in enumerate(Budget(options.steps, time.monotonic() + 60 * options.minutes).fractions(), 1):
        number, measurements, pictures = next(batches)
        network.inverse = on_device[number]
        network.settings = LiteSettings(solver_iterations=(1, 1, 1, 3)[random_index(4)])
        batch = measurements.to(device), pictures.to(device).float().repeat(options.depth, 1, 1, 1)
        losses.append(learner.update([batch], learning_rate(settings, step, done)))
        if step % 250 == 0:
            print(f"step {step}: loss {sum(losses[-250:]) / 250:.5f}", flush=True)
    shared = {"step_gains": network.step_gains} | network.refiners.state_dict(prefix="refiners.")
    save_file({name: weight.detach().half().contiguous() for name, weight in shared.items()}, options.output, credit)
    print(f"{len(losses)} steps of {size} scenes")


if __name__ == "__main__":
    main()
