"""A scene at another distance than a camera was calibrated for: its PSF is the same pattern, at another scale."""

import math

import torch
from torch import Tensor

from lensnet.optics.fourier import Size, cosine_frequencies, from_cosine, size_of
from lensnet.optics.operators import Gain, Operator
from lensnet.optics.point_source import speckle
from lensnet.optics.registration import peak_offset
from lensnet.optics.resampling import pixel_centres, sample
from lensnet.optics.separable import Separable
from lensnet.solvers.conjugate import ConjugateGradients
from lensnet.solvers.deconvolver import Deconvolver

_SCALES = torch.linspace(0.9, 1.1, 41)
_SPECKLE, _MISFIT = (0.05, 0.25), (0.02, 0.12)  # cycles a pixel in which each is read
_LEAST_SHIFT = 1.4  # pixels at the frame's edge: twice the scatter of the speckle's reading in DiffuserCam captures
_CLEAR_SPECKLE = 3.0  # standard deviations
_MOST_MISFIT = 0.75  # of the misfit at the usual scale


def zooming(scale: float, size: Size, device: torch.device) -> Operator:
    """About the frame's centre. Edges extend outwards."""

    def matrix(length: int) -> Tensor:
        places = pixel_centres((length, 1))
        places[0] = (places[0] - length / 2) / scale + length / 2
        return sample(torch.eye(length)[:, None, :, None], places).view(1, length, length).mT.to(device)

    return Separable(*map(matrix, size))


class Refocus:
    def __init__(self, inverse: Deconvolver) -> None:
        self.inverse, self.optics, camera = inverse, inverse.kept(Deconvolver.operator), inverse.camera
        psf = camera.point_image().mean(0, keepdim=True)[None]
        zoomed = [zooming(scale, camera.sensor, psf.device)(psf) for scale in _SCALES.tolist()]
        self.patterns = speckle(torch.cat(zoomed), *_SPECKLE)
        frequencies = cosine_frequencies(camera.sensor).to(camera.noise)
        self.weights = ((frequencies > _MISFIT[0]) & (frequencies < _MISFIT[1])) / camera.noise[0]

    def find_scale(self, measurement: Tensor) -> float:
        """1 unless another explains it far better. The speckle of its spectrum says where to look, at little cost."""
        likeness = self.patterns @ speckle(measurement, *_SPECKLE)[0]
        scale = float(_SCALES[likeness.argmax()])
        shift = abs(scale - 1) * max(size_of(measurement)) / 2
        if shift < _LEAST_SHIFT or not likeness.max() * math.sqrt(self.patterns.shape[1]) > _CLEAR_SPECKLE:
            return 1
        usual, misfit = self._misfit(measurement, 1), self._misfit(measurement, scale)
        if misfit > usual:
            return 1
        for step in (0.01, 0.004):
            before, after = (self._misfit(measurement, scale + way) for way in (-step, step))
            scale += step * float(peak_offset(-before, -misfit, -after).clamp(-1.5, 1.5))
            misfit = self._misfit(measurement, scale)
        return scale if misfit < _MOST_MISFIT * usual else 1

    def undone(self, measurement: Tensor, scale: float) -> Tensor:
        """What a larger pattern sent past the sensor's edge is filled in, as the camera predicts it."""
        if scale < 1:
            return self._zoom(1 / scale)(measurement)
        solver = self._solved(measurement, scale, 25)
        return self.optics(solver.estimate) + self._zoom(1 / scale)(from_cosine(solver.residual))

    def _misfit(self, measurement: Tensor, scale: float) -> Tensor:
        return (self._solved(measurement, scale, 8).residual[0, 0].square() * self.weights).sum()

    def _solved(self, measurement: Tensor, scale: float, steps: int) -> ConjugateGradients:
        """Whichever of the two is enlarged, so that nothing is needed from beyond the sensor."""
        if scale < 1:
            return self.inverse.first_steps(self.optics, self.undone(measurement, scale), steps)
        return self.inverse.first_steps(self._zoom(scale) @ self.optics, measurement, steps)

    def _zoom(self, scale: float) -> Operator:
        """The sensor's own shading and dust stay where they are."""
        flat = self.inverse.camera.flat
        zoom = zooming(scale, size_of(self.weights), self.weights.device)
        return Gain(flat) @ zoom @ Gain(1 / flat.clamp(min=1e-3)) if flat.numel() else zoom
