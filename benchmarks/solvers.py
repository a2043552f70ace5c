"""The solvers beside LenslessPiCam's (`pip install lensless`).

python benchmarks/solvers.py PAIRS PSF [--region TOP LEFT HEIGHT WIDTH] [--device cuda] [--keep-memory]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import lensless
import numpy as np
import torch
from timing import describe_machine, keep_freed_memory, race, report

import lensnet
from lensnet.data.layouts import open_pairs
from lensnet.devices import choose_device


def their_solver(name: str, psf: np.ndarray, device: torch.device):
    """Set up as their scripts do: the PSF less its floor and of unit norm, the capture of unit peak."""
    psf = (psf - psf[:15, :15].mean((0, 1))).clip(min=0)
    psf = np.broadcast_to(psf, (*psf.shape[:2], 3)) / np.linalg.norm(np.broadcast_to(psf, (*psf.shape[:2], 3)))
    solver = getattr(lensless, name)(torch.from_numpy(psf[None].astype(np.float32)).to(device))

    def solve(capture: np.ndarray, iterations: int) -> np.ndarray:
        solver.set_data(torch.from_numpy(capture / capture.max()).to(device))
        return solver.apply(n_iter=iterations, disp_iter=None, plot=False)[0].cpu().numpy()

    return solve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs")
    parser.add_argument("psf")
    parser.add_argument("--region", type=int, nargs=4)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--keep-memory", action="store_true", help="set glibc's allocator as the command line does")
    options = parser.parse_args()
    device, psf, pairs = (
        choose_device(options.device),
        lensnet.Reader()(options.psf),
        open_pairs(options.pairs, options.limit),
    )
    if options.keep_memory:
        keep_freed_memory()
    print(describe_machine(device))
    ours = partial(lensnet.open_model, psf=psf, device=str(device))

    admm, auto, seconds = their_solver("ADMM", psf, device), ours(), []
    with tempfile.TemporaryDirectory() as folder:
        for pair in pairs.items:
            capture, path = pair.capture.read(), Path(folder) / f"{pair.name}.npy"

            def theirs(capture: np.ndarray = capture, path: Path = path) -> None:
                picture = admm(capture, 100)
                np.save(path, picture / picture.max())

            seconds.append(race({"LenslessPiCam, ADMM 100": theirs, "auto": partial(auto, capture)}, 1, warm_up=0))
        report("A picture", {name: float(np.mean([one[name] for one in seconds])) for name in seconds[0]})
        score = partial(lensnet.evaluate, options.pairs, limit=options.limit, region=options.region, fit_gain=True)
        sources = {
            "LenslessPiCam": {"predictions": folder},
            "auto": {"model": auto},
            "admm": {"model": ours(method="admm")},
        }
        for name, source in sources.items():
            region = score(**source).region
            print(f"  {name:14} {region.psnr:.2f} dB, SSIM {region.ssim:.3f}")

    for name in ("ADMM", "FISTA"):
        solve, model = their_solver(name, psf, device), ours(method=name.lower(), iterations=30, binning=1)
        seconds = race({"LenslessPiCam": partial(solve, capture, 30), "lensnet": partial(model, capture)}, 3, warm_up=1)
        report(f"An iteration of {name}", {rival: value / 30 for rival, value in seconds.items()})


if __name__ == "__main__":
    main()
