"""From checked pairs to a trained model: the start, the examples, the loop and its checkpoints."""

import copy
import math
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import torch

from lensnet.budget import Budget, Progress, Reporter, share_of_time
from lensnet.calibration.fit import fit_camera
from lensnet.calibration.survey import Survey, survey_pairs
from lensnet.calibration.verification import require_same_camera
from lensnet.data.pairs import Pairs
from lensnet.devices import seeded
from lensnet.errors import import_extra
from lensnet.evaluation.scoring import mean_psnr
from lensnet.io.reading import Reader
from lensnet.models.model import Model
from lensnet.models.sources import published_psf
from lensnet.networks.lite import LensNetLite
from lensnet.networks.on_camera import CameraNetwork, OnCamera
from lensnet.optics.resampling import binned_size, usual_channels, within
from lensnet.simulation.photos import Photos
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.psf_deconvolver import SMALLEST_HALVED
from lensnet.solvers.reconstructor import Reconstructor
from lensnet.training.checkpoint import Checkpoint, write_checkpoint
from lensnet.training.examples import Example, Share, augmented, real_updates
from lensnet.training.frame_rate import TooSlowError, describe_rate, largest_at
from lensnet.training.learner import Learner
from lensnet.training.loop import Run
from lensnet.training.loss import Loss
from lensnet.training.mixing import mixed_updates, posed, simulated_pairs
from lensnet.training.process_group import ProcessGroup
from lensnet.training.recipes import Recipe, keep_above_start
from lensnet.training.separable import separable_start, survey_separable
from lensnet.training.settings import FEWEST_PIXELS
from lensnet.training.sizing import SIMULATED_EPOCH, describe_size

_CALIBRATION_SHARE = 0.4  # the most that it may take of the time
_CLOSING_SECONDS = 6.0  # for saving and drawing
_HARMLESS_LOSS = 0.05  # dB, from bfloat16
_SIGNED = 32  # pairs or photographs whose content stands for their set's
_SIMULATED_PAIRS = {"minutes": 400, "steps": 1, "epochs": SIMULATED_EPOCH}  # for each unit of the budget


@dataclass
class Job:
    method: str
    recipe: Recipe
    network_settings: Any
    loss: Loss
    group: ProcessGroup
    bfloat16: bool
    seed: int
    budget: dict[str, float]  # one of minutes, steps and epochs
    started: float  # on `time.monotonic`, less what an earlier part of the run took
    report: Reporter
    given: Model | None = None
    photos: list[Path] = field(default_factory=list)
    reader: Reader = field(default_factory=Reader)
    checkpoint: Path | None = None
    tensorboard: Path | None = None
    fps: float = 0

    @property
    def deadline(self) -> float:
        return self.started + 60 * self.budget.get("minutes", math.inf)

    def plan(self, pairs: Pairs | None) -> dict[str, Any]:
        """All that a resumed run must share with its first part."""
        settings = asdict(self.loss.settings) | asdict(self.network_settings)
        del settings["checkpoint_seconds"], settings["epochs"]
        settings.pop("solver_share", None)  # chosen at the end
        return {
            "method": self.method,
            "budget": self.budget,
            "seed": self.seed,
            "pairs": pairs.signature(_SIGNED) if pairs else "simulated",
            **({"numbering": pairs.names_signature} if pairs else {}),
            "psf": self.given and self.given.signature(),
            "photos": len(self.photos),
            "photographs": zlib.crc32(
                b"".join(path.read_bytes() for path in self.photos[:: len(self.photos) // _SIGNED + 1])
            ),
            "fps": self.fps,
            "processes": self.group.size,
        } | settings

    def train(
        self, pairs: Pairs | None, limit: int | None, plan: dict[str, Any], resumed: Checkpoint | None
    ) -> tuple[Model, Survey]:
        """With no `pairs`, on simulated ones. A camera that is too slow for `fps` is fitted again, more coarsely."""
        while True:
            self.report(Progress("Checking the pairs", 0))
            survey = self._simulate(limit) if pairs is None else self._survey(pairs)
            try:
                return self._run(survey, plan | {"most_pixels": self.loss.settings.most_pixels}, resumed), survey
            except TooSlowError as error:
                if error.pixels < FEWEST_PIXELS or self._given_calibration:
                    raise
                self.loss.settings = replace(self.loss.settings, most_pixels=round(error.pixels))
                self.__dict__.pop("_given_inverse", None)

    def _survey(self, pairs: Pairs) -> Survey:
        if separable := separable_start(self.given, self.method):
            return survey_separable(pairs, separable)
        settings = self.loss.settings
        known = self.given.module if self.given and settings.start == "calibrated" else None
        convolves = self.recipe.needs_convolution(settings, self.network_settings)
        survey = survey_pairs(pairs, settings.most_pixels, convolves, known)
        if settings.start == "calibrated" and not convolves and survey.matcher is None:  # there is no camera to fit
            batch_size = max(settings.batch_size, self.recipe.training["batch_size"])
            self.loss.settings = replace(settings, start="raw", batch_size=batch_size)
        return survey

    def _simulate(self, limit: int | None) -> Survey:
        """Pairs through the given camera, in place of real ones."""
        ((unit, amount),), camera = self.budget.items(), cast(Deconvolver, self._given_inverse).camera
        count = 12 + (limit or int(min(max(_SIMULATED_PAIRS[unit] * amount, 40), 20_000)))
        photos = Photos(self.photos, camera.framing.scene_size) if self.photos else None
        return Survey.of_simulated(simulated_pairs(camera, count, self.seed, photos), camera.framing)

    def _run(self, survey: Survey, plan: dict[str, Any], resumed: Checkpoint | None) -> Model:
        """`survey.validation` is cut to as many pairs as there is time to score."""
        group, settings = self.group, self.loss.settings
        model = resumed.model if resumed else group.from_leader(lambda: self._begin(survey))
        given = self.given.statistics if self.given else None
        survey.digests.update(*(known.digests.tolist() for known in (model.statistics, given) if known))
        model.statistics = given if survey.simulated else survey.statistics(model.module.camera)
        model.provenance, model.reader = {"plan": plan}, self.reader
        model.to(str(group.device), "bfloat16" if self.bfloat16 else "float32")
        if not any(weight.requires_grad for weight in model.module.parameters()):
            return model
        count = resumed.validation_pairs if resumed else self._affordable(model, survey.validation)
        validation = survey.validation = survey.validation.spread(count)
        with seeded(self.seed):
            learner = Learner(model.module, model.framing.channels, self.loss, group, self.bfloat16)
        run = Run(learner, lambda: mean_psnr(model, validation))
        if resumed is not None:
            resumed.restore(run)

        own = settings.batch_size * settings.accumulation
        share = Share(self.seed, range(group.rank * own, (group.rank + 1) * own), group.size * own, settings.batch_size)
        epoch = min(len(survey.training), SIMULATED_EPOCH if survey.simulated else math.inf)
        steps = self.budget.get("steps", self.budget.get("epochs", math.inf) * epoch / share.total)
        budget = Budget(math.ceil(steps) if steps < math.inf else steps, self.deadline - _CLOSING_SECONDS)

        def keep(run: Run) -> None:
            if self.checkpoint is not None:
                _remember(model, survey.digests)
                write_checkpoint(self.checkpoint, model, run, time.monotonic() - self.started, count)

        with ExitStack() as stack:
            log = {}
            if self.tensorboard is not None and group.leads:
                writer = import_extra("torch.utils.tensorboard", "tensorboard", "--tensorboard").SummaryWriter
                log["log"] = stack.enter_context(writer(self.tensorboard, purge_step=run.history.steps + 1)).add_scalar
            run.fit(self._updates(survey, model, share, run.history.steps), budget, self.report, keep, **log)
        _remember(model, group.union(survey.digests))
        self._record(model, run, survey)
        return model

    def _begin(self, survey: Survey) -> Model:
        with seeded(self.seed):
            start, settings = self._start(survey), self.loss.settings
            if settings.start == "calibrated" and type(start) is Deconvolver and start.preconditioner is None:
                start.settle_noise(start.camera.preprocess(survey.sample.captures)[0])

            def build(network_settings: Any) -> Model:
                return Model(self.method, self.recipe.build(survey, start, settings, network_settings))

            def placed(network_settings: Any) -> Model:
                model = copy.deepcopy(build(network_settings))
                model.statistics = survey.statistics(model.module.camera)
                return model.to(str(self.group.device), "bfloat16" if self.bfloat16 else "float32")

            if not self.fps:
                return build(self.network_settings)
            return largest_at(self.fps, self.network_settings, placed, survey.validation.items[0].capture.read())

    @property
    def _given_calibration(self) -> Deconvolver | None:
        inverse = self._given_inverse
        return inverse if inverse and not inverse.camera.layout.nominal else None

    @cached_property
    def _given_inverse(self) -> Deconvolver | None:
        """A PSF's camera is made at half of the usual resolution, if that is large, as calibration mostly does."""
        if self.given is None:
            return None
        size = self.given.framing.capture_size
        size = within(size, self.loss.settings.most_pixels)
        size = binned_size(size, 1 + (math.prod(size) >= 4 * SMALLEST_HALVED))
        return self.given.module.deconvolver(SolverSettings(), size, usual_channels(self.given.framing.channels))

    def _start(self, survey: Survey) -> Reconstructor | None:
        """What has the camera, or the PSF, that the network starts from."""
        needs, settings = self.recipe.needs, self.loss.settings
        if survey.simulated:
            return self._given_inverse
        if (raw := settings.start != "calibrated") and needs == "nothing":
            return None
        if inverse := self._given_calibration:
            require_same_camera(inverse.camera, survey)
            return inverse
        given = self.given or (published_psf(survey.training) if raw and needs == "measured psf" else None)
        if raw and (given or settings.start == "random" or survey.matcher is None):
            return given.module if given else None
        deadline = share_of_time(self.deadline, _CALIBRATION_SHARE)
        return fit_camera(survey, deadline, self.report, settings.calibration_rounds)

    def _affordable(self, model: Model, pairs: Pairs) -> int:
        """As many pairs as `model` can score in a fiftieth of the time left."""
        start = time.monotonic()
        mean_psnr(model, pairs.spread(1))
        end = time.monotonic()
        return int(min(max((self.deadline - end) / 50 / (end - start + 1e-6), 1), len(pairs)))

    def _updates(self, survey: Survey, model: Model, share: Share, first: int) -> Iterator[list[Example]]:
        network = model.module
        if isinstance(network, CameraNetwork) and not survey.simulated:
            photos = Photos(self.photos, network.camera.field) if self.photos else None
            updates = mixed_updates(survey, network, share, first, photos, self.loss.settings.patched_share)
        else:
            updates = real_updates(survey, network, share, first)
        if isinstance(network, LensNetLite) and self.loss.settings.poses:
            updates = posed(updates, network, share, first)
        return map(share.batches, augmented(updates, share, first) if self.loss.settings.augment else updates)

    def _record(self, model: Model, run: Run, survey: Survey) -> None:
        history = run.history
        if history.steps == 0:
            survey.findings.append("No time was left to train, so the network is as it started. Give more --minutes.")
        if self.bfloat16 and self.group.leads:
            model.bfloat16 = False
            model.bfloat16 = history.best_psnr > run.validate() - _HARMLESS_LOSS
        if isinstance(model.module, LensNetLite) and self.group.leads and not self.fps:  # its solver is slower
            survey.findings += keep_above_start(model, survey.validation)
        if isinstance(model.module, OnCamera):
            survey.findings.append(describe_size(self.method, model.module))
        if self.fps and self.group.leads:
            survey.findings.append(describe_rate(model, survey.validation.items[0].capture.read()))
        model.provenance |= {
            "precision": "bfloat16" if model.bfloat16 else "float32",
            "training": {"steps": history.steps, "interrupted": history.interrupted, "curve": history.curve},
        }


def _remember(model: Model, digests: set[int]) -> None:
    if model.statistics:
        model.statistics = replace(model.statistics, digests=torch.tensor(sorted(digests), dtype=torch.long))
