"""lensnet-lite: LensNet's ideas at a size that trains in minutes, on top of a calibrated camera."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.networks.blocks import use_channels_last
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import circular_blur, from_cosine, to_cosine
from lensnet.optics.framing import Framing
from lensnet.optics.operators import CameraOperator
from lensnet.optics.resampling import match_channels, spread
from lensnet.precomputed import Precomputed
from lensnet.settings import require_range
from lensnet.solvers.calibrated import CalibratedInverse

_FIRST_STEP = 0.7  # of the Wiener step; training scales it by stage and frequency
_BACK_TERMS = 3  # of the PSFs: a step need only point roughly the right way, and the rest would double its cost


@dataclass(frozen=True)
class LiteSettings:
    width: int = 32
    depth: int = 3  # stages
    solver_iterations: int = 0  # of the calibrated inverse, before the first stage; 0 lets training choose

    def __post_init__(self) -> None:
        require_range(self, 1, 256, "width")
        require_range(self, 1, 16, "depth")
        require_range(self, 0, 64, "solver_iterations")


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(self.first(features).relu_())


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
        features = images.contiguous(memory_format=torch.channels_last)
        levels = []
        for level, (enter, encoder) in enumerate(zip([self.enter, *self.downs], self.encoders, strict=True)):
            features = enter(features)
            features = encoder(features + memory[level] if memory else features)
            levels.append(features)
        for level in (1, 0):
            levels[level] = self.decoders[level](levels[level] + F.pixel_shuffle(self.ups[level](levels[level + 1]), 2))
        return 0.1 * F.pixel_shuffle(self.leave(levels[0]), 2).float().contiguous(), levels


class LensNetLite(nn.Module):
    """Stages that each Wiener-deconvolve what the picture so far leaves unexplained, and fuse that into a `Refiner`.

    The deconvolution is the camera's regional inverse. The PSFs start as calibrated and are learned further. The
    output is clamped in evaluation mode only.
    """

    psf_pace: Tensor

    def __init__(self, inverse: CalibratedInverse, settings: LiteSettings) -> None:
        super().__init__()
        self.inverse, self.settings = inverse, settings
        self.refiners = nn.ModuleList(Refiner(settings.width) for _ in range(settings.depth))
        use_channels_last(self.refiners)
        camera, channels = self.camera, self.framing.channels
        self.step_gains = nn.Parameter(torch.zeros(settings.depth, channels, 8, 12))
        shapes = {"psfs": camera.psfs[:, :1].shape, "falloff": (channels, 8, 12)}
        self.camera_changes = nn.ParameterDict(
            {name: nn.Parameter(torch.zeros(shape)) for name, shape in shapes.items()}
        )
        brightness = circular_blur(camera.psfs[0].mean(0), 1).abs()
        self.register_buffer("psf_pace", 3 * brightness)  # a PSF changes most where it is bright
        self._constants = Precomputed[tuple[CameraOperator, CameraOperator, Tensor, Tensor]]()
        self._positions = Precomputed[Tensor]()

    @property
    def camera(self) -> Camera:
        return self.inverse.camera

    @property
    def framing(self) -> Framing:
        return self.camera.framing

    def forward(self, captures: Tensor) -> Tensor:
        pictures = self._pictures(self.prepare(captures))
        positions = self._positions.get(self, self.camera.scene_positions)
        return self.camera.to_scene(pictures if self.training else pictures.clamp(0, 1), positions)

    def prepare(self, captures: Tensor) -> Tensor:
        return self.camera.measure(captures)

    def target(self, scenes: Tensor) -> Tensor:
        return self.camera.visible(self.camera.to_field(self.camera.shrink(scenes)))

    def restore(self, measurements: Tensor) -> Tensor:
        return self.camera.visible(self._pictures(measurements))

    def operator(self) -> CameraOperator:
        """The calibrated camera's operator, with what training has changed."""
        operator = self.camera.operator(self._psfs())
        falloff = operator.falloff * spread(0.3 * self.camera_changes["falloff"], self.camera.field).exp()
        return replace(operator, falloff=falloff)

    def psf(self) -> Tensor:
        return self.camera.point_image(psfs=self._psfs())

    def _pictures(self, measurements: Tensor) -> Tensor:
        camera, device = self.camera, measurements.device.type
        reduced = torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False):  # only the refiners can do with less than float32
            operator, back_projection, gains, context = self._constants.get(self, self._compute_constants)
            context = context.expand(measurements.shape[0], -1, -1, -1)
            with torch.no_grad():
                light, misfit = self.inverse.solve(operator, measurements, self.settings.solver_iterations)
            memory: list[Tensor] = []
            for refiner, gain in zip(self.refiners, gains, strict=True):
                if memory:
                    misfit = to_cosine(measurements - operator(light))
                pull = camera.lit * back_projection.adjoint(from_cosine(misfit / camera.noise))
                step = camera.lit * from_cosine(gain * self.inverse.preconditioner(to_cosine(pull)))
                light = light + _FIRST_STEP * step
                images = torch.cat([match_channels(4 * light - 1.5, 3), match_channels(10 * step, 3), context], 1)
                with torch.autocast(device, torch.bfloat16, enabled=reduced):
                    change, memory = refiner(images, memory)
                light = light + match_channels(change, light.shape[1])
            return camera.to_picture(light)

    def _psfs(self) -> Tensor:
        return self.camera.psfs + self.psf_pace * self.camera_changes["psfs"]

    def _compute_constants(self) -> tuple[CameraOperator, CameraOperator, Tensor, Tensor]:
        camera = self.camera
        sensitivity = camera.falloff.mean(0, keepdim=True)
        context = torch.cat([camera.lit - 1, sensitivity / sensitivity.max() - 0.5])
        operator = self.operator()
        back_projection = replace(operator, convolution=operator.convolution.first_terms(_BACK_TERMS))
        return operator, back_projection, spread(3 * self.step_gains, camera.field).exp(), context
