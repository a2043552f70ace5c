"""`benchmark`: methods trained and scored under one protocol and one budget."""

import json
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lensnet.api.calibrate import calibrate
from lensnet.api.open_model import open_model
from lensnet.api.train import choose_budget, train
from lensnet.benchmarking.figures import draw_comparison, draw_scatter
from lensnet.benchmarking.published import TABLES
from lensnet.benchmarking.row import Row
from lensnet.benchmarking.scoring import EXAMPLES, score_method
from lensnet.benchmarking.tables import write_tables
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.layouts import open_data_set
from lensnet.data.pairs import Pairs
from lensnet.devices import choose_device
from lensnet.errors import LensnetError, OutputError, PairsError, SettingsError, list_some
from lensnet.evaluation.scores import Protocol
from lensnet.io.files import PathLike, write_atomically
from lensnet.io.reading import Reader, read_image
from lensnet.metrics.lpips import Lpips
from lensnet.models.model import Model
from lensnet.models.sources import Psf, open_psf
from lensnet.optics.resampling import to_array
from lensnet.solvers.deconvolver import SOLVERS
from lensnet.training.recipes import RECIPES, find_recipe
from lensnet.training.settings import Config, read_config
from lensnet.training.team import Team

_BUILT_IN = (*SOLVERS, "calibrated", *RECIPES)


def benchmark(
    pairs: PathLike,
    output: PathLike,
    *,
    test: PathLike | None = None,
    methods: str | Sequence[str] = "table1,lensnet-lite",
    psf: Psf | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    config: Config = None,
    limit: int | None = None,
    test_limit: int | None = None,
    lpips: str | None = None,
    seed: int = 0,
    reader: Reader | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Reporter = silent,
) -> list[Row]:
    """Each network gets the whole budget. Finished methods are kept in `output`, so a second call goes on from there.

    A method that fails has its `error` in its row, and stops no other.
    """
    names, (values, source), folder = _expand(methods), read_config(config), Path(output)
    own_epochs = values.get("epochs", 0)
    for name in names:
        if name in RECIPES:
            RECIPES[name].configure(name, _for_method(values, name), source)
    budget = choose_budget(minutes, steps, epochs, own_epochs if isinstance(own_epochs, int) else 0)
    data_set = open_data_set(pairs, reader)
    if test is None and "all" in data_set.splits:
        raise PairsError(f"{pairs} has no test split. Give --test PAIRS.")
    training = data_set.pairs("train", limit)
    testing = (data_set if test is None else open_data_set(test, reader)).pairs("test", test_limit)
    _require_apart(training, testing)
    team = Team(choose_device(device))
    perceptual = Lpips(lpips).to(team.device) if lpips else None
    given = training.psf.read() if psf is None and training.psf else psf
    opened = None if given is None else open_psf(given, reader or Reader())
    point_source = opened if opened is None or isinstance(opened, Model) else to_array(opened)

    run = {
        "training pairs": training.signature,
        "test pairs": testing.signature,
        "budget": budget,
        "config": values,
        "seed": seed,
        "lpips": lpips,
        "psf": _checksum(point_source),
    }
    team.from_leader(lambda: _claim(folder, run))
    common = {"reader": reader, "device": device, "precision": precision}
    maker = _Maker(training, point_source, values, budget, seed, lpips, common, team)
    rows = []
    for name in names:

        def report(done: Progress, name: str = name) -> None:
            progress(replace(done, phase=f"{name}: {done.phase}"))

        place = folder / _folder_name(name)
        # Outside files and code may have changed since.
        if name in _BUILT_IN and team.from_leader((place / "row.json").exists):
            rows.append(team.from_leader(lambda: Row(**json.loads((place / "row.json").read_bytes()))))  # noqa: B023
            continue
        try:
            method = maker.make(name, place, report)
            rows.append(team.from_leader(lambda: _finish(name, method, testing, place, perceptual, report)))  # noqa: B023
        except Exception as error:  # an outside method may raise anything
            rows.append(Row(name, error=str(error) if isinstance(error, LensnetError) else repr(error)))
    team.from_leader(lambda: _publish(folder, rows, run, training, testing, data_set.published))
    return rows


@dataclass
class _Maker:
    """Trains or opens each method."""

    training: Pairs
    psf: Any
    config: dict[str, Any]
    budget: dict[str, Any]
    seed: int
    lpips: str | None
    common: dict[str, Any]
    team: Team

    @cached_property
    def camera(self) -> Model:
        reader = self.common["reader"]
        return (
            self.psf
            if isinstance(self.psf, Model)
            else self.team.from_leader(lambda: calibrate(self.training, reader=reader))
        )

    def make(self, name: str, place: Path, report: Reporter) -> Model | Path:
        if name == "calibrated":
            return open_model(psf=self.camera, **self.common)
        if name in SOLVERS:
            return open_model(psf=self.camera if self.psf is None else self.psf, method=name, **self.common)
        if name not in RECIPES and Path(name).exists():
            return Path(name) if Path(name).is_dir() else open_model(model=name, **self.common)
        recipe, config = find_recipe(name), _for_method(self.config, name)
        stored = name in RECIPES
        model = train(
            self.training,
            place / "model.safetensors" if stored else None,
            method=name,
            psf=self.psf if recipe.needs == "measured psf" else None,
            lpips=self.lpips if recipe.configure(name, config, "The configuration")[0].lpips != "none" else None,
            config=config,
            seed=self.seed,
            resume=stored,
            progress=report,
            **self.budget,
            **self.common,
        )
        if model.provenance.get("training", {}).get("interrupted"):
            raise KeyboardInterrupt
        return model


def _expand(methods: str | Sequence[str]) -> list[str]:
    given = [name.strip() for name in methods.split(",")] if isinstance(methods, str) else map(os.fspath, methods)
    names = list(dict.fromkeys(name for one in given if one for name in TABLES.get(one, [one])))
    unknown = [name for name in names if name not in _BUILT_IN and ":" not in name and not Path(name).exists()]
    if unknown or not names:
        raise SettingsError(
            f"There is no method, file or folder called {''.join(unknown[:1])!r}. "
            f"Choose from: {', '.join([*TABLES, *_BUILT_IN])}; or give module:function."
        )
    return names


def _for_method(config: dict[str, Any], name: str) -> dict[str, Any]:
    """A key for all methods, such as `depth`, is passed over by those that lack it."""
    foreign = {key for recipe in RECIPES.values() for key in recipe.keys} - find_recipe(name).keys
    return {key: value for key, value in config.items() if key not in foreign}


def _require_apart(training: Pairs, testing: Pairs) -> None:
    """Copies keep their names, so only pairs of one name need to be compared."""
    known = {pair.name.removeprefix("train-"): pair for pair in (*training.validation, *training.items)}
    namesakes = testing.having(pair for pair in testing.items if pair.name in known).spread(200)
    if both := [p.name for p in namesakes.items if np.array_equal(p.capture.read(), known[p.name].capture.read())]:
        raise PairsError(f"{list_some(both)} of {testing.source} are training pairs too. Test on other pairs.")


def _checksum(psf: Any) -> str | None:
    return None if psf is None else f"{zlib.crc32((psf.psf() if isinstance(psf, Model) else psf).tobytes()):08x}"


def _claim(folder: Path, run: dict[str, Any]) -> None:
    record = folder / "run.json"
    if not record.exists():
        if taken := [path for name in ("table.*", "*.png", "*/model.safetensors") for path in folder.glob(name)]:
            raise OutputError(f"{taken[0]} is not from a benchmark, and might be replaced. Choose another folder.")
        write_atomically(record, json.dumps(run, indent=1, default=str).encode())
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (ValueError, TypeError) as error:
        raise OutputError(f"{record} is not from a benchmark. Choose another folder.") from error
    for key, value in json.loads(json.dumps(run, default=str)).items():
        if earlier.get(key) != value:
            raise OutputError(f"{folder} holds a benchmark whose {key} is {earlier.get(key)}. Choose another folder.")


def _folder_name(method: str) -> str:
    plain = re.sub(r"[^\w-]+", "-", method, flags=re.ASCII)[-40:].strip("-")
    return method if method in _BUILT_IN else f"{plain}-{zlib.crc32(os.fsencode(method)):08x}"


def _finish(name: str, method: Model | Path, testing: Pairs, place: Path, lpips: Lpips | None, report: Reporter) -> Row:
    if isinstance(method, Model):
        method = replace(method, exposure=1.0)  # the protocol rescales nothing
    row = score_method(name, method, testing, place, lpips, report)
    write_atomically(place / "row.json", json.dumps(asdict(row)).encode())
    return row


def _publish(folder: Path, rows: list[Row], run: dict[str, Any], training: Pairs, testing: Pairs, name: str) -> None:
    scored = [row for row in rows if not row.error]
    ((unit, amount),) = run["budget"].items()
    protocol = Protocol(**scored[0].scores["protocol"]) if scored else ""
    caption = (
        f"{len(training)} training pairs; {amount:g} {unit} for each network; {len(testing)} test pairs. "
        f"Means with 95% intervals over the test pairs. {protocol}"
    )
    write_tables(folder, rows, run, caption, name)
    if isinstance(protocol, Protocol):
        examples = [
            {"Capture": pair.capture.read()}
            | {
                f" {row.method} ": read_image(folder / _folder_name(row.method) / f"example-{number}.png")
                for row in scored
            }
            | {"Scene": pair.read_scene()}
            for number, pair in enumerate(testing.spread(EXAMPLES).items)
        ]
        draw_comparison(folder / "comparison.png", examples, protocol.region)
        draw_scatter(folder / "psnr-ssim.png", scored)
