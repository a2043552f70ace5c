"""A checkpoint is a model file of the best weights so far, which also holds the state of training."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lensnet.data.pairs import Pairs
from lensnet.errors import SettingsError
from lensnet.evaluation.scoring import mean_psnr
from lensnet.io.files import PathLike
from lensnet.models.file import TRAINING_PREFIX, damaged, read_model_file, write_model_file
from lensnet.models.loading import build_model
from lensnet.models.model import Model
from lensnet.training.loop import History, Run


def checkpoint_path(output: PathLike) -> Path:
    return Path(f"{output}.checkpoint")


def write_checkpoint(path: Path, model: Model, run: Run, seconds: float, validation_pairs: int) -> None:
    state = {"history": asdict(run.history), "seconds": seconds, "validation_pairs": validation_pairs}
    tensors = {TRAINING_PREFIX + name: tensor for name, tensor in run.learner.tensors().items()}
    write_model_file(path, model.describe() | {"checkpoint": state}, model.tensors() | run.best | tensors)


class Checkpoint:
    def __init__(self, path: Path) -> None:
        description, tensors = read_model_file(path)
        self.path, self.model = path, build_model(description, tensors, path)
        self.tensors = {
            name.removeprefix(TRAINING_PREFIX): tensor
            for name, tensor in tensors.items()
            if name.startswith(TRAINING_PREFIX)
        }
        try:
            state = description["checkpoint"]
            self.history = History(**state["history"])
            self.seconds, self.validation_pairs = float(state["seconds"]), int(state["validation_pairs"])
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(path) from error

    def restore(self, run: Run) -> None:
        """Into a new run of `self.model`."""
        run.history = self.history
        try:
            run.learner.restore(self.tensors)
        except (LookupError, RuntimeError, ValueError) as error:
            raise damaged(self.path) from error


def require_same_run(model: Model, plan: dict[str, Any], path: Path, pairs: Pairs | None) -> None:
    earlier, curve = model.provenance.get("plan", {"method": None}), model.provenance.get("training", {}).get("curve")
    faults = [
        f"its {key} is {earlier[key]}, not {value}" for key, value in plan.items() if earlier.get(key, value) != value
    ]
    # Format 1 knew its pairs by name alone. Those of another camera score far less than its own did.
    if not faults and pairs and "pairs" not in earlier and curve:
        usual, found = max(point["psnr"] for point in curve), mean_psnr(model, pairs.spread(8))
        faults = [f"it scored {usual:.1f} dB on its pairs, and {found:.1f} on these"] * (found < usual - 5)
    if faults:
        raise SettingsError(
            f"{path} is of another run: {faults[0]}. "
            "Repeat that run's options, or start afresh with --overwrite in place of --resume."
        )
