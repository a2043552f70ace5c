"""`reconstruct`: captures in, pictures out."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import zip_longest
from pathlib import Path
from typing import Any, Unpack

import torch

from lensnet.api.open_model import open_model
from lensnet.budget import Progress, Reporter, silent
from lensnet.errors import ImageError, LensnetError, OutputError, SettingsError, attempt, list_some, note
from lensnet.io.files import PathLike, check_apart, check_writable
from lensnet.io.pixels import Image, as_batch
from lensnet.io.prefetch import WORKERS, prefetch
from lensnet.io.reading import READABLE, Source, list_images, name_of, split_key
from lensnet.io.results import check_replaceable
from lensnet.io.video import CODECS, DEFAULT_RATE, VIDEOS, Video, write_video
from lensnet.io.writing import check_format, write_picture
from lensnet.models.model import Continuity, Model
from lensnet.models.volumes import Solution, count_planes, for_volumes, require_stack
from lensnet.optics.projection import Section
from lensnet.options import ModelOptions, ReconstructOptions, among, takes_options

_FORMAT_OF = {".png": "png", ".tif": "tiff", ".tiff": "tiff", ".npy": "npy"}
_MANY_FILES = 32
_SMALL_MODEL = 5e6  # parameters; several frames of a larger one would take too much memory
_OTHER_PICTURES = {".gif", ".exr", ".avif", ".heic", ".pdf"}  # not written, but not meant as a folder's name


@takes_options
def reconstruct(
    captures: Source | Sequence[Source],
    output: PathLike | None = None,
    *,
    progress: Reporter = silent,
    **options: Unpack[ReconstructOptions],
) -> Image | list[Path]:
    """The picture of a capture as H x W x C float32, or N of them for a batch, a list, a folder or a video.

    Under `volume`, each is D x H x W x C. With an `output`, files are streamed to that file, folder or video, and the
    paths written are returned.
    """
    model, overwrite = open_model(**among(options, ModelOptions)), options.get("overwrite", False)
    several = captures if isinstance(captures, list | tuple) else [captures]
    paths = [Path(capture) for capture in several if isinstance(capture, str | os.PathLike)]
    sources, rate, targets = _expand(paths), options.get("rate"), []
    read = [*map(options.get, ("model", "psf", "dark", "background")), *sources]
    psfs = options.get("psf")
    read += psfs.values() if isinstance(psfs, Mapping) else psfs if isinstance(psfs, list | tuple) else []
    if rate is not None and not 0.1 <= rate <= 1000:
        raise SettingsError(f"--rate is {rate}. Give frames a second, from 0.1 to 1000.")
    single, volume = len(several) == 1 and sources == paths, options.get("volume", False)
    if output is not None:
        if not paths or len(paths) < len(several):
            raise SettingsError("Only files have names to write their pictures under. Leave `output` out for arrays.")
        linear, has_bands = model.display.linear or volume, model.framing.channels not in (1, 3)
        targets = _plan(sources, Path(output), options.get("format"), single, linear, has_bands)
    elif len(paths) < len(several) and (sources != paths or any(map(_is_video, sources))):
        raise SettingsError("Arrays cannot be given beside a folder or a video. Give them in a call of their own.")
    maps = _plan_depth(model, sources, targets, single, options)
    inputs = [split_key(path)[0] for path in read if isinstance(path, str | os.PathLike)]
    inputs += [file for path in inputs if path.is_dir() for file in list_images(path)]
    check_apart([*targets, *maps, options.get("save_model")], inputs)
    for target in [*targets, *maps]:
        check_replaceable(target, overwrite=overwrite)
    if "save_model" in options:
        check_writable(Path(options["save_model"]), overwrite=overwrite)
    solving, captures = for_volumes(model) if volume else model, sources if sources != paths else captures

    result: Image | list[Path] = targets
    if output is None and any(map(_is_video, sources)):
        result = as_batch(list(_film(solving, sources, progress)))
    elif output is None:
        result = _solve_all(solving, captures, progress, volume, maps) if volume or maps else model(captures, progress)
    elif len(targets) < len(sources):
        _write_film(solving, sources, targets[0], rate, progress)
    else:
        depth_maps = dict(zip(sources, maps, strict=False))
        _write_each(solving, dict(zip(sources, targets, strict=True)), rate, progress, volume, depth_maps)
    if "save_model" in options:  # only now are its settings known to work
        model.save(options["save_model"], overwrite=overwrite)
    return result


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


def _plan(
    sources: list[Path], output: Path, format: str | None, single: bool, linear: bool, has_bands: bool = False
) -> list[Path]:
    if format not in (None, *_FORMAT_OF.values()):
        raise SettingsError(f"There is no format called {format!r}. Choose png, tiff or npy.")
    has_video = any(map(_is_video, [*sources, output]))
    if format is not None and has_video:
        raise SettingsError(f"A video is written as a video. Leave --format out, and end -o in {', '.join(CODECS)}.")
    if linear and has_video:
        raise SettingsError("A video cannot hold linear light. Give the frames as files, and a folder to write into.")
    if output.is_dir() or output.suffix.lower() not in READABLE | VIDEOS | _OTHER_PICTURES:
        return [
            output / _picture_name(source, format or ("tiff" if linear or has_bands else "png")) for source in sources
        ]
    if has_video:
        if output.suffix.lower() not in CODECS:
            raise OutputError(f"{output} cannot be written as a video. End it in one of: {', '.join(CODECS)}.")
    elif not single:
        raise OutputError(f"{output} names one picture, but the input is a folder or several files. Give a folder.")
    elif format not in (None, _FORMAT_OF[check_format(output)]):
        raise OutputError(f"{output} does not end in .{format}. Change its suffix, or leave --format out.")
    return [output]


def _plan_depth(
    model: Model, sources: list[Path], targets: list[Path], single: bool, options: ReconstructOptions
) -> list[Path]:
    """Checks what is asked of a volume, and gives the files for its depth maps."""
    volume, output = options.get("volume"), options.get("depth_map")
    if not volume and output is None:
        return []
    require_stack(model, flag := "--volume" if volume else "--depth-map")
    if any(map(_is_video, [*sources, *targets, Path(output or "")])):
        raise SettingsError(f"{flag} neither reads nor writes a video. Give the frames as files.")
    if volume and any(check_format(target) == ".png" for target in targets):
        raise OutputError("PNG cannot hold a volume. Use .npy or .tiff.")
    if volume and among(options, Section):
        raise SettingsError("--volume gives all planes. Leave --plane and --projection out.")
    if output is None:
        return []
    if sources:
        return _plan(sources, Path(output), None, single, linear=True)
    check_format(Path(output))
    return [Path(output)]


def _solve(
    model: Model, capture: Image, name: str | Path, progress: Reporter, volume: bool, depth_map: Path | None
) -> Image:
    """The picture or the volume. Any depth map is written."""
    if not (volume or depth_map):
        return model.reconstruct(capture, name, progress)
    solution = Solution.of(model, capture, name, progress)
    if depth_map:
        write_picture(depth_map, solution.depth_map(fractions=check_format(depth_map) == ".png"), linear=True)
    return solution.volume() if volume else solution.picture


def _solve_all(model: Model, captures: Any, progress: Reporter, volume: bool, maps: list[Path]) -> Image:
    several = isinstance(captures, list | tuple) or getattr(captures, "ndim", 0) == 4
    each = captures if several else [captures]
    if len(maps) not in (0, len(each)):
        raise SettingsError("Arrays have no names to write their depth maps under. Give one at a time.")
    results = [
        _solve(model, model.reader(one), name_of(one, "The capture"), progress, volume, path)
        for one, path in zip_longest(each, maps)
    ]
    return as_batch(results) if several else results[0]


def _picture_name(source: Path, format: str) -> str:
    file, key = split_key(source)
    stem = f"{file.stem}-{key.replace('/', '-')}" if key else file.stem
    return f"{stem}.{'mp4' if _is_video(source) else format}"


def _film(model: Model, sources: list[Path], progress: Reporter) -> Iterator[Image]:
    """A picture for each frame. A damaged one repeats the last, which keeps the time."""
    parts = [Video(source) if _is_video(source) else source for source in sources]
    total = sum(part.length if isinstance(part, Video) else 1 for part in parts)
    past, picture, faults, count = Continuity(), None, [], 0

    def read(part: Path | Video) -> Iterable[Image | ImageError]:
        return part.frames() if isinstance(part, Video) else [attempt(model.reader, part)]

    for source, frames in zip(sources, prefetch(read, parts), strict=True):
        name = str(source) if _is_video(source) else source  # a path would be searched for exposure tags
        for frame in frames:
            count += 1
            progress(Progress("Reconstructing", count / max(total, count)))
            made = frame if isinstance(frame, ImageError) else attempt(model.reconstruct, frame, name, silent, past)
            if isinstance(made, ImageError):
                faults.append(str(made))
            else:
                yield from [made] * len(faults) * (picture is None)  # the first frames have none before them
                picture = made
            if picture is not None:
                yield picture
    if picture is None:
        raise ImageError(faults[0])
    if faults:
        note(f"{len(faults)} of {count} frames failed, and repeat the one before. {list_some(faults, 4)}")


def _write_film(model: Model, sources: list[Path], target: Path, rate: float | None, progress: Reporter) -> None:
    rate = rate or (Video(sources[0]).rate if _is_video(sources[0]) else DEFAULT_RATE)
    write_video(target, _film(model, sources, progress), rate)


def _write_each(
    model: Model,
    targets: dict[Path, Path],
    rate: float | None,
    progress: Reporter,
    volume: bool,
    maps: dict[Path, Path],
) -> None:
    """Reading and writing overlap with computing. A bad file stops no other, and is reported at the end."""
    own_progress = progress if len(targets) == 1 else silent
    # Files that each have their own cores keep them busier than one that shares them with reading and writing.
    side_by_side = model.device.type == "cpu" and len(targets) >= _MANY_FILES and model.parameter_count < _SMALL_MODEL
    side_by_side &= count_planes(model) == 1  # several volumes would take too much memory
    threads, turn = torch.get_num_threads(), nullcontext() if side_by_side else threading.Lock()

    def convert(source: Path) -> LensnetError | None:
        try:
            if _is_video(targets[source]):
                with turn:
                    _write_film(model, [source], targets[source], rate, own_progress)
                return None
            capture = model.reader(source)
            with turn:
                picture = _solve(model, capture, source, own_progress, volume, maps.get(source))
            write_picture(targets[source], picture, linear=model.display.linear)
        except LensnetError as error:
            return type(error)(str(error))  # its traceback would keep the capture in memory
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
