"""`benchmark`: methods trained and scored under one protocol and one budget."""

import json
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any, Unpack

from lensnet.api.calibrate import calibrate
from lensnet.api.evaluate import AS_SCORED
from lensnet.api.open_model import open_given, open_model
from lensnet.api.train import choose_budget, train
from lensnet.benchmarking.figures import draw_comparison, draw_scatter
from lensnet.benchmarking.published import TABLES
from lensnet.benchmarking.tables import Row, write_tables
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.layouts import PairsSource, open_data_set
from lensnet.data.pairs import Pair, Pairs, digest
from lensnet.devices import choose_device
from lensnet.errors import ImageError, LensnetError, OutputError, PairsError, SettingsError, attempt, list_some
from lensnet.evaluation.placing import placed
from lensnet.evaluation.scores import Protocol
from lensnet.evaluation.scoring import FROM_PICTURES, Comparison, Comparisons, predicted, reconstructed, score
from lensnet.io.files import PathLike, claim
from lensnet.io.pixels import Image
from lensnet.io.prefetch import prefetch
from lensnet.io.reading import read_image
from lensnet.io.results import check_replaceable, write_result
from lensnet.io.writing import write_picture
from lensnet.metrics.lpips import Lpips
from lensnet.models.model import Model
from lensnet.models.sources import published_psf
from lensnet.optics.fourier import Size
from lensnet.optics.resampling import to_array, to_tensor
from lensnet.options import BenchmarkOptions, Placing, among, takes_options
from lensnet.report import showable
from lensnet.solvers.deconvolver import SOLVERS
from lensnet.training.checkpoint import checkpoint_path
from lensnet.training.process_group import ProcessGroup
from lensnet.training.recipes import RECIPES, find_recipe
from lensnet.training.settings import read_config

_BUILT_IN = (*SOLVERS, "calibrated", *RECIPES)
_WRITTEN = ("run.json", "table.md", "table.csv", "table.tex", "table.json", "comparison.png", "psnr-ssim.png")
_MODEL, _ROW, _EXAMPLES = "model.safetensors", "row.json", ("example-0.png", "example-1.png")  # of each method


@takes_options
def benchmark(
    pairs: PairsSource, output: PathLike, *, progress: Reporter = silent, **options: Unpack[BenchmarkOptions]
) -> list[Row]:
    """Each network gets the whole budget. Finished methods are kept in `output`, so a second call goes on from there.

    A method that fails has its `error` in its row, and stops no other.
    """
    names, folder = _expand(options.get("methods", "table1,lensnet-lite")), Path(output)
    values, source = read_config(options.get("config"))
    for name in RECIPES.keys() & names:  # a mistake should not wait for that method's turn
        RECIPES[name].configure(name, _for_method(values, name), source)
    budget = choose_budget(options, epochs if isinstance(epochs := values.get("epochs"), int) else 0)
    (given, reader), placing = open_given(options), among(options, Placing)
    data_set = open_data_set(pairs, reader)
    if "test" not in options and "all" in data_set.splits:
        raise PairsError(f"{data_set.source} has no test split. Give --test PAIRS.")
    training = data_set.pairs("train", options.get("limit"))
    if options.get("test_limit", 1) < 1:
        raise SettingsError(f"--test-limit is {options['test_limit']}. Give 1 or more.")
    tested = open_data_set(options["test"], reader) if "test" in options else data_set
    testing = tested.pairs("test", options.get("test_limit"))
    group = ProcessGroup(choose_device(options.get("device", "auto")))
    lpips, seed, overwrite = options.get("lpips"), options.get("seed", 0), options.get("overwrite", False)
    perceptual = Lpips(lpips).to(group.device) if lpips else None
    given = given or published_psf(training)
    calibrated = cache(lambda: group.from_leader(lambda: calibrate(training, reader=reader)))

    def make(name: str, report: Reporter) -> Model | Path:
        if name in SOLVERS:
            return open_model(psf=given or calibrated(), method=name, **placing)
        if name == "calibrated":
            return open_model(psf=calibrated() if given is None or given.framing.follows_captures else given, **placing)
        if name not in RECIPES and Path(name).exists():
            return Path(name) if Path(name).is_dir() else open_model(model=name, **AS_SCORED | placing)
        recipe, config = find_recipe(name), _for_method(values, name)
        settings, _ = recipe.configure(name, config, source)
        path = _place(folder, name) / _MODEL if name in RECIPES else None
        own = {
            "psf": given if recipe.needs == "measured psf" else None,
            "lpips": lpips if settings.lpips != "none" else None,
            # Under `overwrite`, a finished model with no scores may be the last run's.
            "resume": path is not None and (not overwrite or checkpoint_path(path).exists()),
        }
        common = {"seed": seed, "reader": reader, "overwrite": overwrite} | budget | placing
        model = train(training, path, method=name, config=config, progress=report, **own | common)
        if model.provenance.get("training", {}).get("interrupted"):
            raise KeyboardInterrupt
        return model

    def run_method(name: str) -> Row:
        place, report = _place(folder, name), partial(_report, progress, name)
        # Outside files and code may have changed since.
        if name in _BUILT_IN and (kept := group.from_leader(lambda: _kept_row(place, testing))):
            return kept
        try:
            method = make(name, report)
            return group.from_leader(lambda: _score(name, method, testing, reader.axes, place, perceptual, report))
        except Exception as error:  # an outside method may raise anything
            return Row(name, error=str(error) if isinstance(error, LensnetError) else repr(error))

    with claim(folder / "run.json") if group.leads else nullcontext():
        run = {
            "training pairs": group.from_leader(lambda: _signature_apart(training, testing)),
            "test pairs": group.from_leader(testing.signature),
            "budget": budget,
            "config": values,
            "seed": seed,
            "lpips": lpips,
            "psf": given and given.signature(),
            "precision": options.get("precision", "auto"),
        }
        group.from_leader(lambda: _record(folder, run, names, overwrite))
        rows = [run_method(name) for name in names]
        group.from_leader(lambda: _publish(folder, rows, run, training, testing, data_set.published))
    return rows


def _report(progress: Reporter, name: str, done: Progress) -> None:
    progress(replace(done, phase=f"{name}: {done.phase}"))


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


def _signature_apart(training: Pairs, testing: Pairs) -> str:
    """Of all the training captures and of some scenes. None may be a test capture too, under any name."""

    def identify(pair: Pair) -> int:
        capture = attempt(pair.capture.read)
        return 0 if isinstance(capture, ImageError) else digest(capture)

    known = list(prefetch(identify, (*training.items, *training.validation)))
    seen, tested = set(known) - {0}, zip(testing.items, prefetch(identify, testing.items), strict=True)
    if both := [pair.name for pair, own in tested if own in seen]:
        raise PairsError(f"{list_some(both)} of {testing.source} are training pairs too. Test on other pairs.")
    return f"{training.signature(64)} {zlib.crc32(ascii(known).encode()):08x}"


def _record(folder: Path, run: dict[str, Any], names: list[str], overwrite: bool) -> None:
    """Makes the folder this run's. Scores that are not known to be of this run are dropped."""
    record, text = folder / "run.json", json.dumps(run, indent=1, default=str)
    own = [_place(folder, name) / file for name in names for file in (_ROW, *_EXAMPLES)]
    for path in (*map(folder.joinpath, _WRITTEN), *own):
        check_replaceable(path, overwrite=overwrite)
    earlier = None
    with suppress(OSError, ValueError, TypeError):
        earlier = dict(json.loads(record.read_bytes()))
    changed = [key for key, value in json.loads(text).items() if earlier is None or earlier.get(key) != value]
    if changed and earlier and not overwrite:
        raise OutputError(
            f"{folder} holds a benchmark whose {changed[0]} is {earlier.get(changed[0])}. "
            "Choose another folder, or pass --overwrite."
        )
    if changed:
        stale = [folder / name / _ROW for name in _BUILT_IN]
        if overwrite:
            stale += [checkpoint_path(_place(folder, name) / _MODEL) for name in names]
        for path in filter(Path.exists, stale):
            check_replaceable(path, overwrite=overwrite)
            path.unlink()
    write_result(record, text.encode())


def _kept_row(place: Path, testing: Pairs) -> Row | None:
    if not (place / _ROW).exists():
        return None
    row = Row(**json.loads((place / _ROW).read_bytes()))
    shown = (file for pair, file in _examples(testing).items() if pair.name not in row.scores["left_out"])
    return row if all((place / file).exists() for file in shown) else None


def _place(folder: Path, method: str) -> Path:
    plain = re.sub(r"[^\w-]+", "-", method, flags=re.ASCII)[-40:].strip("-")
    return folder / (method if method in _BUILT_IN else f"{plain}-{zlib.crc32(os.fsencode(method)):08x}")


def _examples(testing: Pairs) -> dict[Pair, str]:
    """The pairs whose pictures are kept, with the names of their files."""
    return dict(zip(testing.spread(len(_EXAMPLES)).items, _EXAMPLES, strict=False))


def _score(
    name: str, method: Model | Path, testing: Pairs, axes: str, place: Path, lpips: Lpips | None, report: Reporter
) -> Row:
    """`method` is a model, or a folder of predictions. A few of its pictures are kept."""
    seconds, examples = [], _examples(testing)

    def watched() -> Comparisons:
        comparisons = predicted(method, testing, axes) if isinstance(method, Path) else reconstructed(method, testing)
        for pair, made in comparisons:
            if isinstance(made, Comparison):
                seconds.append(made.seconds)
                if pair in examples:
                    write_picture(place / examples[pair], showable(to_array(made.picture[0])))
            yield pair, made

    row = Row(name, score(watched(), testing, name, None, lpips, report).as_dict())
    if isinstance(method, Model):
        steps = method.provenance.get("training", {}).get("steps")
        row = Row(name, row.scores, method.parameter_count, 1000 * median(seconds[1:] or seconds), steps)
    write_result(place / _ROW, json.dumps(asdict(row)).encode())
    return row


def _publish(folder: Path, rows: list[Row], run: dict[str, Any], training: Pairs, testing: Pairs, name: str) -> None:
    scored = [row for row in rows if not row.error]
    ((unit, amount),) = run["budget"].items()
    protocol = Protocol(**scored[0].scores["protocol"] | {"remarks": ()}) if scored else None
    remarks = "".join(f" {row.method}: {remark}." for row in scored for remark in row.scores["protocol"]["remarks"])
    regions = {row.method: tuple(row.scores["protocol"]["region"]) for row in scored}
    remarks += "".join(
        f" {method}: its own region is rows {top}:{top + height}, columns {left}:{left + width}."
        for method, (top, left, height, width) in regions.items()
        if regions[method] != regions[scored[0].method]
    )
    caption = (
        f"{len(training)} training pairs; {amount:g} {unit} for each network; {len(testing)} test pairs. "
        f"Means with 95% intervals over the test pairs. {protocol or ''}{remarks}"
    )
    write_tables(folder, rows, run, caption, name)
    if protocol is None:
        return
    examples = []
    for pair, file in _examples(testing).items():
        if not any(pair.name in row.scores["left_out"] for row in scored):
            # The spaces keep a method called Scene from the scene's place.
            pictures = {f" {row.method} ": read_image(_place(folder, row.method) / file) for row in scored}
            scene = _as_scored(pair.scene.read(), next(iter(pictures.values())).shape[:2], protocol)
            examples.append({"Capture": pair.capture.read(), **pictures, "Scene": scene})
    if examples:
        draw_comparison(folder / "comparison.png", examples, protocol.region)
    draw_scatter(folder / "psnr-ssim.png", scored)


def _as_scored(scene: Image, size: Size, protocol: Protocol) -> Image:
    if scene.shape[:2] == size:
        return showable(scene)
    box = protocol.region if protocol.region_source == FROM_PICTURES else (0, 0, *size)
    return showable(to_array(placed(to_tensor(scene)[None], box, size)[0]))
