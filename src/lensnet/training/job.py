"""From checked pairs to a trained model: the start, the examples, the loop and its checkpoints."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from lensnet.budget import Budget, Reporter, share_of_time
from lensnet.calibration.fit import fit_camera
from lensnet.calibration.survey import Survey
from lensnet.calibration.verification import require_same_camera
from lensnet.data.pairs import Pairs
from lensnet.devices import seeded
from lensnet.errors import import_extra
from lensnet.evaluation.scoring import mean_psnr
from lensnet.io.reading import Reader
from lensnet.models.model import Model
from lensnet.models.sources import open_psf
from lensnet.networks.lite import LensNetLite
from lensnet.simulation.photos import Photos
from lensnet.training.checkpoint import Checkpoint, require_same_run, write_checkpoint
from lensnet.training.examples import Example, Share, augmented, real_updates
from lensnet.training.learner import Learner
from lensnet.training.loop import Run
from lensnet.training.loss import Loss
from lensnet.training.mixing import mixed_updates
from lensnet.training.recipes import Recipe, Start
from lensnet.training.team import Team

_CALIBRATION_SHARE = 0.4  # the most that it may take of the time
_CLOSING_SECONDS = 6.0  # for saving and drawing
_HARMLESS_LOSS = 0.05  # dB, from bfloat16


@dataclass
class Job:
    method: str
    recipe: Recipe
    network_settings: Any
    loss: Loss
    team: Team
    bfloat16: bool
    seed: int
    budget: dict[str, float]  # one of minutes, steps and epochs
    started: float  # on `time.monotonic`, less what an earlier part of the run took
    report: Reporter
    given: Tensor | Model | None = None
    photos: list[Path] = field(default_factory=list)
    reader: Reader = field(default_factory=Reader)
    checkpoint: Path | None = None
    tensorboard: Path | None = None

    @property
    def deadline(self) -> float:
        return self.started + 60 * self.budget.get("minutes", math.inf)

    def plan(self, pairs: Pairs) -> dict[str, Any]:
        """All that a resumed run must share with its first part."""
        settings = asdict(self.loss.settings) | asdict(self.network_settings)
        del settings["checkpoint_seconds"], settings["epochs"]
        return {
            "method": self.method,
            "budget": self.budget,
            "seed": self.seed,
            "pairs": pairs.signature,
            "photos": len(self.photos),
            "processes": self.team.size,
        } | settings

    def run(self, survey: Survey, plan: dict[str, Any], resumed: Checkpoint | None) -> Model:
        """`survey.validation` is cut to as many pairs as there is time to score."""
        team, settings = self.team, self.loss.settings
        if resumed is None:
            model = team.from_leader(lambda: self._begin(survey))
        else:
            require_same_run(resumed.model, plan, resumed.path)
            model = resumed.model
        model.provenance, model.reader, model.exposure = {"plan": plan}, self.reader, 1.0
        model.to(str(team.device), "float32")
        model.bfloat16 = self.bfloat16
        if not any(weight.requires_grad for weight in model.module.parameters()):
            return model
        count = resumed.validation_pairs if resumed else self._affordable(model, survey.validation)
        validation = survey.validation = survey.validation.spread(count)
        with seeded(self.seed):
            learner = Learner(model.module, model.framing.channels, self.loss, team, self.bfloat16)
        run = Run(learner, lambda: mean_psnr(model, validation))
        if resumed is not None:
            resumed.restore(run)

        own = settings.batch_size * settings.accumulation
        share = Share(self.seed, range(team.rank * own, (team.rank + 1) * own), team.size * own, settings.batch_size)
        steps = self.budget.get("steps", self.budget.get("epochs", math.inf) * len(survey.training) / share.total)
        budget = Budget(math.ceil(steps) if steps < math.inf else steps, self.deadline - _CLOSING_SECONDS)

        def keep(run: Run) -> None:
            if self.checkpoint is not None:
                write_checkpoint(self.checkpoint, model, run, time.monotonic() - self.started, count)

        with ExitStack() as stack:
            log = {}
            if self.tensorboard is not None and team.leads:
                writer = import_extra("torch.utils.tensorboard", "tensorboard", "--tensorboard").SummaryWriter
                log["log"] = stack.enter_context(writer(self.tensorboard, purge_step=run.history.steps + 1)).add_scalar
            run.fit(self._updates(survey, model, share, run.history.steps), budget, self.report, keep, **log)
        self._record(model, run, survey)
        return model

    def _begin(self, survey: Survey) -> Model:
        with seeded(self.seed):
            network: Any = self.recipe.build(survey, self._start(survey), self.network_settings)
        return Model(self.method, network, network.framing)

    def _start(self, survey: Survey) -> Start:
        given, needs, published = self.given, self.recipe.needs, survey.training.psf
        if needs == "nothing":
            return None
        if isinstance(given, Model):
            require_same_camera(given.calibration.camera, survey)  # type: ignore[union-attr]
            return copy.deepcopy(given.calibration).cpu()  # type: ignore[union-attr]
        if needs == "camera":
            if given is not None:
                survey.findings.append("The PSF picture was not used: this method fits a whole camera to the pairs.")
        elif given is not None or self.loss.settings.start == "random":
            return given
        elif needs == "measured psf" and published is not None:
            return open_psf(published.read(), Reader("none"))  # type: ignore[return-value]
        return fit_camera(survey.sample, share_of_time(self.deadline, _CALIBRATION_SHARE), self.report)

    def _affordable(self, model: Model, pairs: Pairs) -> int:
        """As many pairs as `model` can score in a fiftieth of the time left."""
        start = time.monotonic()
        mean_psnr(model, pairs.spread(1))
        end = time.monotonic()
        return int(min(max((self.deadline - end) / 50 / (end - start + 1e-6), 1), len(pairs)))

    def _updates(self, survey: Survey, model: Model, share: Share, first: int) -> Iterator[list[Example]]:
        network = model.module
        if isinstance(network, LensNetLite):
            photos = Photos(self.photos, network.camera.field) if self.photos else None
            updates = mixed_updates(survey, network, share, first, photos)
        else:
            updates = real_updates(survey, network, share, first)
        return map(share.batches, augmented(updates, share, first) if self.loss.settings.augment else updates)

    def _record(self, model: Model, run: Run, survey: Survey) -> None:
        history = run.history
        if history.steps == 0:
            survey.findings.append("No time was left to train, so the network is as it started. Give more --minutes.")
        if self.bfloat16 and self.team.leads:
            model.bfloat16 = False
            model.bfloat16 = history.best_psnr > run.validate() - _HARMLESS_LOSS
        model.provenance |= {
            "precision": "bfloat16" if model.bfloat16 else "float32",
            "training": {"steps": history.steps, "interrupted": history.interrupted, "curve": history.curve},
        }
