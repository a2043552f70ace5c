"""`simulate`: pairs from photographs or drawn scenes, through a PSF, a calibrated camera or a generated mask."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Unpack

from torch import Tensor

from lensnet.api.open_model import choose_reader
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.folders import by_stem
from lensnet.devices import seeded
from lensnet.errors import ImageError, OutputError, SettingsError, attempt
from lensnet.io.files import PathLike, check_writable
from lensnet.io.pixels import check_shape
from lensnet.io.prefetch import prefetch
from lensnet.models.sources import open_psf
from lensnet.optics.camera import Camera
from lensnet.optics.resampling import usual_channels
from lensnet.options import SimulateOptions, takes_options
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import MASKS
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.photos import list_photos, on_screen, read_photo
from lensnet.simulation.scenes import procedural_scene
from lensnet.solvers.deconvolver import SolverSettings

_DEFAULT_SIZE, _DEFAULT_COUNT = (192, 256), 100


@takes_options
def simulate(
    photos: PathLike | None, output: PathLike, *, progress: Reporter = silent, **options: Unpack[SimulateOptions]
) -> Path:
    """Write `lensless/`, `lensed/` and `psf.png` into `output`. With no `photos`, scenes are drawn."""
    folder, size = Path(output), options.get("size", _DEFAULT_SIZE)
    if len(options.keys() & {"psf", "model", "mask"}) != 1:
        raise SettingsError("Give one of --psf FILE, --model FILE and --mask KIND.")
    if "mask" in options and options["mask"] not in MASKS:
        raise SettingsError(f"There is no mask called {options['mask']!r}. Choose from: {', '.join(MASKS)}.")
    if options.get("count", 1) < 1 or min(size) < 16:
        raise SettingsError("Give a --count of 1 or more, and a --size of at least 16 pixels a side.")
    check_shape(size, "--size")
    for name in ("lensless", "lensed", "psf.png", "psf.tiff"):
        if (folder / name).exists():
            raise OutputError(f"{folder / name} already exists. Choose another folder.")
    check_writable(folder / "psf.png", overwrite=False)
    paths = {} if photos is None else by_stem(Path(photos), list_photos(photos)[: options.get("count")])
    names = list(paths) or [str(number) for number in range(options.get("count", _DEFAULT_COUNT))]
    failures: list[str] = []

    with seeded(options.get("seed", 0)):
        simulator = _simulator(options)
        framing = simulator.camera.framing

        def make_scene(name: str) -> Tensor:
            image = read_photo(paths[name]) if paths else procedural_scene(framing.region[2:], framing.channels)
            return on_screen(image, framing)

        def scenes() -> Iterator[tuple[str, Tensor]]:
            each = prefetch if paths else map  # threads would draw in no repeatable order
            for done, scene in enumerate(each(partial(attempt, make_scene), names)):
                progress(Progress("Simulating", done / len(names)))
                if isinstance(scene, ImageError):
                    failures.append(str(scene))
                else:
                    yield names[done], scene

        write_pairs(folder, scenes(), simulator, folder / "psf.png")
    if failures:
        summary = f"{len(failures)} of {len(names)} photographs failed; the rest were written."
        raise ImageError("\n".join([summary, *failures]))
    return folder


def _simulator(options: SimulateOptions) -> Simulator:
    channels, size = 1 if options.get("grey") else 3, options.get("size")
    if "mask" in options:
        height, width = size or _DEFAULT_SIZE
        camera = Camera.from_psf(MASKS[options["mask"]]((height, width)), channels)
    else:
        source = open_psf(options["psf"] if "psf" in options else options["model"], choose_reader(options)).module
        channels = 1 if options.get("grey") else usual_channels(source.framing.channels)
        camera = source.deconvolver(SolverSettings("wiener"), size or source.framing.capture_size, channels).camera
    named = {"noise": "shot_noise", "read_noise": "read_noise", "bits": "bits"}
    sensor = {named[name]: value for name, value in options.items() if name in named}
    if not camera.layout.nominal and (sensor or size or options.get("grey")):
        raise SettingsError("A calibrated camera has its own size, colours and noise. Leave those options out.")
    return Simulator(camera, Sensor(**sensor) if camera.layout.nominal else None)  # type: ignore[arg-type]
