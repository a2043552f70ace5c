"""Times the solving of volumes, in CPU seconds of this process.

python benchmarks/volumes.py beads PSFS     400 beads: `auto` against plain FISTA, each until it has placed 90%
python benchmarks/volumes.py planes PSF CAPTURE     time and memory at 44 and 440 planes, each in its own process
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import torch.nn.functional as F
from timing import describe_machine, keep_freed_memory

import lensnet
from lensnet.optics.resampling import to_array
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.volumes import beads, photograph
from lensnet.solvers.deconvolver import SolverSettings

BEADS, WANTED = 400, 360


def placed(volume: torch.Tensor, truth: torch.Tensor) -> int:
    """The beads that have one of the 400 brightest local maxima within a pixel and a plane."""
    peaks = volume * (volume == F.max_pool3d(volume[None], 3, 1, 1)[0])
    found = torch.stack(torch.unravel_index(peaks.flatten().topk(BEADS).indices, volume.shape), 1)
    return int(((truth[:, None] - found).abs().amax(2) <= 1).any(1).sum())


def race_beads(psfs: str) -> None:
    source = lensnet.open_model(psf=psfs)
    size, planes = source.framing.capture_size, len(source.module.stack)
    camera = source.module.deconvolver(SolverSettings(), size, 1).camera

    def solve(**options: object) -> tuple[float, int]:
        """From the PSFs and the capture as arrays to the volume, with all setting up."""
        start = time.process_time()
        volume = lensnet.reconstruct(to_array(capture), psf=source, volume=True, **options)
        return time.process_time() - start, placed(torch.from_numpy(volume[..., 0]), truth)

    def fista_steps() -> int:
        solver = lensnet.open_model(psf=source, method="fista", iterations=1000).module.suited_to(capture[None])
        steps = solver.solve(solver.camera.preprocess(capture[None])[0])
        return next((round(1000 * done) for done, light in steps if placed(light[0], truth) >= WANTED), 1000)

    for seed, noise in enumerate((0.002, 0.01, 0.02)):
        torch.manual_seed(seed)
        capture, volume = photograph(beads(BEADS, planes, 1, size), Simulator(camera, Sensor(noise)))
        truth = volume[:, 0].nonzero()
        slow = fista_steps()
        fast = next(steps for steps in range(1, 50) if solve(iterations=steps)[1] >= WANTED)
        rivals = {
            f"plain FISTA, {slow} steps": solve(method="fista", iterations=slow),
            f"auto, {fast} steps": solve(iterations=fast),
            "auto, to its own end": solve(),
        }
        print(f"\nShot noise of {noise:g} at full scale ({noise**-2:.0f} photons)")
        for name, (seconds, count) in rivals.items():
            ratio = next(iter(rivals.values()))[0] / seconds
            print(f"  {name:26} {count} placed {seconds:6.2f} s {ratio:5.1f}x", flush=True)


def cost(psf: str, capture: str, planes: int) -> str:
    keep_freed_memory()
    start, distances = time.process_time(), {"mask_distance": 9, "psf_distance": 20, "near": 15, "far": 30}
    lensnet.reconstruct(capture, psf=psf, volume=True, prior="tv", iterations=10, planes=planes, **distances)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{planes:4} planes, 10 steps: {time.process_time() - start:5.1f} s, {gigabytes:.2f} GB"


if __name__ == "__main__":
    print(describe_machine(torch.device("cpu")))
    if sys.argv[1] == "beads":
        keep_freed_memory()
        with torch.no_grad():
            race_beads(sys.argv[2])
    else:
        for count in (44, 440):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(process.submit(cost, *sys.argv[2:], count).result())
