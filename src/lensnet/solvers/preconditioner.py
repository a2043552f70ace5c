"""A camera's regional Wiener filter, in the form that iterative methods need."""

import math
from functools import reduce

import torch
from torch import Tensor, nn

from lensnet.optics.fourier import Size, coarsest_block, cosine_basis, from_cosine, power_spectrum
from lensnet.optics.operators import Operator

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
        self.block = coarsest_block(field, _COARSE_COEFFICIENTS)
        self.register_buffer("coarse", torch.zeros(channels, math.prod(self.block), math.prod(self.block)))
        self.register_buffer("fine", torch.zeros(channels, *field))

    def forward(self, spectra: Tensor) -> Tensor:
        rows, columns = self.block
        coarse = spectra[..., :rows, :columns].flatten(2).transpose(0, 1) @ self.coarse
        step = spectra * self.fine
        step[..., :rows, :columns] = coarse.transpose(0, 1).unflatten(2, self.block)
        return step

    def responses(self, grey: Operator) -> Tensor:
        """The coarse cosine coefficients of the measurement that each coarse coefficient gives, under each PSF."""
        device = self.fine.device
        rows, columns = (cosine_basis(n, device)[:few] for n, few in zip(grey.sizes[0], self.block, strict=True))
        left, right = (
            cosine_basis(sensor, device)[: math.ceil(2 * few * sensor / field)]
            for field, sensor, few in zip(*grey.sizes, self.block, strict=True)
        )
        return torch.cat([left @ grey(columns[:, None, None] * row[:, None]) @ right.T for row in rows])

    def fit(self, operator: Operator, noise: Tensor, precision: Tensor, responses: Tensor) -> None:
        """`precision` is the prior's, for each coefficient; `responses` do not depend on it, or on the noise."""
        white = torch.randn(_PROBES, *noise.shape, generator=torch.Generator().manual_seed(0)).to(noise)
        information = power_spectrum(operator.adjoint(from_cosine(white * noise.rsqrt())))
        self.fine = 1 / (2 * information + precision)  # the best-lit part of the field has about twice the mean

        weights = noise[:, None, : responses.shape[2], : responses.shape[3]].rsqrt()
        whitened = ((band * weights).flatten(2).double() for band in responses.unbind(1))
        hessian = reduce(torch.add, (band @ band.mT for band in whitened)) / responses.shape[1]
        diagonal = hessian.diagonal(dim1=1, dim2=2)
        diagonal += 1e-5 * diagonal + precision[:, : self.block[0], : self.block[1]].flatten(1)  # outweighs rounding
        self.coarse = torch.cholesky_inverse(torch.linalg.cholesky(hessian)).float().contiguous()
