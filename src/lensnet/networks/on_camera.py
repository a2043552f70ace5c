"""Networks that stand on a calibrated camera: it gives them linear measurements, and develops their light."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.networks.lensnet import LensNet
from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.display import find_exposure, without_falloff
from lensnet.optics.fourier import (
    Size,
    circular_filter,
    cosine_blur,
    cosine_filter,
    cosine_gains_for_fft,
    fast_length,
    from_cosine,
    mix_channels,
    size_of,
    smooth_spectrum,
    to_cosine,
)
from lensnet.optics.operators import Convolution, Operator
from lensnet.optics.resampling import centre, resize, shrink
from lensnet.precomputed import Precomputed
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.reconstructor import Reconstructor

BLACK, WHITE = 0.25, 0.75  # in a network's output: between them a sigmoid is all but straight
RIDGE = 0.3  # of a Wiener filter on the frames
_DISTRUST = 4.0  # times the camera's noise, as one PSF errs more than all of them
_MARGIN_STEPS = 3  # of the calibrated inverse, from which the blur beyond the sensor is predicted
_PSF_PACE, _KERNEL_PACE = 0.3, 0.03


class CameraNetwork(Reconstructor):
    def __init__(self, inverse: Deconvolver) -> None:
        super().__init__()
        self.inverse = inverse

    @property
    def camera(self) -> Camera:  # type: ignore[override]
        return self.inverse.camera

    @property
    def scale_free(self) -> bool:
        """Its pictures' level says nothing where its captures' does not."""
        return self.exposes

    def with_solver(self, *arguments: Any, **keywords: Any) -> Reconstructor:
        return self.inverse.with_solver(*arguments, **keywords)

    def learned_camera(self) -> Camera:
        """With what training has changed."""
        return self.camera

    def learn_camera(self, learns: bool) -> None:
        """Whether the next examples may change the camera."""

    def watched(self) -> Deconvolver | None:
        return self.inverse.watched()

    def psf(self) -> Tensor:
        return self.learned_camera().point_image()

    def prepare(self, captures: Tensor) -> Tensor:
        return self.camera.preprocess(captures)[0]

    def target(self, scenes: Tensor) -> Tensor:
        return self.camera.visible(self.camera.to_field(self.camera.shrink(scenes)))

    def restore(self, measurements: Tensor) -> Tensor:
        camera, ((_, light),) = self.camera, self.solve(measurements)
        exposure = find_exposure(camera, light.detach()) if self.exposes else 1
        return camera.visible(camera.to_picture(without_falloff(camera, light) / exposure))


def frame_of(camera: Camera, binning: int) -> Size:
    """Of an `OnCamera`'s network: the whole period of the camera's convolution."""
    height, width = (fast_length(period / binning) for period in size_of(camera.psfs))
    return height, width


def wiener_kernel(psf: Tensor) -> Tensor:
    """Correlating with it is the Wiener filter of a levelled PSF."""
    return circular_filter(psf, (1 + RIDGE) / (torch.fft.rfft2(psf).abs().square() + RIDGE))


class OnCamera(CameraNetwork):
    """Any network that maps a frame to a frame by deconvolving it with one centred PSF.

    Two things make a measurement such a frame. The blur that fell beside the sensor is filled in, as the camera
    predicts it. And the spectrum is levelled, with its phase kept: detail is a thousandth of a measurement, and would
    drown in any layer that is not linear. The network's PSF is levelled alike.
    """

    whitening: Tensor  # a gain for each of the sensor's cosine coefficients
    unmixing: Tensor  # of the camera's colours
    shading: Tensor  # the light that an output of `WHITE` stands for, across the field
    white_level: Tensor  # the mean measurement of a white scene; brighter ones are brought down to it

    def __init__(self, inverse: Deconvolver, method: nn.Module, binning: int) -> None:
        super().__init__(inverse)
        self.method, self.binning, channels = method, binning, self.framing.channels
        self.register_buffer("whitening", torch.ones(self.camera.sensor))
        self.register_buffer("unmixing", torch.ones(channels, channels))
        self.register_buffer("shading", torch.ones(channels, *self.camera.field))
        self.register_buffer("white_level", torch.ones(()))
        self._operators = Precomputed[tuple[Operator, Operator]]()
        if isinstance(method, LensNet):  # the least step in its norms would change every kernel's sum
            method.mask.requires_grad_(False)
            self.learn_camera(True)

    def train(self, mode: bool = True) -> "OnCamera":
        """Batch normalisation keeps its first statistics: a small batch's own would take away each picture's level."""
        super().train(mode).inverse.eval()
        for layer in self.method.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def paces(self) -> dict[float, list[nn.Parameter]]:
        """Weights that must learn at a share of the usual rate: a kernel's values are tiny, and its sum matters."""
        if not isinstance(self.method, LensNet):
            return {}
        mask = self.method.mask
        convolutions = [layer for layer in mask.encoder.modules() if isinstance(layer, nn.Conv2d)]
        scales = [weight for name, weight in mask.named_parameters() if name.endswith(("beta", "gamma"))]
        kernels = [*scales, *(weight for layer in convolutions for weight in layer.parameters())]
        return {_KERNEL_PACE: kernels} | ({} if self.method.settings.fixed_psf else {_PSF_PACE: [mask.psf]})

    def learn_camera(self, learns: bool) -> None:
        for weight in chain(*self.paces().values()):
            weight.requires_grad_(learns)

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        excess = (mean_level(measurements) / self.white_level).clamp(min=1)
        outputs = self.method(self.frames(measurements / excess)).float()
        yield 1.0, self._on_field((outputs - BLACK) / (WHITE - BLACK)) * self.shading * excess

    @torch.no_grad()
    def frames(self, measurements: Tensor) -> Tensor:
        """What the network takes."""
        camera, (operator, unbounded) = self.camera, self._operators.get(self.inverse, self._compute_operators)
        with torch.autocast(measurements.device.type, enabled=False):
            solver = self.inverse.first_steps(self.inverse.operator(operator), measurements, _MARGIN_STEPS)
            # On the sensor, prediction and residual add up to the measurement.
            residual = from_cosine(solver.residual) / (camera.flat if camera.flat.numel() else 1)
            frames = centre(cosine_filter(residual, self.whitening), size_of(camera.psfs))
            frames = frames + unbounded(self.inverse.prior.support * solver.estimate)
            return mix_channels(self.unmixing, shrink(frames, frame_of(camera, self.binning)))

    @torch.no_grad()
    def fit(self, light: Tensor) -> Tensor:
        """To the light of some scenes. Returns the frames' PSF, which passes its band at a gain near 1."""
        camera, prior, operator = self.eval().camera, self.inverse.prior, self.camera.operator()
        power = smooth_spectrum(to_cosine(camera.point_image()).square().mean(0)) * math.prod(camera.sensor)
        scenes = F.interpolate(prior.power[None, :1], camera.sensor, mode="bilinear")[0, 0]
        self.whitening = power.sqrt() / (power + _DISTRUST * camera.noise[0] / scenes)
        self.whitening /= self.whitening[0, 0] * camera.point_image().sum((1, 2)).mean()
        self.unmixing = torch.linalg.pinv(camera.colour) if camera.colour.numel() else torch.eye(light.shape[1])
        self.white_level = operator(prior.support.expand_as(light[:1]) * light.max()).mean()

        period, frame = size_of(camera.psfs), frame_of(camera, self.binning)
        point = F.pad(torch.ones_like(light[:1, :, :1, :1]), (0, period[1] - 1, 0, period[0] - 1))
        point = centre(point.roll((period[0] // 2, period[1] // 2), (2, 3)), camera.field)
        psf = shrink(self._unbounded_convolution()(point), frame)[0] * math.prod(period) / math.prod(frame)

        # Towards the field's edges less light reaches the sensor, and one PSF finds still less of it.
        wiener = torch.fft.rfft2(torch.fft.ifftshift(wiener_kernel(psf), (1, 2))).conj()
        found = self._on_field(circular_filter(self.frames(operator(light)), wiener)) * prior.support
        true, own = (cosine_blur(both.square().mean(0), max(camera.field) / 40).relu() for both in (light, found))
        shading = ((true + 0.01 * true.mean()) / (own + 0.01 * own.mean())).sqrt()
        gain = shading.quantile(0.1) / (2 if self.exposes else 1)  # automatic exposure lifts highlights past white
        self.unmixing, self.shading = gain * self.unmixing, prior.support * shading / gain
        return psf

    def _compute_operators(self) -> tuple[Operator, Operator]:
        camera = self.camera
        return camera.operator(), camera.but(flat=camera.flat.new_empty(0)).operator(self._unbounded_convolution())

    def _unbounded_convolution(self) -> Convolution:
        """The camera's, levelled, onto its whole period with the sensor in the middle."""
        camera, period = self.camera, size_of(self.camera.psfs)
        margins = [(whole - part) // 2 for whole, part in zip(period, camera.sensor, strict=True)]
        psfs = circular_filter(camera.psfs, cosine_gains_for_fft(self.whitening, period)).roll(margins, (2, 3))
        return replace(camera.but(psfs=psfs).convolution(), sensor=period)

    def _on_field(self, outputs: Tensor) -> Tensor:
        return centre(resize(outputs, size_of(self.camera.psfs)), self.camera.field)
