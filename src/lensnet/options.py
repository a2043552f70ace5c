"""Every option, declared once for the command line, the Python functions and the viewer. Nothing here imports PyTorch.

An option that is left out, or is None, takes its default. A type that a command line cannot give is a path there.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypedDict, Union, get_args, get_origin

if TYPE_CHECKING:
    from lensnet.data.layouts import PairsSource
    from lensnet.io.files import PathLike
    from lensnet.io.reading import Reader, Source
    from lensnet.io.stacks import Stack
    from lensnet.live.opening import LiveCamera
    from lensnet.models.model import Model
    from lensnet.training.settings import Config


SOURCES = "A webcam's number, a stream's address, a command in quotes, a folder being written into, or simulated."


class Reading(TypedDict, total=False):
    reader: "Reader"  # in Python, the next five as one
    bayer: Annotated[str, "RGGB|BGGR|GRBG|GBRG|none", "The captures are raw mosaics of this pattern."]
    black_level: Annotated[float, "COUNTS", "With --bayer: the value of black."]
    white_level: Annotated[float, "COUNTS", "With --bayer: the value of white."]
    key: Annotated[str, "NAME", "The array or frame to read, in files that hold several."]
    axes: Annotated[str, "YXC|CYX|ZYX|...", "The axes of arrays whose shape leaves them open."]


class Placing(TypedDict, total=False):
    device: Annotated[str, "NAME", "auto (default), cpu, cuda, cuda:1, mps, ..."]
    precision: Annotated[str, "auto|float32|bfloat16", "auto uses bfloat16 where it is faster and does no harm."]


class Replacing(TypedDict, total=False):
    overwrite: Annotated[bool, "", "Replace files that are in the way."]


class WithPsf(Reading, total=False):
    psf: Annotated["Stack | Model", "FILE", "A picture of a point source, a folder or stack by depth, or a camera."]


class WithCamera(WithPsf, total=False):
    model: Annotated["PathLike | Model", "FILE", "A file from calibrate, train, import or --save-model."]


class Rescaling(TypedDict, total=False):
    mask_distance: Annotated[float, "D", "With --psf: from the mask to the sensor, in any unit, to rescale the PSF."]
    psf_distance: Annotated[float, "D", "With --psf: from its point source to the mask, in the same unit."]
    focus: Annotated[float, "D", "With --psf: rescale it to this distance."]
    near: Annotated[float, "D", "With --psf: rescale it to a stack that begins at this distance."]
    far: Annotated[float, "D", "With --psf: where that stack ends."]
    planes: Annotated[int, "N", "With --psf: of that stack; by default as many as differ by a pixel."]


class WithPairs(TypedDict, total=False):
    limit: Annotated[int, "N", "Take only the first N pairs."]


class WithLpips(WithPairs, total=False):
    lpips: Annotated[str, "alex|vgg", "LPIPS on this backbone: a further score, and a term of the training loss."]


class Seeded(TypedDict, total=False):
    seed: Annotated[int, "N", "Seeds all that is random; 0 by default."]


class Timed(Placing, total=False):
    minutes: Annotated[float, "M", "Time for one training, all included; 10 by default, and 1.5 in the demo."]


class Budgeted(Timed, Seeded, WithLpips, WithPsf, Replacing, total=False):
    steps: Annotated[int, "N", "Updates to make, in place of --minutes."]
    epochs: Annotated[int, "N", "Passes over the pairs, in place of --minutes."]
    config: Annotated["Config", "FILE.toml|paper", "Settings of the network and of training."]


class Solving(WithCamera, Placing, Rescaling, total=False):
    method: Annotated[str, "NAME", "With --psf: auto (default), wiener, gd, nesterov, fista, admm or apgd."]
    prior: Annotated[str, "NAME", "With --psf: natural, tv, sparse or non-negative; the method's own by default."]
    strength: Annotated[float, "X", "With --psf: above 1 is smoother, below 1 sharper and noisier."]
    iterations: Annotated[int, "N", "With --psf: the most that the solver may take, at a strength of 1."]
    binning: Annotated[int, "N", "With --psf: solve on N x N pixels as one; 1 for full resolution."]
    psf_frame: Annotated[str, "whole|cropped", "Of a PSF that is smaller than the captures; found by default."]
    dark: Annotated["Source", "FILE", "With --psf: a frame taken in the dark."]
    background: Annotated["Source", "FILE", "With --psf: a capture of the scene without its subject."]
    exposure: Annotated[float, "X", "Divide captures by this, and change their level in no other way."]
    linear: Annotated[bool, "no-", "Give light in proportion to the capture: no exposure, tone curve or upper clip."]
    flip: Annotated[str, "horizontal|vertical", "Flip the picture."]
    turn: Annotated[int, "90|180|270", "Turn the picture anticlockwise."]
    gamma: Annotated[float, "X", "Above 1 lightens the shadows."]
    white_balance: Annotated[bool, "no-", "Remove a colour cast, so that the bright parts are grey on the whole."]


class ModelOptions(Solving, total=False):
    crop: Annotated[bool, "no-", "Keep only a small subject, or else the field of view."]
    crop_box: Annotated[tuple[int, int, int, int], "TOP LEFT HEIGHT WIDTH", "Keep this box, before any flip or turn."]
    projection: Annotated[str, "sum|max|top|side", "Of a volume: its sum along depth (default), or a maximum."]
    plane: Annotated[int, "N", "Of a volume: show only this plane, counted from 0."]


class ReconstructOptions(ModelOptions, Replacing, total=False):
    format: Annotated[str, "png|tiff|npy", "8-bit (default), 16-bit or float32. Linear light is float32 TIFF."]
    rate: Annotated[float, "FPS", "Of a video; the input's, or 25."]
    save_model: Annotated["PathLike", "FILE", "Keep these settings as a model file."]
    volume: Annotated[bool, "", "Give all planes in linear light, as .npy or TIFF, in place of the picture."]
    depth_map: Annotated["PathLike", "FILE", "Also write each pixel's depth; a folder for several captures."]


class CalibrateOptions(WithPairs, WithPsf, Replacing, total=False):
    save_psf: Annotated["PathLike", "FILE", "Also save the central PSF as an image."]


class TrainOptions(Budgeted, total=False):
    method: Annotated[
        str,
        "NAME",
        "lensnet-lite (default), lensnet, lensnet-three-down, lensnet-no-recb, lensnet-fixed-psf, tiknet, flatnet, "
        "lenslessgan, udn or mwdn.",
    ]
    photos: Annotated["PathLike", "DIR", "Photographs to simulate pairs from."]
    fps: Annotated[float, "N", "Make the best model that holds this many frames a second on this machine."]
    resume: Annotated[bool, "", "Go on from the checkpoint beside the output."]
    tensorboard: Annotated["PathLike", "DIR", "Write TensorBoard logs here."]


class EvaluateOptions(Solving, WithLpips, Replacing, total=False):
    predictions: Annotated["PathLike", "DIR", "Finished pictures, named as the pairs."]
    split: Annotated[str, "NAME", "test (default), validation, train or all."]
    region: Annotated[tuple[int, int, int, int], "TOP LEFT HEIGHT WIDTH", "The published one, or found, by default."]
    fit_gain: Annotated[bool, "", "Scale each picture to fit its scene first."]
    json: Annotated["PathLike", "FILE", "Also write the scores as JSON."]


class SimulateOptions(WithCamera, Seeded, Rescaling, total=False):
    mask: Annotated[str, "KIND", "diffuser, phlatcam, random or fresnel."]
    count: Annotated[int, "N", "All the photographs, or 100, by default."]
    size: Annotated[tuple[int, int], "HEIGHT WIDTH", "The PSF's, or 192 256."]
    noise: Annotated[float, "X", "Shot noise at full scale; 0.002 by default."]
    read_noise: Annotated[float, "X", "Of full scale; 0.0002 by default."]
    bits: Annotated[int, "N", "Of the sensor; 12 by default."]
    grey: Annotated[bool, "", "A camera with no colour."]
    beads: Annotated[int, "N", "With PSFs by depth: each scene is this many points of light."]


class PsfOptions(Reading, Replacing, total=False):
    wavelengths: Annotated[str | Sequence[float], "M,M", "One for each channel; 610e-9,540e-9,460e-9 by default."]
    scene_distance: Annotated[float, "M", "From the subject to the mask; far away by default."]
    relief: Annotated[float, "M", "The mask is a height map, in which a value of 1 is this high."]
    index: Annotated[float, "N", "With --relief: the refractive index; 1.5 by default."]
    lcd: Annotated[str, "rgb-rows|bgr-rows|rgb-columns|bgr-columns", "The mask is an LCD with these stripes."]
    fill: Annotated[float, "X", "The open share of a cell's side; 1 by default."]
    capture: Annotated["Source", "FILE", "Find the pattern's flips, scale, turn and offset on this capture."]
    centre: Annotated[bool, "no-", "With --capture: take its subject to lie on the axis, as by default."]


class BenchmarkOptions(Budgeted, total=False):
    test: Annotated["PairsSource", "PAIRS", "The data set's test split by default."]
    methods: Annotated[
        str | Sequence[str],
        "A,B",
        "Names, table1, table2, module:function, model files, or folders of pictures; table1,lensnet-lite by default.",
    ]
    test_limit: Annotated[int, "N", "Score only the first N test pairs."]


class ImportOptions(Replacing, total=False):
    bgr: Annotated[bool, "", "It was trained on BGR data, as both of the paper's sets are."]
    upside_down: Annotated[bool, "", "It was trained upside down, as DiffuserCam is."]


class ExportOptions(Replacing, total=False):
    channels: Annotated[int, "N", "Of the captures; the PSF's by default."]
    capture: Annotated["Source", "FILE", "Export auto in place of the Wiener filter, for captures like this one."]


class Serving(TypedDict, total=False):
    port: Annotated[int, "N", "8730, or any free one, by default."]
    browser: Annotated[bool, "no-", "Open the page, as by default."]


class ViewOptions(WithCamera, Placing, Serving, total=False):
    camera: Annotated[Union[str, "LiveCamera"], "SOURCE", SOURCES]


class CollectOptions(Reading, Serving, total=False):
    count: Annotated[int, "N", "The pairs that the folder should hold: 30 patterns, or all the photographs."]
    photos: Annotated["PathLike", "DIR", "Photographs to show, in place of designed patterns."]


class Flag(NamedTuple):
    """An option as text gives it."""

    name: str
    kind: Any
    metavar: str  # of a switch, "no-" if it can also be turned off
    help: str


def flags(options: Any) -> Iterator[Flag]:
    for name, annotation in options.__annotations__.items():
        if get_origin(annotation) is Annotated:
            kind, metavar, text = get_args(annotation)
            plain = isinstance(kind, type) or get_origin(kind) is tuple
            yield Flag(name, kind if plain else str if str in get_args(kind) else Path, metavar, text)


def spelt_out(function: Callable[..., Any], keywords: Mapping[str, Any]) -> inspect.Signature:
    """The signature of `function`, with these annotated keywords in place of its `**options`."""
    *named, _ = inspect.signature(function).parameters.values()
    more = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in keywords.items()
    )
    return inspect.Signature([*named, *more], return_annotation=function.__annotations__["return"])


def declared_by(function: Callable[..., Any]) -> Any:
    """The `Options` of its `**options: Unpack[Options]`."""
    return get_args(function.__annotations__["options"])[0]


def takes_options[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Shows a function's options in its signature, refuses any other, and drops those that are None."""
    declared = declared_by(function).__annotations__
    signature = spelt_out(function, declared)

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if unknown := keywords.keys() - signature.parameters.keys():
            raise TypeError(f"{function.__name__}() has no option {min(unknown)!r}. It has: {', '.join(declared)}.")
        for name in [name for name in declared if name in keywords and keywords[name] is None]:
            del keywords[name]
        return function(*arguments, **keywords)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def among(options: Mapping[str, Any], kind: Any) -> Any:
    """Those of the options that a class of options, or a dataclass, declares."""
    return {name: value for name, value in options.items() if name in kind.__annotations__}
