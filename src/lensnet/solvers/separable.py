"""The solvers on a separable mask. Its singular vectors do what the Fourier transform does for a convolution."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from lensnet.optics.camera import mean_level
from lensnet.optics.fourier import cosine_basis, mix_channels
from lensnet.optics.separable import COLOURS, SeparableCamera
from lensnet.precomputed import Precomputed
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver
from lensnet.solvers.iteration import iterate
from lensnet.solvers.noise import DARK_SHARE
from lensnet.solvers.prior import LEVEL
from lensnet.solvers.tikhonov import Tikhonov

_STEPS = 15


class SeparableDeconvolver(Deconvolver):
    camera: SeparableCamera

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._tikhonov = Precomputed[Tikhonov]()

    def tikhonov(self) -> Tikhonov:
        mask = self.camera.mask()
        return self._tikhonov.get(self, lambda: Tikhonov(*mask.sizes).fit(mask))

    def check(self, capture: Tensor, name: str) -> None:
        self.camera.check(capture, name)

    def is_dark(self, measurement: Tensor) -> bool:
        return self.tikhonov().is_dark(measurement)

    def solve(self, measurements: Tensor, start: Tensor | None = None) -> Iterator[tuple[float, Tensor]]:
        if self.settings.method == "admm":
            self.camera.convolution()  # refuses: its steps are in closed form only for one
        if self.settings.method not in ("auto", "wiener"):
            yield from super().solve(measurements, start)
        elif self.settings.method == "wiener":
            yield 1.0, self.tikhonov()(measurements, max(self.settings.strength, 1e-6))
        else:
            scale, steps = (
                mean_level(light := self.tikhonov()(measurements)) / LEVEL,
                self.settings.iterations or _STEPS,
            )
            for count, estimate in iterate(self._solver(measurements / scale, light / scale), steps, 0):
                yield count / steps, estimate * scale

    def _solver(self, measurements: Tensor, start: Tensor) -> ConjugateGradients:
        """Preconditioned by the Hessian's diagonal over the singular vectors."""
        inverse, weights = self.tikhonov(), self.prior.weights.of(self.settings.prior_name)
        noise = max(self.settings.strength, 1e-4) * inverse.noise(measurements)
        planes = [COLOURS.index(colour) for colour in range(3)]
        colours, rows, columns = (cosine_basis(n, start.device) for n in start.shape[1:])
        rows, columns = rows @ inverse.rows_in[planes], columns @ inverse.columns_in[planes]
        precision = mix_channels(colours.T**2, self.prior.precision(weights)) + DARK_SHARE * weights.negative
        information = (
            start.new_tensor([COLOURS.count(n) for n in range(3)])[:, None, None] * inverse.values[planes] ** 2
        )
        gains = 1 / (information / noise + rows.mT**2 @ precision @ columns**2)
        unseen = 1 / precision.mean()  # for a scene with more rows or columns than the sensor

        def precondition(spectra: Tensor) -> Tensor:
            seen = rows.mT @ mix_channels(colours.T, spectra) @ columns
            return mix_channels(colours, rows @ ((gains - unseen) * seen) @ columns.mT) + unseen * spectra

        return ConjugateGradients(
            self.operator(),
            measurements,
            start,
            noise=noise,
            prior=self.prior,
            weights=weights,
            precondition=precondition,
        )
