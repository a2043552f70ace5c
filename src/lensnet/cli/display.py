"""What the commands print. Users' file names are never read as markup."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from lensnet.budget import Progress, Reporter
from lensnet.errors import LensnetWarning

if TYPE_CHECKING:
    from lensnet.api.demo import Demo
    from lensnet.evaluation.scores import Score, Scores
    from lensnet.models.model import Model
    from lensnet.viewer.collect import Collection


_MOST_NOTES = 12


def say(text: object, err: bool = False) -> None:
    """Only the first of several processes speaks."""
    if os.environ.get("RANK", "0") == "0":
        typer.echo(printable(text), err=err)


def printable(text: object) -> str:
    """File names may hold a terminal's control codes, and bytes that are no text."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


@contextmanager
def printed_notes() -> Iterator[None]:
    """Each of the library's warnings once, and no more than a screenful."""
    seen: set[str] = set()
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is not LensnetWarning:
            usual(message, category, *place)
        elif str(message) not in seen:
            seen.add(str(message))
            if len(seen) <= _MOST_NOTES:
                say(f"Note: {message}", err=True)

    with warnings.catch_warnings(action="always", category=LensnetWarning):
        warnings.filterwarnings("ignore", module="PIL")  # a file that is too large gets our message
        warnings.showwarning = show  # type: ignore[assignment]
        yield
    if len(seen) > _MOST_NOTES:
        say(f"Note: there were {len(seen) - _MOST_NOTES} more such notes.", err=True)


@contextmanager
def progress_bar() -> Iterator[Reporter]:
    """A bar on a terminal. In a log, a line for each tenth of training."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        "{task.fields[status]}",
    )
    last_logged = "", 0
    with bars.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=1, status="")

        def report(progress: Progress) -> None:
            nonlocal last_logged
            left = progress.seconds_left
            status = progress.status + ("" if left is None else ", {}:{:02} left".format(*divmod(round(left), 60)))
            bar.update(task, description=progress.phase, completed=progress.done, status=status)
            tenth = progress.phase, int(10 * progress.done)
            if not console.is_terminal and left is not None and tenth != last_logged:
                last_logged = tenth
                say(f"{progress.phase} {progress.done:.0%}: {status}", err=True)

        yield report


def show_scores(scores: "Scores") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cells(score: "Score") -> list[str]:
        return [f"{score.psnr:.2f}", f"{score.ssim:.3f}"] + ([] if score.lpips is None else [f"{score.lpips:.3f}"])

    table = Table(box=box.SIMPLE)
    table.add_column(scores.method, overflow="fold")
    for part in ("Frame", "Region"):
        for measure in ("PSNR", "SSIM", "LPIPS")[: len(cells(scores.frame))]:
            table.add_column(f"{part}\n{measure}", justify="right")
    for image in scores.images:
        table.add_row(Text(printable(image.name)), *cells(image.frame), *cells(image.region))
    table.add_section()
    table.add_row(f"Mean of {len(scores.images)}", *cells(scores.frame), *cells(scores.region), style="bold")
    Console().print(table)
    say(scores.protocol)


def show_outcome(model: "Model", output: Path) -> None:
    from lensnet.api.outcome import report_path

    provenance = model.provenance
    for note in provenance["notes"]:
        say(f"Note: {note}")
    if "captures" in provenance:
        return say(f"Wrote {output}, from the PSF and {provenance['captures']} captures.")
    kind = "simulated pairs" if provenance["simulated"] else "pairs"
    work = f"{provenance['training_pairs']} {kind}"
    if training := provenance.get("training"):
        work += f", {training['steps']} steps" + (" (interrupted; --resume goes on)" if training["interrupted"] else "")
    say(f"{model.method}: {work}, {provenance['seconds']:.0f} s.")
    for part, name in (("frame", "whole frame"), ("region", "picture region")):
        score = provenance["validation"][part]
        held_out, role = (
            len(provenance["validation_pairs"]),
            "held-out" if provenance.get("held_out", True) else "fitted",
        )
        say(f"{held_out} {role} {kind}, {name}: {score['psnr']:.2f} dB, SSIM {score['ssim']:.3f}")
    say(f"Wrote {output} and {report_path(output)}")


def show_address(url: str) -> None:
    say(f"Open {url} (Ctrl-C stops)")


def show_collection(collection: "Collection") -> None:
    say(f"{collection.folder} holds {collection.pairs} pairs.")
    if not collection.finished:
        return say("Collecting was stopped. The same command goes on.")
    say(f"Frames came {collection.latency:.2f} s late, with the signal {collection.signal_to_noise:.0f} dB over noise.")
    if collection.model is not None:
        for note in collection.model.provenance["notes"]:
            say(f"Note: {note}")
        look = f"Look at {collection.first_look}. " if collection.first_look else ""
        say(f"{look}Next, run: {collection.next_command}")


def show_demo(demo: "Demo") -> None:
    for name, scores in (
        ("Wiener filter, given the true PSF", demo.wiener_scores),
        ("lensnet-lite, given only pairs", demo.scores),
    ):
        say(f"{name}: {scores.frame.psnr:.1f} dB, SSIM {scores.frame.ssim:.2f}")
    say(f"Wrote {demo.model}. Look at {demo.picture}")


def show_description(description: dict[str, Any], indent: str = "") -> None:
    for key, value in description.items():
        label = f"{indent}{key.replace('_', ' ')}:"
        if isinstance(value, dict):
            say(label)
            show_description(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            say(label)
            for row in value:
                say(f"{indent}  " + ", ".join(f"{name.replace('_', ' ')} {_plain(cell)}" for name, cell in row.items()))
        elif value is not None and value != []:
            say(f"{label} {_plain(value)}")


def _plain(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_plain, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
