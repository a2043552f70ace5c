"""This checkout beside an earlier one: streaming, a large capture, and export.

    python benchmarks/releases.py SRC ITS_MODEL PAIRS PSF MODEL...

SRC is the earlier checkout's src/. The models are each version's lensnet-lite of the camera that took PAIRS. The first
MODEL is exported.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from paths import write_large
from timing import race, report

from lensnet.io.reading import list_images

STREAM = """
import sys, time, lensnet
model = lensnet.load(sys.argv[1])
frames = [model.reader(path) for path in sys.argv[2:]]
pictures = model.stream(3 * frames)
next(pictures)
start = time.perf_counter()
count = sum(1 for _ in pictures)
print((time.perf_counter() - start) / count)
"""
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": "1000000000", "MALLOC_MMAP_THRESHOLD_": "268435456"}


def python(source: Path, *arguments: object) -> bytes:
    environment = os.environ | KEEP_MEMORY | {"PYTHONPATH": str(source)}
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=environment, stderr=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("src", "its_model", "pairs", "psf"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    options, own = parser.parse_args(), Path(__file__).parent.parent / "src"
    captures = list_images(options.pairs / "lensless")
    rivals = {"earlier": (options.src, options.its_model)} | {str(model): (own, model) for model in options.models}
    rounds = [
        [float(python(source, "-c", STREAM, model, *captures)) for source, model in rivals.values()] for _ in range(3)
    ]
    report("A frame of a stream", dict(zip(rivals, map(statistics.median, zip(*rounds, strict=True)), strict=True)))

    with tempfile.TemporaryDirectory() as name:
        large, large_psf = write_large(folder := Path(name), captures[0], options.psf)
        commands = {
            "reconstruct --psf, one capture": lambda _: ("reconstruct", captures[0], "--psf", options.psf),
            "reconstruct --psf, 12 megapixels": lambda _: ("reconstruct", large, "--psf", large_psf),
            "export": lambda model: ("export", model),
        }
        for title, words in commands.items():
            ending = "-o", folder / ("a.onnx" if title == "export" else "a.png"), "--overwrite"
            works = {
                name: partial(python, source, "-m", "lensnet", *words(model), *ending)
                for name, (source, model) in list(rivals.items())[:2]
            }
            report(title, race(works, 1 if title == "export" else 3, warm_up=int(title != "export")))


if __name__ == "__main__":
    main()
