"""Tells, cheaply, a measurement that is unlike those which a camera was calibrated on."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.optics.camera import Camera, mean_level
from lensnet.optics.fourier import (
    Size,
    coarsest_block,
    cosine_basis,
    cosine_frequencies,
    from_cosine,
    size_of,
    to_cosine,
)
from lensnet.optics.surround import Surround
from lensnet.solvers.prior import Prior

FINE = 0.09  # cycles a pixel, above which noise is read
_COARSE_COEFFICIENTS = 200
_ANY_SCENE = 100.0  # times the prior's power: what is left then is what no scene in the field could give
_PLACES = 5, 8  # around the field, at which stray light is looked for
_SHRINKAGE = 0.3  # of the usual error, in the shapes that the pairs do not show
# The limits, against what nine pairs in ten reach. They were chosen on DiffuserCam captures.
_STRAY_LIMIT, _NOISE_LIMIT = 3.0, 2.6
_SURE = 20  # pairs: with so few, the limit of stray light is twice as high


class Novelty(nn.Module):
    meters: Tensor  # matched filters for stray light, over the coarsest cosine coefficients of luminance
    offsets: Tensor  # what they usually read
    level: Tensor  # below which a measurement's errors do not shrink with it
    noise_limits: Tensor

    def __init__(self, channels: int, sensor: Size) -> None:
        super().__init__()
        self.block = coarsest_block(sensor, _COARSE_COEFFICIENTS)
        self.register_buffer("meters", torch.zeros(math.prod(_PLACES) + 2, math.prod(self.block)))
        self.register_buffer("offsets", torch.zeros(math.prod(_PLACES) + 2))
        self.register_buffer("level", torch.ones(()))
        self.register_buffer("noise_limits", torch.ones(channels, 2))

    def stray(self, measurements: Tensor) -> Tensor:
        """For each of N, above 1 if it holds light that no scene in the field could give."""
        return (self._coarse(measurements) @ self.meters.T - self.offsets).amax(1)

    def noise(self, camera: Camera, measurements: Tensor) -> Tensor:
        """N x C x 2, above 1 where detail is stronger than it ever was. Compression shows in the coarser band."""
        power = to_cosine(measurements).square() / (camera.noise * camera.growth(measurements))
        return power.flatten(2) @ _bands(camera.sensor, power.device) / self.noise_limits

    def fit(self, camera: Camera, prior: Prior, measurements: Tensor) -> None:
        self.level = 0.5 * mean_level(measurements).median()
        noise = torch.cat([self.noise(camera, chunk) for chunk in measurements.split(16)])
        doubt = 1 + _SURE / len(measurements)
        self.noise_limits = _NOISE_LIMIT * doubt**0.5 * noise.quantile(0.9, dim=0).clamp(min=1e-12)

        surround = Surround.of(camera, camera.operator(), prior.support)
        patches = F.interpolate(torch.eye(math.prod(_PLACES)).view(-1, 1, *_PLACES), surround.sizes[0], mode="bilinear")
        lit = surround.outer(torch.cat([patches, patches.sum(0, keepdim=True)]) * surround.outside)
        matters = torch.cat([lit.sum((1, 2, 3)) > 1e-4 * lit[-1].sum(), torch.ones(1)])
        factor = torch.linalg.cholesky(coarse_covariance(camera, prior, self.block, _ANY_SCENE))
        strays, own = (
            torch.linalg.solve_triangular(factor.T, self._coarse(images).double(), upper=True, left=False)
            for images in (torch.cat([lit, torch.ones_like(lit[:1])]), measurements)
        )
        # The camera's errors have a few shapes of their own. Half of the pairs show those, and half set the limit.
        errors = own[::2].T @ own[::2] / len(own[::2])
        errors.diagonal().add_(_SHRINKAGE * own.square().mean(1).median())
        filters = torch.linalg.solve(errors, strays.T)
        readings = own[1::2] @ filters
        usual = readings.median(0).values
        spread = (readings - usual).abs().quantile(0.9, dim=0) * _STRAY_LIMIT * doubt
        scale = matters / spread.clamp(min=1e-30)
        self.meters = torch.linalg.solve_triangular(factor.T, filters * scale, upper=True).T.float().contiguous()
        self.offsets = (usual * scale).float()

    def _coarse(self, measurements: Tensor) -> Tensor:
        sides = zip(size_of(measurements), self.block, strict=True)
        rows, columns = (cosine_basis(n, measurements.device)[:few] for n, few in sides)
        spectra = (rows @ measurements.mean(1) @ columns.T).flatten(1)
        return spectra / mean_level(measurements).view(-1, 1).clamp(min=self.level)


@lru_cache(maxsize=4)
def _bands(sensor: Size, device: torch.device) -> Tensor:
    frequencies = cosine_frequencies(sensor).flatten()
    return torch.stack([(frequencies > FINE) & (frequencies < 2 * FINE), frequencies >= 2 * FINE], 1).float().to(device)


def coarse_basis(camera: Camera, block: Size) -> Tensor:
    """The sensor's coarsest cosine waves of luminance, row by row."""
    basis = torch.zeros(math.prod(block), camera.framing.channels, *camera.sensor)
    basis[:, 0, : block[0], : block[1]] = torch.eye(math.prod(block)).view(-1, *block)
    return basis


def coarse_covariance(camera: Camera, prior: Prior, block: Size, freedom: float = 1.0) -> Tensor:
    """The second moments of measurements along `coarse_basis`, for scenes of `freedom` times the prior's power."""
    operator, chunks = camera.operator(), coarse_basis(camera, block).split(8)
    responses = torch.cat([operator.adjoint(from_cosine(chunk)) * prior.support for chunk in chunks])
    spread = (to_cosine(responses) * prior.power.sqrt()).flatten(1).double()
    mean = (responses * prior.mean).sum((1, 2, 3)).double()
    return freedom * (spread @ spread.T + mean.outer(mean)) + camera.noise[0, : block[0], : block[1]].flatten().diag()
