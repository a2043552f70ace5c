"""`reconstruct`: captures in, pictures out."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lensnet.api.open_model import open_model
from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import ImageError, LensnetError, OutputError, SettingsError
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.pixels import Image
from lensnet.io.prefetch import WORKERS, prefetch
from lensnet.io.reading import READABLE, Source, list_images, split_key
from lensnet.io.video import CODECS, DEFAULT_RATE, VIDEOS, Video, write_video
from lensnet.io.writing import check_format, write_image
from lensnet.models.model import Model
from lensnet.models.sources import Psf

FORMATS = ("png", "tiff", "npy")
_MANY_FILES = 32
_SMALL_MODEL = 5e6  # parameters; several frames of a larger one would take too much memory
_OTHER_PICTURES = {".gif", ".exr", ".avif", ".heic", ".pdf"}  # not written, but not meant as a folder's name


def reconstruct(
    captures: Source | Sequence[Source],
    output: PathLike | None = None,
    *,
    model: Model | PathLike | None = None,
    psf: Psf | None = None,
    format: str | None = None,
    rate: float | None = None,
    save_model: PathLike | None = None,
    overwrite: bool = False,
    progress: Reporter = silent,
    **options: Any,
) -> Image | list[Path]:
    """The picture of a capture as H x W x C float32, or N of them for a batch, a list, a folder or a video.

    With an `output`, files are streamed to that file, folder or video, and the paths written are returned.
    The `options` are those of `open_model`.
    """
    chosen = open_model(model=model, psf=psf, **options)
    several = captures if isinstance(captures, list | tuple) else [captures]
    paths = [Path(capture) for capture in several if isinstance(capture, str | os.PathLike)]
    sources = _expand(paths)
    read = [model, psf, options.get("dark"), options.get("background"), *sources]
    read = [split_key(path)[0] for path in read if isinstance(path, str | os.PathLike)]
    if output is not None and (not paths or len(paths) < len(several)):
        raise SettingsError("Only files have names to write their pictures under. Leave `output` out for arrays.")
    if rate is not None and not 0.1 <= rate <= 1000:
        raise SettingsError(f"--rate is {rate}. Give frames a second, from 0.1 to 1000.")
    targets = (
        [] if output is None else _plan(sources, Path(output), format, single=len(paths) == 1 and sources == paths)
    )
    check_apart([*targets, save_model], read)
    if save_model is not None:
        chosen.save(save_model, overwrite=overwrite)

    if output is None:
        if any(map(_is_video, sources)):
            return np.stack(list(chosen.stream(_frames(chosen, sources, progress))))
        return chosen(sources if sources != paths else captures, progress)
    check_writable(targets[0], overwrite=True)
    if len(targets) < len(sources):
        _write_frames(chosen, sources, targets[0], rate, progress)
    else:
        _write_each(chosen, dict(zip(sources, targets, strict=True)), rate, progress)
    return targets


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEOS


def _expand(inputs: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in inputs:
        if not os.path.exists(split_key(path)[0]):  # noqa: PTH110 (a name that is too long is no error here)
            raise ImageError(f"{path} does not exist. Check the path.")
        path = path / "lensless" if (path / "lensless").is_dir() else path
        found = list_images(path) if path.is_dir() else [path]
        if not found:
            raise ImageError(f"{path} holds no images. Give the folder that the captures are in, or a video by name.")
        files += found
    return files


def _plan(sources: list[Path], output: Path, format: str | None, single: bool) -> list[Path]:
    if format is not None and format not in FORMATS:
        raise SettingsError(f"There is no format called {format!r}. Choose png, tiff or npy.")
    if format is not None and any(map(_is_video, [*sources, output])):
        raise SettingsError(f"A video is written as a video. Leave --format out, and end -o in {', '.join(CODECS)}.")
    if output.name in ("lensed", "lensless") and all(
        (output.parent / name).is_dir() for name in ("lensed", "lensless")
    ):
        raise OutputError(f"{output} holds one side of a set of pairs, which would be lost. Choose another folder.")
    if output.is_dir() or output.suffix.lower() not in READABLE | VIDEOS | _OTHER_PICTURES:
        return [output / _picture_name(source, format or "png") for source in sources]
    if _is_video(output) or any(map(_is_video, sources)):
        if output.suffix.lower() not in CODECS:
            raise OutputError(f"{output} cannot be written as a video. End it in one of: {', '.join(CODECS)}.")
    elif not single:
        raise OutputError(f"{output} names one picture, but the input is a folder or several files. Give a folder.")
    elif not f".{format or ''}".startswith(check_format(output)) and format is not None:
        raise OutputError(f"{output} does not end in .{format}. Change its suffix, or leave --format out.")
    return [output]


def _picture_name(source: Path, format: str) -> str:
    file, key = split_key(source)
    stem = f"{file.stem}-{key.replace('/', '-')}" if key else file.stem
    return f"{stem}.{'mp4' if _is_video(source) else format}"


def _frames(model: Model, sources: list[Path], progress: Reporter) -> Iterator[Image]:
    def read(source: Path) -> Image | Video:
        return Video(source) if _is_video(source) else model.reader(source)

    for number, item in enumerate(prefetch(read, sources)):
        frames, length = (item, item.length) if isinstance(item, Video) else ([item], 1)
        for count, frame in enumerate(frames):
            progress(Progress("Reconstructing", (number + min(count / max(length, 1), 1)) / len(sources)))
            yield frame


def _write_frames(model: Model, sources: list[Path], target: Path, rate: float | None, progress: Reporter) -> None:
    rate = rate or (Video(sources[0]).rate if _is_video(sources[0]) else DEFAULT_RATE)
    memory: dict[str, Any] = {}
    name = str(sources[0] if len(sources) == 1 else f"A frame in {sources[0].parent}")
    write_video(
        target, (model.reconstruct(one, name, memory=memory) for one in _frames(model, sources, progress)), rate
    )


def _write_each(model: Model, targets: dict[Path, Path], rate: float | None, progress: Reporter) -> None:
    """Reading and writing overlap with computing. A bad file stops no other, and is reported at the end."""
    own_progress = progress if len(targets) == 1 else silent
    # Files that each have their own cores keep them busier than one that shares them with reading and writing.
    side_by_side = model.device.type == "cpu" and len(targets) >= _MANY_FILES and model.parameter_count < _SMALL_MODEL
    threads, turn = torch.get_num_threads(), nullcontext() if side_by_side else threading.Lock()

    def convert(source: Path) -> LensnetError | None:
        try:
            if _is_video(targets[source]):
                with turn:
                    _write_frames(model, [source], targets[source], rate, own_progress)
                return None
            capture = model.reader(source)
            with turn:
                picture = model.reconstruct(capture, str(source), own_progress)
        except LensnetError as error:
            return type(error)(str(error))  # its traceback would keep the capture in memory
        write_image(targets[source], picture)
        return None

    failures: list[LensnetError] = []
    torch.set_num_threads(max(threads // WORKERS, 1) if side_by_side else threads)
    try:
        for count, failure in enumerate(prefetch(convert, targets) if len(targets) > 1 else map(convert, targets), 1):
            failures += [failure] if failure else []
            progress(Progress("Reconstructing", count / len(targets)))
    finally:
        torch.set_num_threads(threads)
    if failures and len(targets) == 1:
        raise failures[0]
    if failures:
        summary = f"{len(failures)} of {len(targets)} captures failed; {len(targets) - len(failures)} were written."
        raise ImageError("\n".join([summary, *map(str, failures)]))
