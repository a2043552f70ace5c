"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import lensnet


def _option(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False)


PairsPath = Annotated[
    Path, Argument(metavar="PAIRS", help="A folder with lensless/ and lensed/, or a published data set.")
]
ModelOutput = Annotated[Path, _option("FILE", "The model file to write (.safetensors).", "--output", "-o")]
FolderOutput = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write into.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing file.")]
ModelFile = Annotated[Path | None, _option("FILE", "A file from calibrate, train or import.")]
PsfFile = Annotated[Path | None, _option("FILE", "A picture of a point source, or a calibrated camera.")]
Limit = Annotated[int | None, _option("N", "Take only the first N pairs.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds all that is random.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1, mps, ...")]
Precision = Annotated[str, Option(metavar="auto|float32", help="auto uses bfloat16 where the hardware has it.")]

Minutes = Annotated[float | None, _option("M", "Time for one training, all included; 10 by default.")]
Steps = Annotated[int | None, _option("N", "Updates to make, in place of --minutes.")]
Epochs = Annotated[int | None, _option("N", "Passes over the pairs, in place of --minutes.")]
Config = Annotated[Path | None, _option("FILE.toml|paper", "Settings of the network and of training.")]

Solver = Annotated[str | None, _option("NAME", "With --psf: auto (default), wiener, gd, nesterov, fista, admm, apgd.")]
Strength = Annotated[float | None, _option("X", "With --psf: above 1 is smoother, below 1 sharper and noisier.")]
Iterations = Annotated[int | None, _option("N", "With --psf: the most that the solver may take.")]
Binning = Annotated[int | None, _option("N", "With --psf: solve on N x N pixels as one; 1 for full resolution.")]
Dark = Annotated[Path | None, _option("FILE", "With --psf: a frame taken in the dark.")]
Background = Annotated[Path | None, _option("FILE", "With --psf: a capture of the scene without its subject.")]
Exposure = Annotated[float | None, _option("X", "With --model: of these captures against its own; found by default.")]
Flip = Annotated[str | None, _option("horizontal|vertical", "Flip the picture.")]
Turn = Annotated[int | None, _option("90|180|270", "Turn the picture anticlockwise.")]

Bayer = Annotated[str, _option("RGGB|BGGR|GRBG|GBRG|none", "The captures are raw mosaics of this pattern.")]
BlackLevel = Annotated[float, _option("COUNTS", "With --bayer: the value of black.")]
WhiteLevel = Annotated[float, _option("COUNTS", "With --bayer: the value of white.")]
Key = Annotated[str, _option("NAME", "The array or page to read, in files that hold several.")]


def keywords(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options as its Python function takes them: those on reading files become one `Reader`."""
    options = dict(options)
    reading = {name: options.pop(name) for name in ("bayer", "black_level", "white_level", "key") if name in options}
    return options | ({"reader": lensnet.Reader(**reading)} if any(reading.values()) else {})
