"""`simulate`: pairs from photographs or drawn scenes, through a PSF, a calibrated camera or a generated mask."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Unpack

from torch import Tensor

from lensnet.api.open_model import choose_reader, rescaled
from lensnet.budget import Progress, Reporter, silent
from lensnet.data.folders import by_stem
from lensnet.devices import seeded
from lensnet.errors import ImageError, OutputError, SettingsError, attempt
from lensnet.io.files import PathLike, check_writable
from lensnet.io.pixels import check_shape
from lensnet.io.prefetch import prefetch
from lensnet.io.reading import Reader
from lensnet.io.stacks import read_stack
from lensnet.models.sources import open_psf
from lensnet.optics.camera import Camera
from lensnet.optics.depth import Distances
from lensnet.optics.fourier import size_of
from lensnet.optics.framing import Framing
from lensnet.optics.resampling import match_channels, to_tensor, usual_channels
from lensnet.options import SimulateOptions, among, takes_options
from lensnet.simulation.captures import Sensor, Simulator
from lensnet.simulation.masks import MASKS
from lensnet.simulation.pairs import write_pairs
from lensnet.simulation.photos import list_photos, on_screen, read_photo
from lensnet.simulation.scenes import procedural_scene
from lensnet.simulation.volumes import beads, tilted, write_volumes
from lensnet.solvers.deconvolver import SolverSettings
from lensnet.solvers.psf_deconvolver import PsfDeconvolver

_DEFAULT_SIZE, _DEFAULT_COUNT = (192, 256), 100


@takes_options
def simulate(
    photos: PathLike | None, output: PathLike, *, progress: Reporter = silent, **options: Unpack[SimulateOptions]
) -> Path:
    """Write `lensless/`, `lensed/` and `psf.png` into `output`. With no `photos`, scenes are drawn.

    PSFs by depth give `volumes/` too, and `psfs.tiff`. Photographs are then tilted, and volumes are taken as they are.
    """
    folder, size = Path(output), options.get("size", _DEFAULT_SIZE)
    if len(options.keys() & {"psf", "model", "mask"}) != 1:
        raise SettingsError("Give one of --psf FILE, --model FILE and --mask KIND.")
    if "mask" in options and options["mask"] not in MASKS:
        raise SettingsError(f"There is no mask called {options['mask']!r}. Choose from: {', '.join(MASKS)}.")
    if min(options.get("count", 1), options.get("beads", 1)) < 1 or min(size) < 16:
        raise SettingsError("Give a --count and --beads of 1 or more, and a --size of at least 16 pixels a side.")
    check_shape(size, "--size")
    for name in ("lensless", "lensed", "psf.png", "psf.tiff", "volumes", "psfs.tiff"):
        if (folder / name).exists():
            raise OutputError(f"{folder / name} already exists. Choose another folder.")
    check_writable(folder / "psf.png", overwrite=False)
    paths = {} if photos is None else by_stem(Path(photos), list_photos(photos)[: options.get("count")])
    names = list(paths) or [str(number) for number in range(options.get("count", _DEFAULT_COUNT))]
    failures: list[str] = []

    with seeded(options.get("seed", 0)):
        simulator = _simulator(options)
        framing, planes = simulator.camera.framing, simulator.camera.planes
        if "beads" in options and (paths or planes == 1):
            raise SettingsError("--beads needs PSFs at several depths, and no photographs.")

        def make_scene(name: str) -> Tensor:
            if "beads" in options:
                return beads(options["beads"], planes, framing.channels, framing.scene_size)
            if paths and planes > 1 and (volume := _read_volume(paths[name], planes, framing)) is not None:
                return volume
            image = read_photo(paths[name]) if paths else procedural_scene(framing.region[2:], framing.channels)
            return on_screen(image, framing) if planes == 1 else tilted(on_screen(image, framing), planes)

        def scenes() -> Iterator[tuple[str, Tensor]]:
            each = prefetch if paths and planes == 1 else map  # threads would draw in no repeatable order
            for done, scene in enumerate(each(partial(attempt, make_scene), names)):
                progress(Progress("Simulating", done / len(names)))
                if isinstance(scene, ImageError):
                    failures.append(str(scene))
                else:
                    yield names[done], scene

        if planes == 1:
            write_pairs(folder, scenes(), simulator, folder / "psf.png")
        else:
            write_volumes(folder, scenes(), simulator)
    if failures:
        summary = f"{len(failures)} of {len(names)} photographs failed; the rest were written."
        raise ImageError("\n".join([summary, *failures]))
    return folder


def _read_volume(path: Path, planes: int, framing: Framing) -> Tensor | None:
    """None for a photograph."""
    volume = to_tensor(read_stack(path, Reader("none"), "The volume"))
    if len(volume) == 1:
        return None
    if (len(volume), *size_of(volume)) != (wanted := (planes, *framing.scene_size)):
        raise ImageError(f"{path} has the shape {(len(volume), *size_of(volume))}. Give one of {wanted}, as the PSFs.")
    return match_channels(volume.relu(), framing.channels)


def _simulator(options: SimulateOptions) -> Simulator:
    channels, size = 1 if options.get("grey") else 3, options.get("size")
    if "mask" in options:
        if among(options, Distances):
            raise SettingsError("A generated mask has no distances. Give its psf.png as --psf.")
        height, width = size or _DEFAULT_SIZE
        camera = Camera.from_psf(MASKS[options["mask"]]((height, width)), channels)
    else:
        given = options["psf"] if "psf" in options else options["model"]
        source = rescaled(open_psf(given, choose_reader(options), depths=True), options).module
        channels = 1 if options.get("grey") else usual_channels(source.framing.channels)
        camera = source.deconvolver(SolverSettings("wiener"), size or source.framing.capture_size, channels).camera
        if camera.layout.nominal and (size or options.get("grey")) and not isinstance(source, PsfDeconvolver):
            raise SettingsError("This camera has its own size and colours. Leave --size and --grey out.")
    named = {"noise": "shot_noise", "read_noise": "read_noise", "bits": "bits"}
    sensor = {named[name]: value for name, value in options.items() if name in named}
    if not camera.layout.nominal and (sensor or size or options.get("grey")):
        raise SettingsError("A calibrated camera has its own size, colours and noise. Leave those options out.")
    return Simulator(camera, Sensor(**sensor) if camera.layout.nominal else None)  # type: ignore[arg-type]
