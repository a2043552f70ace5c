"""Writes tiny model files of the current format, and their pictures, for the tests that later releases must pass.

python scripts/stored_models.py tests/stored
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import lensnet
from lensnet.models.file import FORMAT_VERSION

NETWORKS = {
    "lensnet-lite": {"width": 2, "depth": 1, "solver_iterations": 1},
    "lensnet": {"width": 4, "depth": 1},
    "mwdn": {"width": 2, "depth": 1},
    "tiknet": {"width": 1},
    "flatnet": {"width": 1, "feature_weight": 0},
    "lenslessgan": {"width": 1},
    "udn": {"width": 1, "depth": 1},
}


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        pairs = lensnet.simulate(None, temporary, mask="diffuser", size=(16, 18), count=200, grey=True)
        camera = lensnet.calibrate(pairs)
        models = {"calibrated": camera, "auto": lensnet.open_model(psf=pairs / "psf.png", turn=90)}
        options = {"psf": camera, "steps": 60, "precision": "float32"}
        for method, config in NETWORKS.items():
            raw = {} if method == "lensnet-lite" else {"start": "raw"}
            models[method] = lensnet.train(pairs, method=method, config=config | raw, **options)
        models["on-camera"] = lensnet.train(pairs, method="lensnet", config=NETWORKS["lensnet"], **options)
        capture = lensnet.Reader()(pairs / "lensless/0.png")
    for method, model in models.items():
        model.save(output / f"format-{FORMAT_VERSION}-{method}.safetensors")
    pictures = {method: model(capture) for method, model in models.items()}
    np.savez(output / f"format-{FORMAT_VERSION}.npz", capture=capture, **pictures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
