"""The Tikhonov inverse of a separable mask, in closed form (Asif et al. 2017)."""

import math

import torch
from torch import Tensor, nn

from lensnet.optics.fourier import Size, dot, mix_channels
from lensnet.optics.separable import COLOURS, Separable

_NOISE_SHARE = 0.1  # of the measurement's dimensions, at least, are taken to hold noise alone
_RIDGES = 48  # that are tried, over twelve decades
_FOR_PICTURES = 4.0  # the ridge for the best picture over that for the best fit: 3 to 6 on simulated cameras


def to_colours(planes: Tensor) -> Tensor:
    """The two greens as one."""
    shares = torch.eye(3).to(planes)[:, COLOURS]
    return mix_channels(shares / shares.sum(1, keepdim=True), planes)


class Tikhonov(nn.Module):
    """Minimises `|P x Q' - y|^2 + ridge |x|^2` in each plane, by the singular vectors of P and Q."""

    rows_out: Tensor  # P is `rows_out diag(values) rows_in'`
    rows_in: Tensor
    columns_out: Tensor
    columns_in: Tensor
    values: Tensor  # the products of the singular values of P and Q
    strong: Tensor  # 1 for those whose coefficients may hold more than noise

    def __init__(self, field: Size, sensor: Size) -> None:
        super().__init__()
        ranks = list(map(min, field, sensor))
        shapes = {
            "rows_out": (sensor[0], ranks[0]),
            "rows_in": (field[0], ranks[0]),
            "columns_out": (sensor[1], ranks[1]),
            "columns_in": (field[1], ranks[1]),
            "values": ranks,
            "strong": ranks,
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(len(COLOURS), *shape))

    @torch.no_grad()
    def fit(self, mask: Separable) -> "Tikhonov":
        (self.rows_out, down, rows), (self.columns_out, across, columns) = (
            [part.to(matrices) for part in torch.linalg.svd(matrices.cpu().double(), full_matrices=False)]
            for matrices in (mask.left, mask.right)
        )
        self.rows_in, self.columns_in, self.values = rows.mT, columns.mT, down[:, :, None] * across[:, None]
        most = (1 - _NOISE_SHARE) * math.prod(length - 1 for length in mask.sizes[1])  # the means are gone
        self.strong = (self.values.flatten(1).argsort(descending=True).argsort() < most).view_as(self.values).float()
        return self

    def forward(self, measurements: Tensor, strength: float = 1.0) -> Tensor:
        """RGB light, under the ridge that suits each measurement's noise."""
        with torch.autocast(measurements.device.type, enabled=False):
            return self.solve(measurements, strength * self.ridge(measurements))

    def solve(self, measurements: Tensor, ridge: Tensor | float) -> Tensor:
        shrunk = self._coefficients(measurements) * self.values / (self.values**2 + ridge)
        return to_colours(self.rows_in @ shrunk @ self.columns_in.mT)

    def noise(self, measurements: Tensor) -> Tensor:
        """The variance of what no scene could cause: the sensor's noise and the calibration's error."""
        explained = self.rows_out @ (self.strong * self._coefficients(measurements)) @ self.columns_out.mT
        count = len(COLOURS) * (measurements.shape[2] - 1) * (measurements.shape[3] - 1) - self.strong.sum()
        rounding = 1e-12 * dot(measurements, measurements)
        return (dot(measurements - explained, measurements - explained) + rounding) / count + 1e-30

    def ridge(self, measurements: Tensor) -> Tensor:
        """From the one with the least unbiased estimate of the predictive risk (Mallows 1973)."""
        powers, noise = self._coefficients(measurements) ** 2, self.noise(measurements)
        ridges = self.values.square().amax() * torch.logspace(-12, 0, _RIDGES, device=powers.device)
        lost = (ridge / (self.values**2 + ridge) for ridge in ridges.unbind())
        risks = torch.stack([(share * (share * powers - 2 * noise)).sum((1, 2, 3)) for share in lost])
        return _FOR_PICTURES * ridges[risks.argmin(0)][:, None, None, None]

    def is_dark(self, measurement: Tensor) -> bool:
        """Whether it has no more power where a scene would put it than where none could."""
        likely = self.values >= self.values.flatten()[::7].quantile(0.99)
        return bool(self._coefficients(measurement)[:, likely].square().mean() < 2 * self.noise(measurement))

    def _coefficients(self, measurements: Tensor) -> Tensor:
        return self.rows_out.mT @ measurements @ self.columns_out
