"""Each command is a call of the Python function of the same name."""

import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import lensnet
from lensnet.cli import display

app = typer.Typer(
    help="Pictures from lensless cameras. Start with: lensnet demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

PairsFolder = Annotated[Path, Argument(metavar="PAIRS", help="A folder with lensless/ and lensed/, matched by name.")]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model file to write (.safetensors).")]
ModelFile = Annotated[Path | None, Option(metavar="FILE", help="A file from calibrate, train or import.")]
PsfFile = Annotated[Path | None, Option(metavar="FILE", help="A picture of a point source, or a calibrated camera.")]
Solver = Annotated[str | None, Option(metavar="NAME", help="With --psf: auto (the default) or wiener.")]
Limit = Annotated[int | None, Option(metavar="N", help="Take only the first N pairs.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing file.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1, mps, ...")]
Precision = Annotated[str, Option(metavar="auto|float32", help="auto uses bfloat16 where the hardware has it.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"lensnet {version('lensnet')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to work in.")] = Path("demo"),
    minutes: Annotated[float, Option(metavar="M", help="Time to train for.")] = 1.5,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Simulate a camera, train on it, and reconstruct photographs."""
    with display.progress_bar() as progress:
        result = lensnet.demo(output, minutes=minutes, device=device, precision=precision, progress=progress)
    display.show_demo(result)


@app.command()
def reconstruct(
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, .npy arrays, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", metavar="PATH", help="A folder, or a file for one input.")],
    model: ModelFile = None,
    psf: PsfFile = None,
    method: Solver = None,
    format: Annotated[
        str | None, Option(metavar="png|tiff|npy", help="8-bit (the default), 16-bit or float32.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Turn captures into pictures."""
    with display.progress_bar() as progress:
        written = lensnet.reconstruct(
            inputs,
            output,
            model=model,
            psf=psf,
            method=method,
            format=format,
            device=device,
            precision=precision,
            progress=progress,
        )
    typer.echo(f"Wrote {written[0]}" if len(written) == 1 else f"Wrote {len(written)} pictures to {output}")


@app.command()
def calibrate(
    pairs: PairsFolder,
    output: ModelOutput,
    limit: Limit = None,
    save_psf: Annotated[Path | None, Option(metavar="FILE", help="Also save the central PSF as an image.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a camera to pairs. It reconstructs with no network."""
    with display.progress_bar() as progress:
        model = lensnet.calibrate(pairs, output, limit=limit, save_psf=save_psf, overwrite=overwrite, progress=progress)
    display.show_outcome(model, output)


@app.command()
def train(
    pairs: PairsFolder,
    output: ModelOutput,
    method: Annotated[str, Option(metavar="NAME", help="lensnet-lite, or the paper's lensnet.")] = "lensnet-lite",
    minutes: Annotated[float | None, Option(metavar="M", help="Time for the whole command; 10 by default.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps to take, in place of --minutes.")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the pairs, in place of --minutes.")] = None,
    limit: Limit = None,
    psf: Annotated[
        Path | None, Option(metavar="FILE", help="Start from this calibrated camera or PSF picture.")
    ] = None,
    photos: Annotated[Path | None, Option(metavar="DIR", help="Photographs to simulate further pairs from.")] = None,
    lpips: Annotated[str | None, Option(metavar="alex|vgg", help="Add the paper's LPIPS term to the loss.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings of the network and training.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the weights and the order of examples.")] = 0,
    device: Device = "auto",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a network on a camera's pairs."""
    started = time.monotonic() - 1  # Python's own start and exit count too
    with display.progress_bar() as progress:
        model = lensnet.train(
            pairs,
            output,
            method=method,
            minutes=minutes,
            steps=steps,
            epochs=epochs,
            limit=limit,
            psf=psf,
            photos=photos,
            lpips=lpips,
            config=config,
            seed=seed,
            device=device,
            precision=precision,
            overwrite=overwrite,
            progress=progress,
            started=started,
        )
    display.show_outcome(model, output)


@app.command()
def evaluate(
    pairs: PairsFolder,
    model: ModelFile = None,
    psf: PsfFile = None,
    method: Solver = None,
    predictions: Annotated[Path | None, Option(metavar="DIR", help="Finished pictures, named as the pairs.")] = None,
    lpips: Annotated[str | None, Option(metavar="alex|vgg", help="Also take LPIPS, on this backbone.")] = None,
    region: Annotated[
        tuple[int, int, int, int] | None,
        Option(metavar="TOP LEFT HEIGHT WIDTH", help="Found from the scenes by default."),
    ] = None,
    limit: Limit = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Also write the scores as JSON.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score pictures against their scenes: PSNR, SSIM and LPIPS."""
    with display.progress_bar() as progress:
        scores = lensnet.evaluate(
            pairs,
            model=model,
            psf=psf,
            method=method,
            predictions=predictions,
            lpips=lpips,
            region=region,
            limit=limit,
            json=json,
            device=device,
            precision=precision,
            progress=progress,
        )
    display.show_scores(scores)


@app.command("import")
def import_checkpoint(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT.pth", help="A checkpoint of the LensNet authors' code.")],
    output: ModelOutput,
    bgr: Annotated[bool, Option("--bgr", help="It was trained on BGR data, as both of the paper's sets are.")] = False,
    upside_down: Annotated[
        bool, Option("--upside-down", help="It was trained upside down, as DiffuserCam is.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Convert a checkpoint of the authors' code to a model file."""
    lensnet.import_checkpoint(checkpoint, output, bgr=bgr, upside_down=upside_down, overwrite=overwrite)
    colours, way_up = "BGR" if bgr else "RGB", "upside down" if upside_down else "upright"
    typer.echo(f"Wrote {output}, taking its training data as {colours} and {way_up}.")
    if not bgr:
        typer.echo("If it was trained on the published MWDNs files, add --bgr; on DiffuserCam's, --bgr --upside-down.")


@app.command()
def info(path: Annotated[Path, Argument(metavar="PATH", help="A model file, an image or a folder of pairs.")]) -> None:
    """Describe a model file, an image or a folder of pairs."""
    display.show_description(lensnet.info(path))
