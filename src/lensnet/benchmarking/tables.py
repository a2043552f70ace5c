"""The table as Markdown, CSV, LaTeX and JSON. Names come from users, and stay text in each."""

import csv
import io
import json
import math
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from lensnet.benchmarking.published import CAVEAT, PUBLISHED
from lensnet.io.results import write_result

_MEASURES = {
    "PSNR": ("frame", "psnr", 2),
    "SSIM": ("frame", "ssim", 3),
    "LPIPS": ("frame", "lpips", 3),
    "Region PSNR": ("region", "psnr", 2),
    "Region SSIM": ("region", "ssim", 3),
}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{character: "{" + character + "}" for character in "[]*"},
    **{character: "\\" + character for character in "&%$#_{}"},
}


@dataclass(frozen=True)
class Row:
    """What a benchmark found of one method."""

    method: str
    scores: dict[str, Any] = field(default_factory=dict, repr=False)  # as `evaluate` writes them
    parameters: int | None = None
    milliseconds: float | None = None  # the median for a frame
    steps: int | None = None
    error: str = ""

    def interval(self, part: str, measure: str) -> tuple[float, float] | None:
        """The mean over test images, and half the width of its 95% confidence interval."""
        from scipy.special import stdtrit

        values = [image[part][measure] for image in self.scores.get("images", [])]
        if not values or values[0] is None:
            return None
        count = len(values)
        return fmean(values), float(stdtrit(count - 1, 0.975)) * stdev(values) / math.sqrt(count) if count > 1 else 0.0


def write_tables(folder: Path, rows: list[Row], run: dict[str, Any], caption: str, data_set: str) -> None:
    """Beside the rows stand the published figures of `data_set`, or of both of the paper's if it is neither."""
    published = {name: table for name, table in PUBLISHED.items() if name == data_set or not data_set}
    published = {name: table for name, table in published.items() if any(row.method in table for row in rows)}
    measures = {name: way for name, way in _MEASURES.items() if any(row.interval(*way[:2]) for row in rows)}
    header = ["Method", *measures, "Parameters", "ms a frame", "Steps", *(f"Published, {name}" for name in published)]
    lines = [header, *(_cells(row, measures, published) for row in rows)]
    notes = [caption, *[CAVEAT] * bool(published), *(f"{row.method} failed: {row.error}" for row in rows if row.error)]
    everything = [
        asdict(row)
        | {"intervals": {name: row.interval(*way[:2]) for name, way in measures.items()}}
        | {"published": {name: table.get(row.method) for name, table in published.items()}}
        for row in rows
    ]
    files = {
        "table.md": _markdown(lines, notes),
        "table.tex": _latex(lines, notes),
        "table.csv": _csv(rows, measures, published),
        "table.json": json.dumps({"run": run, "notes": notes, "rows": everything}, indent=1),
    }
    for name, text in files.items():
        write_result(folder / name, text.encode("utf-8-sig" if name.endswith("csv") else "utf-8", "replace"))


def _cells(row: Row, measures: dict[str, Any], published: dict[str, Any]) -> list[str]:
    scores = [
        f"{found[0]:.{digits}f} ± {found[1]:.{digits}f}" if (found := row.interval(part, measure)) else "failed"
        for part, measure, digits in measures.values()
    ]
    costs = [f"{value:,.0f}" if value else "" for value in (row.parameters, row.milliseconds, row.steps)]
    theirs = [
        "{:.2f} / {:.3f} / {:.3f}".format(*table[row.method]) if row.method in table else ""
        for table in published.values()
    ]
    return [row.method, *scores, *costs, *theirs]


def _markdown(lines: list[list[str]], notes: list[str]) -> str:
    def text(value: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(value.split()))

    table = ["| " + " | ".join(map(text, cells)) + " |" for cells in lines]
    table.insert(1, "|---|" + "--:|" * (len(lines[0]) - 1))
    return "\n\n".join(["\n".join(table), *map(text, notes)]) + "\n"


def _latex(lines: list[list[str]], notes: list[str]) -> str:
    def text(value: str) -> str:
        return " ".join(value.split()).translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(map(text, cells)) + r" \\" for cells in lines)
    columns = "l" + "r" * (len(lines[0]) - 1)
    table = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join([*table, *(rf"\par {text(note)}" for note in notes)]) + "\n"


def _csv(rows: list[Row], measures: dict[str, Any], published: dict[str, Any]) -> str:
    def text(value: str) -> str:
        return f"'{value}" if value.lstrip()[:1] in ("=", "+", "-", "@") else value  # else a formula

    writer = csv.writer(buffer := io.StringIO())
    header = [column for name in measures for column in (name, f"{name} 95% half-width")]
    theirs = [f"Published {name} {measure}" for name in published for measure in ("PSNR", "SSIM", "LPIPS")]
    writer.writerow(["Method", *header, "Parameters", "ms a frame", "Steps", *theirs, "Error"])
    for row in rows:
        scores = [value for way in measures.values() for value in row.interval(*way[:2]) or ("", "")]
        figures = [value for table in published.values() for value in table.get(row.method, ("", "", ""))]
        costs = row.parameters, row.milliseconds, row.steps
        writer.writerow([text(row.method), *scores, *costs, *figures, text(row.error)])
    return buffer.getvalue()
