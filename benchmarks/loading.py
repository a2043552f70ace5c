"""Reads a shuffled pass over a generated set of 25,000 pairs in each layout: the rate, and how memory grows.

python benchmarks/loading.py [SIDE]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import cv2
import h5py
import numpy as np
import pyarrow.parquet

from lensnet.data.layouts import open_data_set

PAIRS = 25_000


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def write_layouts(folder: Path, side: int) -> dict[str, Path]:
    some = np.random.default_rng(0).integers(0, 32, (100, 3, side, side), np.uint8)
    encoded = [cv2.imencode(".png", image.transpose(1, 2, 0))[1].tobytes() for image in some] * (PAIRS // 100)
    images = np.tile(some, (PAIRS // 100, 1, 1, 1))
    np.savez_compressed(folder / "set.npz", blur=images, gt=images)
    with h5py.File(folder / "set.h5", "w") as file:
        file.update(blur=images, gt=images)
    for name in ("folders/blur", "folders/gt", "parquet/data"):
        (folder / name).mkdir(parents=True)
    for number, content in enumerate(encoded):
        for name in ("blur", "gt"):
            (folder / "folders" / name / f"{number}.png").write_bytes(content)
    table = pyarrow.table([encoded, encoded], names=["lensless", "lensed"])
    pyarrow.parquet.write_table(table, folder / "parquet/data/train.parquet", row_group_size=100)
    return {name: folder / name for name in ("folders", "set.h5", "set.npz", "parquet")}


def main(side: int = 64) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        for name, path in write_layouts(Path(temporary), side).items():
            before, start = resident_megabytes(), time.perf_counter()
            pairs = open_data_set(path).pairs("all")
            opened, growth = time.perf_counter(), []
            for count, _ in enumerate(pairs.having(pairs.shuffled(np.random.default_rng(0))).read(), 1):
                if count in (PAIRS // 10, PAIRS):
                    growth.append(f"{resident_megabytes() - before:+.0f} MB after {count}")
            rate = PAIRS / (time.perf_counter() - opened)
            print(
                f"{name:8} opens in {opened - start:.1f} s; {rate:.0f} pairs a second; {', '.join(growth)}", flush=True
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
