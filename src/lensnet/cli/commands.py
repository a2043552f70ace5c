"""Each command is a call of the Python function of the same name, with its options as keywords."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import lensnet
from lensnet.cli import display
from lensnet.cli import options as shared

app = typer.Typer(
    help="Pictures from lensless cameras. Start with: lensnet demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _call(function: str, options: dict[str, Any], **more: Any) -> Any:
    with display.progress_bar() as progress:
        return getattr(lensnet, function)(**shared.keywords(options), **more, progress=progress)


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


@app.command()
def demo(
    output: shared.FolderOutput = Path("demo"),
    minutes: Annotated[float, Option(metavar="M", help="Time to train for.")] = 1.5,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Simulate a camera, train on it, and reconstruct photographs."""
    display.show_demo(_call("demo", locals()))


@app.command()
def reconstruct(
    captures: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, array files, folders or videos.")],
    output: Annotated[Path, Option("--output", "-o", metavar="PATH", help="A folder, a picture or a video.")],
    model: shared.ModelFile = None,
    psf: shared.PsfFile = None,
    method: shared.Solver = None,
    format: Annotated[str | None, Option(metavar="png|tiff|npy", help="8-bit (default), 16-bit or float32.")] = None,
    strength: shared.Strength = None,
    iterations: shared.Iterations = None,
    binning: shared.Binning = None,
    dark: shared.Dark = None,
    background: shared.Background = None,
    exposure: shared.Exposure = None,
    crop: Annotated[bool | None, Option("--crop/--no-crop", help="Keep only the field of view.")] = None,
    flip: shared.Flip = None,
    turn: shared.Turn = None,
    gamma: Annotated[float | None, Option(metavar="X", help="Above 1 lightens the shadows.")] = None,
    rate: Annotated[float | None, Option(metavar="FPS", help="Of a video; the input's, or 25.")] = None,
    bayer: shared.Bayer = "",
    black_level: shared.BlackLevel = 0,
    white_level: shared.WhiteLevel = 0,
    key: shared.Key = "",
    save_model: Annotated[Path | None, Option(metavar="FILE", help="Keep these settings as a model file.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let --save-model replace a file.")] = False,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Turn captures into pictures."""
    written = _call("reconstruct", locals())
    display.say(f"Wrote {written[0]}" if len(written) == 1 else f"Wrote {len(written)} pictures to {output}")


@app.command()
def calibrate(
    pairs: shared.PairsPath,
    output: shared.ModelOutput,
    limit: shared.Limit = None,
    save_psf: Annotated[Path | None, Option(metavar="FILE", help="Also save the central PSF as an image.")] = None,
    bayer: shared.Bayer = "",
    black_level: shared.BlackLevel = 0,
    white_level: shared.WhiteLevel = 0,
    key: shared.Key = "",
    overwrite: shared.Overwrite = False,
) -> None:
    """Fit a camera to pairs. It reconstructs with no network."""
    display.show_outcome(_call("calibrate", locals()), output)


@app.command()
def train(
    output: shared.ModelOutput,
    pairs: Annotated[
        Path | None, Argument(metavar="[PAIRS]", help="A folder with lensless/ and lensed/, or a published data set.")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="lensnet-lite (default), lensnet, lensnet-three-down, lensnet-no-recb, lensnet-fixed-psf, tiknet, "
            "flatnet, lenslessgan, udn or mwdn.",
        ),
    ] = None,
    minutes: shared.Minutes = None,
    steps: shared.Steps = None,
    epochs: shared.Epochs = None,
    limit: shared.Limit = None,
    psf: Annotated[
        Path | None, Option(metavar="FILE", help="A PSF or calibrated camera. With no PAIRS, they are simulated.")
    ] = None,
    photos: Annotated[Path | None, Option(metavar="DIR", help="Photographs to simulate pairs from.")] = None,
    lpips: Annotated[str | None, Option(metavar="alex|vgg", help="Add the paper's LPIPS term to the loss.")] = None,
    config: shared.Config = None,
    seed: shared.Seed = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint beside the output.")] = False,
    tensorboard: Annotated[Path | None, Option(metavar="DIR", help="Write TensorBoard logs here.")] = None,
    bayer: shared.Bayer = "",
    black_level: shared.BlackLevel = 0,
    white_level: shared.WhiteLevel = 0,
    key: shared.Key = "",
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a network on a camera's pairs, or on its PSF alone."""
    model = _call("train", locals(), started=time.monotonic() - 1.5)  # Python's own start and exit count too
    display.show_outcome(model, output)


@app.command()
def evaluate(
    pairs: shared.PairsPath,
    model: shared.ModelFile = None,
    psf: shared.PsfFile = None,
    method: shared.Solver = None,
    predictions: Annotated[Path | None, Option(metavar="DIR", help="Finished pictures, named as the pairs.")] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="test (default), validation, train or all.")] = None,
    lpips: Annotated[str | None, Option(metavar="alex|vgg", help="Also take LPIPS, on this backbone.")] = None,
    region: Annotated[
        tuple[int, int, int, int] | None,
        Option(metavar="TOP LEFT HEIGHT WIDTH", help="The published one, or found from the scenes, by default."),
    ] = None,
    fit_gain: Annotated[bool, Option("--fit-gain", help="Scale each picture to fit its scene first.")] = False,
    limit: shared.Limit = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Also write the scores as JSON.")] = None,
    strength: shared.Strength = None,
    iterations: shared.Iterations = None,
    binning: shared.Binning = None,
    exposure: shared.Exposure = None,
    flip: shared.Flip = None,
    turn: shared.Turn = None,
    bayer: shared.Bayer = "",
    black_level: shared.BlackLevel = 0,
    white_level: shared.WhiteLevel = 0,
    key: shared.Key = "",
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Score pictures against their scenes: PSNR, SSIM and LPIPS."""
    display.show_scores(_call("evaluate", locals()))


@app.command()
def simulate(
    output: shared.FolderOutput,
    photos: Annotated[Path | None, Argument(metavar="[PHOTOS]", help="A folder; else scenes are drawn.")] = None,
    psf: shared.PsfFile = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="A calibrated camera.")] = None,
    mask: Annotated[str | None, Option(metavar="KIND", help="diffuser, phlatcam, random or fresnel.")] = None,
    count: Annotated[int | None, Option(metavar="N", help="All the photographs, or 100, by default.")] = None,
    size: Annotated[tuple[int, int] | None, Option(metavar="HEIGHT WIDTH", help="The PSF's, or 192 256.")] = None,
    noise: Annotated[float | None, Option(metavar="X", help="Shot noise at full scale; 0.002 by default.")] = None,
    read_noise: Annotated[float | None, Option(metavar="X", help="Of full scale; 0.0002 by default.")] = None,
    bits: Annotated[int | None, Option(metavar="N", help="Of the sensor; 12 by default.")] = None,
    grey: Annotated[bool, Option("--grey", help="A camera with no colour.")] = False,
    seed: shared.Seed = 0,
    bayer: shared.Bayer = "",
    key: shared.Key = "",
) -> None:
    """Make pairs through a PSF, a calibrated camera or a generated mask."""
    display.say(f"Wrote pairs and psf.png to {_call('simulate', locals())}")


@app.command()
def benchmark(
    pairs: shared.PairsPath,
    output: shared.FolderOutput,
    test: Annotated[Path | None, Option(metavar="PAIRS", help="The data set's test split by default.")] = None,
    methods: Annotated[
        str,
        Option(metavar="A,B", help="Names, table1, table2, module:function, model files, or folders of predictions."),
    ] = "table1,lensnet-lite",
    psf: shared.PsfFile = None,
    minutes: shared.Minutes = None,
    steps: shared.Steps = None,
    epochs: shared.Epochs = None,
    config: shared.Config = None,
    limit: shared.Limit = None,
    test_limit: Annotated[int | None, Option(metavar="N", help="Score only the first N test pairs.")] = None,
    lpips: Annotated[str | None, Option(metavar="alex|vgg", help="Also take LPIPS, on this backbone.")] = None,
    seed: shared.Seed = 0,
    bayer: shared.Bayer = "",
    key: shared.Key = "",
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Train and score methods under one protocol and one budget."""
    rows = _call("benchmark", locals())
    display.say((output / "table.md").read_text(encoding="utf-8") + f"\nWrote tables and figures to {output}")
    if failed := [row.method for row in rows if row.error]:
        raise lensnet.LensnetError(f"{', '.join(failed)} failed. The same command tries again, and keeps the rest.")


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT.pth", help="A checkpoint of the LensNet authors' code.")],
    output: shared.ModelOutput,
    bgr: Annotated[bool, Option("--bgr", help="It was trained on BGR data, as both of the paper's sets are.")] = False,
    upside_down: Annotated[
        bool, Option("--upside-down", help="It was trained upside down, as DiffuserCam is.")
    ] = False,
    overwrite: shared.Overwrite = False,
) -> None:
    """Convert a checkpoint of the authors' code to a model file."""
    lensnet.import_checkpoint(**locals())
    colours, way_up = "BGR" if bgr else "RGB", "upside down" if upside_down else "upright"
    display.say(f"Wrote {output}, taking its training data as {colours} and {way_up}.")
    if not bgr:
        display.say("If it was trained on the published MWDNs files, add --bgr; on DiffuserCam's, --bgr --upside-down.")


@app.command()
def export(
    model: Annotated[Path, Argument(metavar="FILE", help="A model file, or a PSF for its Wiener filter.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    channels: Annotated[int | None, Option(metavar="1|3", help="Of the captures; the PSF's by default.")] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Write a model as one ONNX file, which runs without PyTorch."""
    result = _call("export", locals())
    shape = " x ".join(map(str, result.shape))
    display.say(f"Wrote {output}. It takes N x {shape}, and agrees with PyTorch to {result.agreement:.0f} dB.")


@app.command()
def info(path: Annotated[Path, Argument(metavar="PATH", help="A model file, an image, a video or pairs.")]) -> None:
    """Describe a model file, an image, a video or a set of pairs."""
    display.show_description(lensnet.info(path))


@app.command()
def view(
    inputs: Annotated[
        list[Path] | None, Argument(metavar="[INPUT...]", help="Captures, folders to follow, or pairs.")
    ] = None,
    model: shared.ModelFile = None,
    psf: shared.PsfFile = None,
    port: Annotated[int | None, Option(metavar="N", help="8730, or any free one, by default.")] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    bayer: shared.Bayer = "",
    black_level: shared.BlackLevel = 0,
    white_level: shared.WhiteLevel = 0,
    key: shared.Key = "",
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Try methods and settings on a page in the browser."""
    lensnet.view(**shared.keywords(locals()), ready=lambda url: display.say(f"Open {url} (Ctrl-C stops)"))
