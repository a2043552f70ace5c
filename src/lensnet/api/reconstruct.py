"""`reconstruct`: captures in, pictures out."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from lensnet.api.choice import choose_model
from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import ImageError, OutputError, SettingsError
from lensnet.io.files import PathLike, check_writable
from lensnet.io.images import READABLE, Image, check_format, list_images, read_image, write_image
from lensnet.io.prefetch import prefetch
from lensnet.model import Capture, Model
from lensnet.psf_model import Psf

FORMATS = ("png", "tiff", "npy")


def reconstruct(
    captures: Capture | Sequence[Capture],
    output: PathLike | None = None,
    *,
    model: Model | PathLike | None = None,
    psf: Psf | None = None,
    method: str | None = None,
    format: str | None = None,
    device: str | None = None,
    precision: str | None = None,
    progress: Reporter = silent,
) -> Image | list[Path]:
    """The picture of a capture as H x W x C float32, or N of them for a batch, a list or a folder.

    With an `output`, files and folders are streamed to that file or folder, and the paths written are returned.
    """
    chosen = choose_model(model, psf, method, device, precision)
    several = captures if isinstance(captures, list | tuple) else [captures]
    paths = [Path(capture) for capture in several if isinstance(capture, str | os.PathLike)]
    if output is None:
        return chosen(_expand(paths) if any(path.is_dir() for path in paths) else captures)
    if not paths or len(paths) < len(several):
        raise SettingsError("Only files have names to write their pictures under. Leave `output` out for arrays.")
    sources = _expand(paths)
    protected = [Path(given) for given in (model, psf) if isinstance(given, str | os.PathLike)]
    targets = _plan(sources, Path(output), format, protected, single=len(paths) == 1 and sources == paths)
    _stream(chosen, dict(zip(sources, targets, strict=True)), progress)
    return targets


def _expand(inputs: Sequence[PathLike]) -> list[Path]:
    files: list[Path] = []
    for path in map(Path, inputs):
        if not path.exists():
            raise ImageError(f"{path} does not exist. Check the path.")
        found = list_images(path) if path.is_dir() else [path]
        if not found:
            raise ImageError(f"{path} holds no images. Give the folder that the captures are in.")
        files += found
    return list(dict.fromkeys(files))


def _plan(sources: list[Path], output: Path, format: str | None, protected: list[Path], single: bool) -> list[Path]:
    if format is not None and format not in FORMATS:
        raise SettingsError(f"There is no format called {format!r}. Choose png, tiff or npy.")
    if output.suffix.lower() in READABLE and not output.is_dir():
        if not single:
            raise OutputError(f"{output} names one file, but the input is a folder or several files. Give a folder.")
        if not f".{format or ''}".startswith(check_format(output)) and format is not None:
            raise OutputError(f"{output} does not end in .{format}. Change its suffix, or leave --format out.")
        targets = [output]
    else:
        targets = [output / f"{source.stem}.{format or 'png'}" for source in sources]

    inputs = {_identity(path): path for path in (*sources, *protected)}
    claimed: dict[str, Path] = {}
    for source, target in zip(sources, targets, strict=True):
        if target.exists() and _identity(target) in inputs:
            raise OutputError(f"{target} is an input, and its picture would replace it. Choose another output.")
        if (other := claimed.setdefault(target.name.casefold(), source)) != source:
            raise OutputError(f"{other} and {source} would both be written to {target}. Reconstruct them apart.")
    check_writable(targets[0], overwrite=True)
    return targets


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _stream(model: Model, targets: dict[Path, Path], progress: Reporter) -> None:
    """Reading and writing overlap with computing. A bad file stops no other, and is reported at the end."""
    failures: list[ImageError] = []

    def read(source: Path) -> tuple[Path, Image] | ImageError:
        try:
            capture = read_image(source)
            model.framing.check(capture, str(source))
        except ImageError as error:
            return error
        return source, capture

    def pictures() -> Iterator[tuple[Path, Image]]:
        for count, result in enumerate(prefetch(read, targets), 1):
            if isinstance(result, ImageError):
                failures.append(result)
            else:
                yield targets[result[0]], model.reconstruct(result[1], str(result[0]))
            progress(Progress("Reconstructing", count / len(targets)))

    written = sum(1 for _ in prefetch(lambda job: write_image(*job), pictures()))
    if failures:
        summary = [f"{len(failures)} of {len(targets)} captures failed; {written} were written."] * (len(targets) > 1)
        raise ImageError("\n".join(summary + [str(error) for error in failures]))
