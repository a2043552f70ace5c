"""A camera's regional Wiener filter, in the form that iterative methods need."""

import math

import torch
from torch import Tensor, nn

from lensnet.optics.camera import Camera
from lensnet.optics.fourier import Size, cosine_basis, from_cosine, power_spectrum
from lensnet.optics.operators import Convolution

_COARSE_COEFFICIENTS = 576
_PROBES = 12


class Preconditioner(nn.Module):
    """Close to `(A' N^-1 A + prior)^-1`, over the field's cosine coefficients.

    The coarsest coefficients are where the signal is strongest and where the sensor's edge couples them most, so they
    get a full inverse. The rest get one gain each. That takes under half the iterations of gains alone.
    """

    coarse: Tensor
    fine: Tensor

    def __init__(self, channels: int, field: Size) -> None:
        super().__init__()
        share = min(math.sqrt(_COARSE_COEFFICIENTS / math.prod(field)), 1)
        self.block: Size = (max(round(share * field[0]), 1), max(round(share * field[1]), 1))
        self.register_buffer("coarse", torch.zeros(channels, math.prod(self.block), math.prod(self.block)))
        self.register_buffer("fine", torch.zeros(channels, *field))

    def forward(self, spectra: Tensor) -> Tensor:
        rows, columns = self.block
        coarse = spectra[..., :rows, :columns].flatten(2).transpose(0, 1) @ self.coarse
        step = spectra * self.fine
        step[..., :rows, :columns] = coarse.transpose(0, 1).unflatten(2, self.block)
        return step

    def responses(self, camera: Camera) -> Tensor:
        """The coarse cosine coefficients of the measurement that each coarse coefficient of grey light gives."""
        convolution = Convolution.of(camera.psfs.mean(1, keepdim=True), camera.windows, camera.sensor)
        rows, columns = (cosine_basis(n)[:few] for n, few in zip(camera.field, self.block, strict=True))
        left, right = (
            cosine_basis(sensor)[: math.ceil(2 * few * sensor / field)]
            for sensor, field, few in zip(camera.sensor, camera.field, self.block, strict=True)
        )
        waves = (camera.lit * camera.falloff.mean(0) * camera.colour.sum(1).mean()) * columns[:, None, None]
        flat = camera.flat.mean(0)
        return torch.cat([left @ (flat * convolution(waves * row[:, None]))[:, 0] @ right.T for row in rows])

    def fit(self, camera: Camera, prior: Tensor, responses: Tensor) -> None:
        """`prior` is the inverse variance of each coefficient; `responses` do not depend on it, or on the noise."""
        white = torch.randn(_PROBES, *camera.noise.shape)
        information = power_spectrum(camera.lit * camera.operator().adjoint(from_cosine(white * camera.noise.rsqrt())))
        self.fine = 1 / (2 * information + prior)  # the best-lit part of the field has about twice the mean

        whitened = (responses * camera.noise[:, None, : responses.shape[1], : responses.shape[2]].rsqrt()).flatten(2)
        hessian = (whitened @ whitened.mT).double()
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += 1e-5 * diagonal + prior[:, : self.block[0], : self.block[1]].flatten(1)  # outweighs rounding
        self.coarse = torch.linalg.inv(hessian).float().contiguous()
