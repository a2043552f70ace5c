"""lensnet-lite: LensNet's ideas at a size that trains in minutes, on top of a calibrated camera."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.networks.blocks import use_channels_last
from lensnet.networks.on_camera import CameraNetwork
from lensnet.optics.camera import Camera
from lensnet.optics.display import find_exposure, highlights
from lensnet.optics.fourier import Size, circular_blur, dot, from_cosine, size_of, to_cosine
from lensnet.optics.operators import Operator
from lensnet.optics.resampling import centre, match_channels, spread
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range
from lensnet.solvers.deconvolver import Deconvolver, SolverSettings
from lensnet.solvers.preconditioner import Preconditioner
from lensnet.solvers.psf_deconvolver import PsfDeconvolver
from lensnet.solvers.reconstructor import Reconstructor

STRIDE = 8  # of a refiner's coarsest features
_DIM = 0.75  # of white: a quarter of real scenes have highlights below it
_FIRST_STEP = 0.7  # of the Wiener step; training scales it by stage and frequency
_LEAST_SHARE_OF_AUTO = 0.7  # simulated pairs cannot show how far a network falls short on the real camera
_BACK_TERMS = 3  # of the PSFs: a step need only point roughly the right way, and the rest would double its cost


@dataclass(frozen=True)
class LiteSettings:
    width: int = 32
    depth: int = 3  # stages
    solver_iterations: int = 0  # of the calibrated inverse, before the first stage; 0 lets training choose
    most_gain: float = 4.0  # by which dim light is raised for the refiners, and lowered again after them
    solver_share: float = 0.0  # of the calibrated inverse in the result, where training has not surpassed it

    def __post_init__(self) -> None:
        require_range(self, 1, 256, "width")
        require_range(self, 1, 16, "depth")
        require_range(self, 0, 64, "solver_iterations")
        require_range(self, 1, 1000, "most_gain")
        require_range(self, 0, 1, "solver_share")


@dataclass(frozen=True)
class Pose:
    """How the refiners see the field. A camera cannot be mirrored or moved, but its pictures can, and back again."""

    flips: tuple[int, ...] = ()
    shift: Size = (0, 0)  # against the refiners' strides

    def taken(self, images: Tensor) -> Tensor:
        images = images.flip(self.flips) if self.flips else images
        return F.pad(images, _margins(self.shift)) if any(self.shift) else images

    def undone(self, images: Tensor) -> Tensor:
        images = F.pad(images, [-margin for margin in _margins(self.shift)]) if any(self.shift) else images
        return images.flip(self.flips) if self.flips else images


def _margins(shift: Size) -> list[int]:
    return [shift[1], -shift[1] % STRIDE, shift[0], -shift[0] % STRIDE]


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class Refiner(nn.Module):
    """An encoder-decoder at a half, a quarter and an eighth of the field's size, whose features outlive its stage."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = (width, 2 * width, 3 * width)
        self.enter = nn.Conv2d(8, width, 4, stride=2, padding=1)
        self.encoders = nn.ModuleList(_Residual(channels) for channels in widths)
        self.downs = nn.ModuleList(nn.Conv2d(widths[i], widths[i + 1], 2, stride=2) for i in (0, 1))
        self.ups = nn.ModuleList(nn.Conv2d(widths[i + 1], 4 * widths[i], 1) for i in (0, 1))
        self.decoders = nn.ModuleList(_Residual(channels) for channels in widths[:2])
        self.leave = nn.Conv2d(width, 4 * 3, 3, padding=1)
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.get_parameter("bias"))

    def forward(self, images: Tensor, memory: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        height, width = size_of(images)
        features = centre(images, (height + -height % STRIDE, width + -width % STRIDE)).contiguous(
            memory_format=torch.channels_last
        )
        levels = []
        for level, (enter, encoder) in enumerate(zip([self.enter, *self.downs], self.encoders, strict=True)):
            features = enter(features)
            features = encoder(features.add_(memory[level]) if memory else features)
            levels.append(features)
        for level in (1, 0):
            coarser = F.pixel_shuffle(self.ups[level](levels[level + 1]), 2)
            levels[level] = self.decoders[level](coarser.add_(levels[level]))
        return 0.1 * centre(F.pixel_shuffle(self.leave(levels[0]), 2), (height, width)).float().contiguous(), levels


class LensNetLite(CameraNetwork):
    """Stages that each Wiener-deconvolve what the picture so far leaves unexplained, and fuse that into a `Refiner`.

    The deconvolution is the camera's regional inverse. The PSFs start as given and are learned further.
    """

    psf_pace: Tensor  # a PSF changes most where it is bright

    def __init__(self, inverse: Deconvolver, settings: LiteSettings) -> None:
        super().__init__(inverse)
        self.settings, self.pose = settings, Pose()
        self.refiners = nn.ModuleList(Refiner(settings.width) for _ in range(settings.depth))
        use_channels_last(self.refiners)
        psfs, channels = self.camera.psfs, self.framing.channels
        self.step_gains = nn.Parameter(torch.zeros(settings.depth, channels, 8, 12))
        shapes = {"psfs": psfs[:, :1].shape, "falloff": (channels, 8, 12)}
        self.camera_changes = nn.ParameterDict(
            {name: nn.Parameter(torch.zeros(shape)) for name, shape in shapes.items()}
        )
        with psfs.device:
            self.register_buffer("psf_pace", 3 * circular_blur(psfs[0].mean(0), 1).abs())
        self._constants = Precomputed[tuple[Operator, Operator, Tensor, Tensor]]()
        self._watched, self._auto = Precomputed[Deconvolver](), Precomputed[PsfDeconvolver]()

    def learn_camera(self, learns: bool) -> None:
        self.camera_changes.requires_grad_(learns)

    def learned_camera(self) -> Camera:
        camera, changes = self.camera, self.camera_changes
        falloff = spread(0.3 * changes["falloff"], camera.field).exp()
        falloff = camera.falloff * falloff if camera.falloff.numel() else falloff
        return camera.but(psfs=camera.psfs + self.psf_pace * changes["psfs"], falloff=falloff)

    def watched(self) -> Deconvolver | None:
        def make() -> Deconvolver:
            inverse = self.inverse
            learned = Deconvolver(self.learned_camera(), inverse.prior, inverse.settings, inverse.preconditioner)
            learned.novelty = inverse.novelty
            return learned.eval()

        return self._watched.get(self, make) if self.inverse.novelty else None

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        if not (share := self.settings.solver_share):
            yield 1.0, self.refined(measurements)[-1]
            return
        with torch.autocast(measurements.device.type, enabled=False):
            *_, (_, solved) = self.inverse.solve(measurements)
        yield 1.0, solved if share == 1 else self.refined(measurements)[-1].lerp(solved, share)

    def adapted_to(self, capture: Tensor, still: bool, linear: bool = False) -> Reconstructor:
        """Trained from a PSF alone, it goes on from all that `auto` learns of the capture."""
        if not self.camera.layout.nominal or self.camera.windows.numel():
            return self
        if not self.framing.follows_captures:  # a pair or two have placed it
            return _Joined(cast(Deconvolver, self.inverse.adapted_to(capture, still, linear)), self)
        none = self.camera.psfs.new_empty(0)
        source = self._auto.get(
            self, lambda: PsfDeconvolver(SolverSettings(binning=1), self.camera.point_image(), none, none)
        )
        source.check(capture, "The capture")
        auto = source.adapted_to(match_channels(capture, self.framing.channels), still, linear)
        joins = type(auto) is Deconvolver and not auto.encoded and auto.camera.field == self.camera.field
        return _Joined(auto, self) if joins else auto

    def refined(self, measurements: Tensor) -> list[Tensor]:
        """The network's own light, after each stage."""
        camera, support, device = self.camera, self.inverse.prior.support, measurements.device.type
        reduced, precondition = torch.is_autocast_enabled(device), cast(Preconditioner, self.inverse.preconditioner)
        with torch.autocast(device, enabled=False):  # only the refiners can do with less than float32
            operator, back_projection, gains, context = self._constants.get(self, self._compute_constants)
            context = context.expand(measurements.shape[0], -1, -1, -1)
            light, residual, scale = self._first_estimate(operator, measurements)
            memory: list[Tensor] = []
            stages, pose = [], self.pose if self.training else Pose()
            for refiner, gain in zip(self.refiners, gains, strict=True):
                if memory:
                    residual = to_cosine(measurements / scale - operator(light))
                descent = support * back_projection.adjoint(from_cosine(residual / camera.noise))
                step = support * from_cosine(gain * precondition(to_cosine(descent)))
                light = light.add(step, alpha=_FIRST_STEP)
                images = torch.cat([match_channels(4 * light - 1.5, 3), match_channels(10 * step, 3), context], 1)
                with torch.autocast(device, torch.bfloat16, enabled=reduced):
                    change, memory = refiner(pose.taken(images), memory)
                light = light + match_channels(pose.undone(change), light.shape[1])
                stages.append(light * scale)
        return stages

    @torch.no_grad()
    def _first_estimate(self, operator: Operator, measurements: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The solver's light and residual, divided so that the refiners see the level that they know; and by what."""
        camera, inverse = self.camera, self.inverse
        solver = inverse.first_steps(inverse.operator(operator), measurements, self.settings.solver_iterations)
        light = inverse.prior.support * solver.estimate
        scale = find_exposure(camera, light)
        if not self.exposes:
            scale = scale * (highlights(camera, light) / _DIM).clamp(1 / self.settings.most_gain, 1.0)
        return light / scale, solver.residual / scale, scale

    def _compute_constants(self) -> tuple[Operator, Operator, Tensor, Tensor]:
        camera, learned = self.camera, self.learned_camera()
        sensitivity = (camera.falloff if camera.falloff.numel() else camera.assumed_falloff).mean(0, keepdim=True)
        context = torch.cat(
            [self.inverse.prior.support.expand_as(sensitivity) - 1, sensitivity / sensitivity.max() - 0.5]
        )
        convolution = learned.convolution()
        operators = learned.operator(convolution), learned.operator(convolution.first_terms(_BACK_TERMS))
        return *operators, spread(3 * self.step_gains, camera.field).exp(), context


class _Joined(Deconvolver):
    """`auto` as it adapted itself to a capture, with a network's light mixed into its last."""

    def __init__(self, auto: Deconvolver, network: LensNetLite) -> None:
        super().__init__(auto.camera, auto.prior, auto.settings)
        self.network = network
        self.training = False

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        with torch.autocast(measurements.device.type, enabled=False):
            *_, (_, solved) = super().solve(measurements, start)
        share = max(self.network.settings.solver_share, _LEAST_SHARE_OF_AUTO)
        light = self.network.refined(measurements)[-1]  # at a level of its own
        yield 1.0, (light * dot(light, solved) / dot(light, light).clamp(min=1e-20)).lerp(solved, share)
