"""`simulate`: pairs from photographs or drawn scenes, through a PSF, a calibrated camera or a generated mask."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from torch import Tensor

from lensnet.budget import Progress, Reporter, silent
from lensnet.data.folders import by_stem
from lensnet.devices import seeded
from lensnet.errors import ImageError, OutputError, SettingsError
from lensnet.io.files import PathLike, check_writable
from lensnet.io.pixels import check_shape
from lensnet.io.prefetch import prefetch
from lensnet.io.reading import Reader
from lensnet.io.writing import write_image
from lensnet.models.model import Model
from lensnet.models.sources import Psf, open_psf
from lensnet.optics.fourier import Size, size_of
from lensnet.optics.point_source import clean_psf
from lensnet.optics.resampling import match_channels, shrink, to_array
from lensnet.simulation.captures import Sensor, simulate_captures
from lensnet.simulation.masks import MASKS
from lensnet.simulation.pairs import Capturing, ideal_camera, write_pairs
from lensnet.simulation.photos import cover, list_photos, read_photo
from lensnet.simulation.scenes import procedural_scene

_DEFAULT_SIZE, _DEFAULT_COUNT = (192, 256), 100


def simulate(
    photos: PathLike | None,
    output: PathLike,
    *,
    psf: Psf | None = None,
    model: Model | PathLike | None = None,
    mask: str | None = None,
    count: int | None = None,
    size: Size | None = None,
    noise: float | None = None,
    read_noise: float | None = None,
    bits: int | None = None,
    grey: bool = False,
    seed: int = 0,
    reader: Reader | None = None,
    progress: Reporter = silent,
) -> Path:
    """Write `lensless/`, `lensed/` and `psf.png` into `output`. With no `photos`, scenes are drawn."""
    folder = Path(output)
    if sum(source is not None for source in (psf, model, mask)) != 1:
        raise SettingsError("Give one of --psf FILE, --model FILE and --mask KIND.")
    if mask is not None and mask not in MASKS:
        raise SettingsError(f"There is no mask called {mask!r}. Choose from: {', '.join(MASKS)}.")
    if (count is not None and count < 1) or (size is not None and min(size) < 16):
        raise SettingsError("Give a --count of 1 or more, and a --size of at least 16 pixels a side.")
    check_shape(size or _DEFAULT_SIZE, "--size")
    for name in ("lensless", "lensed", "psf.png"):
        if (folder / name).exists():
            raise OutputError(f"{folder / name} already exists. Choose another folder.")
    check_writable(folder / "psf.png", overwrite=False)
    named = {"shot_noise": noise, "read_noise": read_noise, "bits": bits}
    sensor = {name: value for name, value in named.items() if value is not None}
    paths = {} if photos is None else by_stem(Path(photos), list_photos(photos)[:count])

    with seeded(seed):
        given = psf if model is None else model
        source = MASKS[mask or ""](size or _DEFAULT_SIZE) if given is None else open_psf(given, reader or Reader())
        capture: Capturing
        if isinstance(source, Model):
            if sensor or size or grey:
                raise SettingsError("A calibrated camera has its own size, colours and noise. Leave those options out.")
            capture = partial(simulate_captures, source.calibration.camera)  # type: ignore[union-attr]
            size, channels, point = source.framing.scene_size, source.framing.channels, source.psf()
        else:
            size, channels = (size[0], size[1]) if size else size_of(source), 1 if grey else 3
            kernel = source if given is None else clean_psf(shrink(source[None], size)[0], channels)
            capture, point = ideal_camera(kernel, Sensor(**sensor)), to_array(kernel / kernel.max())  # type: ignore[arg-type]
        failures: list[str] = []
        total = len(paths) or count or _DEFAULT_COUNT

        def read(path: Path) -> Tensor | None:
            try:
                return match_channels(cover(read_photo(path), size), channels)
            except ImageError as error:
                failures.append(str(error))
                return None

        def scenes() -> Iterator[tuple[str, Tensor]]:
            drawn = (procedural_scene(size, channels) for _ in range(total))
            names = paths or map(str, range(total))
            for done, (name, scene) in enumerate(
                zip(names, prefetch(read, paths.values()) if paths else drawn, strict=True)
            ):
                progress(Progress("Simulating", done / total))
                if scene is not None:
                    yield name, scene

        write_pairs(folder, scenes(), capture)
    write_image(folder / "psf.png", point, deep=True)
    if failures:
        raise ImageError(
            "\n".join([f"{len(failures)} of {total} photographs failed; the rest were written.", *failures])
        )
    return folder
