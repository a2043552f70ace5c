"""Whole commands on small and large inputs: wall time and peak memory.

    python benchmarks/paths.py MODEL PAIRS PSF

MODEL is a lensnet-lite of the camera that took PAIRS, and PSF is that camera's.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from timing import keep_freed_memory, race, report

import lensnet
from lensnet.io.reading import list_images
from lensnet.io.writing import write_image

FOLDER = 2000


def command(title: str, *arguments: object) -> float:
    """Through a small process, as one forked from this one would start at this one's peak memory."""
    line = [sys.executable, "-m", "lensnet", *map(str, arguments)]
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output([sys.executable, "-c", measure, *line]))
    seconds = time.perf_counter() - start
    print(f"{title:44} {seconds:6.2f} s {kilobytes / 1e6:5.2f} GB", flush=True)
    return seconds


def write_large(folder: Path, *sources: Path) -> list[Path]:
    """Each enlarged to about 12 megapixels."""
    paths = [folder / f"large-{number}.tiff" for number in range(len(sources))]
    for path, image in zip(paths, map(lensnet.Reader(), sources), strict=True):
        factor = round((12e6 / image.shape[0] / image.shape[1]) ** 0.5)
        write_image(path, cv2.resize(image, None, fx=factor, fy=factor))
    return paths


def onnx_beside_pytorch(model: Path, exported: Path, capture: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session, exact = onnxruntime.InferenceSession(exported, options), lensnet.load(model, precision="float32")
    image = exact.reader(capture)
    batch = {"captures": image.transpose(2, 0, 1)[None].copy()}
    rivals = {"PyTorch, float32": lambda: exact(image), "ONNX Runtime": lambda: session.run(None, batch)}
    # One after the other: the idle threads of each would slow the other's next call.
    report(exact.method, {name: race({name: work}, 15, warm_up=5)[name] for name, work in rivals.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "pairs", "psf"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    keep_freed_memory()
    captures, model = list_images(options.pairs / "lensless"), lensnet.load(options.model)
    with tempfile.TemporaryDirectory() as temporary:
        folder, image = Path(temporary), model.reader(captures[0])
        large, large_psf = write_large(folder, captures[0], options.psf)
        (folder / "many").mkdir()
        for number in range(FOLDER):
            shutil.copy(source := captures[number % len(captures)], folder / "many" / f"{number}{source.suffix}")

        by_model, out = ("--model", options.model), ("-o", folder / "out")
        command("--help", "--help")
        command("info, a model", "info", options.model)
        command("reconstruct --psf, one capture", "reconstruct", captures[0], "--psf", options.psf, *out)
        command("reconstruct --psf, 12 megapixels", "reconstruct", large, "--psf", large_psf, *out)
        one = command("reconstruct --model, one capture", "reconstruct", captures[0], *by_model, *out)
        command("reconstruct --model, 12 megapixels", "reconstruct", large, *by_model, *out)
        many = command(f"reconstruct --model, {FOLDER} captures", "reconstruct", folder / "many", *by_model, *out)
        own = race({"": lambda: model(image)}, 100)[""]
        print(f"  {own * FOLDER / (many - one):.0%} of the model's own rate of {1 / own:.1f} frames a second")
        command("reconstruct --model, to a video", "reconstruct", captures[0].parent, *by_model, "-o", folder / "a.mp4")
        command(f"evaluate, {len(captures)} pairs", "evaluate", options.pairs, *by_model)
        command("simulate, 100 pairs", "simulate", "--psf", options.psf, "-o", folder / "simulated")
        command("export", "export", options.model, "-o", folder / "a.onnx")
        onnx_beside_pytorch(options.model, folder / "a.onnx", captures[0])


if __name__ == "__main__":
    main()
