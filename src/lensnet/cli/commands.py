"""Each command is a call of the Python function of the same name, with its options as keywords."""

import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer
from typer import Argument, Option

import lensnet
from lensnet import options as declared
from lensnet.cli import display

app = typer.Typer(
    help="Pictures from lensless cameras. Start with: lensnet demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_PAIRS = "A folder with lensless/ and lensed/, or a published data set."
Pairs = Annotated[Path, Argument(metavar="PAIRS", help=_PAIRS)]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model file to write (.safetensors).")]
FolderOutput = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write into.")]


def command(function: Callable[..., None]) -> None:
    """Registers a function, with a flag for each of its declared options."""
    keywords = {}
    for name, kind, metavar, text in declared.flags(declared.declared_by(function)):
        flag = f"--{name.replace('_', '-')}"
        names = f"{flag}/--no-{flag[2:]}" if metavar == "no-" else flag
        option = Option(names, metavar=None if kind is bool else metavar, help=text, show_default=False)
        keywords[name] = Annotated[kind | None, option]
    function.__signature__ = declared.spelt_out(function, keywords)  # type: ignore[attr-defined]
    function.__annotations__ |= keywords
    app.command(function.__name__.removesuffix("_checkpoint"))(function)


def _imported(name: str) -> Any:
    """`main` holds the garbage collector until now: searching PyTorch's objects is a third of the start."""
    function = getattr(lensnet, name)
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    return function


def _call(name: str, *arguments: object, **options: Any) -> Any:
    from lensnet.devices import enough_memory

    with display.progress_bar() as progress, enough_memory():
        return _imported(name)(*arguments, **options, progress=progress)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"lensnet {version('lensnet')}")
        raise typer.Exit


@app.callback()
def before_any_command(
    context: typer.Context,
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    context.with_resource(display.printed_notes())


@command
def demo(output: FolderOutput = Path("demo"), **options: Unpack[declared.Timed]) -> None:
    """Simulate a camera, train on it, and reconstruct other scenes."""
    display.show_demo(_call("demo", output, **options))


@command
def collect(
    camera: Annotated[str, Option("--camera", metavar="SOURCE", help=declared.SOURCES)],
    output: FolderOutput,
    **options: Unpack[declared.CollectOptions],
) -> None:
    """Show scenes on this screen, and store each with the camera's capture of it."""
    collection = _call("collect", camera, output, ready=display.show_address, **options)
    display.show_collection(collection)
    if not collection.finished:
        raise typer.Exit(130)  # as a shell reports Ctrl-C


@command
def reconstruct(
    captures: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, array files, folders or videos.")],
    output: Annotated[Path, Option("--output", "-o", metavar="PATH", help="A folder, a picture or a video.")],
    **options: Unpack[declared.ReconstructOptions],
) -> None:
    """Turn captures into pictures."""
    written = _call("reconstruct", captures, output, **options)
    display.say(f"Wrote {written[0]}" if len(written) == 1 else f"Wrote {len(written)} pictures to {output}")


@command
def calibrate(
    pairs: Annotated[Path, Argument(metavar="PAIRS|CAPTURES", help=f"{_PAIRS} With --psf, a folder of captures.")],
    output: ModelOutput,
    **options: Unpack[declared.CalibrateOptions],
) -> None:
    """Fit a camera to pairs, or to its PSF and captures alone. It reconstructs with no network."""
    display.show_outcome(_call("calibrate", pairs, output, **options), output)


@command
def train(
    output: ModelOutput,
    pairs: Annotated[Path | None, Argument(metavar="[PAIRS]", help=f"{_PAIRS} Else simulated from --psf.")] = None,
    **options: Unpack[declared.TrainOptions],
) -> None:
    """Train a network on a camera's pairs, or on its PSF alone."""
    started = time.monotonic() - 1.5  # Python's own start and exit count too
    display.show_outcome(_call("train", pairs, output, started=started, **options), output)


@command
def evaluate(pairs: Pairs, **options: Unpack[declared.EvaluateOptions]) -> None:
    """Score pictures against their scenes: PSNR, SSIM and LPIPS."""
    display.show_scores(_call("evaluate", pairs, **options))


@command
def simulate(
    output: FolderOutput,
    photos: Annotated[Path | None, Argument(metavar="[PHOTOS]", help="A folder; else scenes are drawn.")] = None,
    **options: Unpack[declared.SimulateOptions],
) -> None:
    """Make pairs through a PSF, a calibrated camera or a generated mask."""
    display.say(f"Wrote pairs and their PSF to {_call('simulate', photos, output, **options)}")


@command
def psf(
    mask: Annotated[Path, Argument(metavar="MASK", help="A map of the amplitude that it passes, or of its heights.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The PSF to write (.tiff, .png or .npy).")],
    pitch: Annotated[float, Option("--pitch", metavar="M", help="Of the map's cells, or of an LCD's whole pixels.")],
    distance: Annotated[float, Option("--distance", metavar="M", help="From the mask to the sensor.")],
    pixel: Annotated[float, Option("--pixel", metavar="M", help="The pitch of the captures' pixels, after binning.")],
    size: Annotated[tuple[int, int], Option("--size", metavar="HEIGHT WIDTH", help="Of the captures.")],
    **options: Unpack[declared.PsfOptions],
) -> None:
    """Compute a PSF from the drawing of a mask. All lengths are in metres."""
    _call("psf", mask, output, pitch=pitch, distance=distance, pixel=pixel, size=size, **options)
    display.say(f"Wrote {output}")


@command
def benchmark(pairs: Pairs, output: FolderOutput, **options: Unpack[declared.BenchmarkOptions]) -> None:
    """Train and score methods under one protocol and one budget."""
    rows = _call("benchmark", pairs, output, **options)
    display.say(
        (output / "table.md").read_text(encoding="utf-8").rstrip() + f"\n\nWrote tables and figures to {output}"
    )
    if failed := [row.method for row in rows if row.error]:
        raise lensnet.LensnetError(f"{', '.join(failed)} failed. The same command tries again, and keeps the rest.")


@command
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT.pth", help="A checkpoint of the LensNet authors' code.")],
    output: ModelOutput,
    **options: Unpack[declared.ImportOptions],
) -> None:
    """Convert a checkpoint of the authors' code to a model file."""
    _imported("import_checkpoint")(checkpoint, output, **options)
    colours, way_up = "BGR" if options["bgr"] else "RGB", "upside down" if options["upside_down"] else "upright"
    display.say(f"Wrote {output}, taking its training data as {colours} and {way_up}.")
    if not options["bgr"]:
        display.say("If it was trained on the published MWDNs files, add --bgr; on DiffuserCam's, --bgr --upside-down.")


@command
def export(
    model: Annotated[Path, Argument(metavar="FILE", help="A model file, or a PSF.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    **options: Unpack[declared.ExportOptions],
) -> None:
    """Write a model as one ONNX file, which runs without PyTorch."""
    result = _call("export", model, output, **options)
    shape = " x ".join(map(str, result.shape))
    display.say(f"Wrote {output}. It takes N x {shape}, and agrees with PyTorch to {result.agreement:.0f} dB.")


@command
def info(
    path: Annotated[Path, Argument(metavar="PATH", help="A file or a folder.")],
    **options: Unpack[declared.Reading],
) -> None:
    """Describe a model, an image, a video, pairs, a set of PSFs or a FlatCam's calibration."""
    display.show_description(_imported("info")(path, **options))


@command
def view(
    inputs: Annotated[list[Path] | None, Argument(metavar="[INPUT...]", help="Captures, folders or pairs.")] = None,
    **options: Unpack[declared.ViewOptions],
) -> None:
    """Try methods and settings on a page in the browser."""
    _imported("view")(inputs, ready=display.show_address, **options)
