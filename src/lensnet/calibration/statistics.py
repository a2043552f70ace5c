"""What reconstruction needs beside the optics: the noise, the scenes' spectrum, and what all scenes share."""

from typing import cast

import torch
from torch import Tensor

from lensnet.calibration.field_of_view import support_map
from lensnet.optics.camera import Camera
from lensnet.optics.fourier import cosine_frequencies, power_spectrum, to_cosine
from lensnet.optics.resampling import sample
from lensnet.solvers.prior import Prior, PriorWeights

_CHUNK = 8
_WEIGHTS = PriorWeights(spectrum=0.1, tv=2.0, edge=0.02)  # where tuning starts; the best on DiffuserCam pairs


def measure_scenes(camera: Camera, shrunk: Tensor) -> Prior:
    pictures = camera.to_field(shrunk)
    light, support = camera.to_light(pictures), support_map(pictures, camera.framing.region, camera.framing.scene_size)
    mean = light.mean((0, 2, 3))[:, None, None] / support.mean()
    power = power_spectrum(light - support * mean)
    return Prior(_WEIGHTS, mean, power + 0.01 * power[:1], support)  # grey scenes so far do not rule colour out


def measure_noise(camera: Camera, predicted: Tensor, measured: Tensor, unseen: slice) -> None:
    """The spectrum of a typical pair's error, raised to that of the pairs that the camera was not fitted to."""
    residuals = measured - predicted
    size = residuals.square().mean((1, 2, 3)) / measured.square().mean((1, 2, 3))
    # The worst pairs err through clipped scenes, which says nothing of how far a capture can be trusted.
    typical = size <= size.quantile(0.6)
    noise = power_spectrum(residuals[typical])

    whitened = to_cosine(residuals).square() / noise
    frequencies = cosine_frequencies(camera.sensor)
    middle = whitened[..., (frequencies > 0.02) & (frequencies < 0.1)].mean((1, 2))
    camera.noise = noise * (middle[unseen].median() / middle.median()).clamp(1, 4) ** (
        1 / (1 + (frequencies / 0.1) ** 2)
    )

    # Shot noise grows with brightness.
    fine = whitened[..., frequencies > 0.25].mean((1, 2))
    brightness = measured.mean((1, 2, 3))
    slope = (((brightness - brightness.mean()) * fine).mean() / brightness.var(correction=0).clamp(min=1e-9)).relu()
    camera.noise_growth = torch.stack([(fine.mean() - slope * brightness.mean()).clamp(min=0.05), slope])


def fit_output_correction(camera: Camera, shrunk: Tensor, scenes: Tensor) -> None:
    """Regress each pixel of the scenes on their pictures, drawn towards the plain picture (on the field) or to none."""
    positions = cast(Tensor, camera.scene_positions())
    on_field = ((positions > 0) & (positions < torch.tensor(camera.field)[:, None, None])).all(0)
    # Sums over pairs of the products of: picture, its mean, and the scene's departure from the picture.
    sums = torch.zeros(5, *scenes.shape[1:])
    for small, large in zip(shrunk.split(_CHUNK), scenes.split(_CHUNK), strict=True):
        pictures = camera.to_field(small)
        detail, mean = sample(pictures, positions) * on_field, camera.visible(pictures).mean((2, 3), keepdim=True)
        error = large - detail
        for total, (a, b) in zip(
            sums, [(detail, detail), (detail, mean), (mean, mean), (detail, error), (mean, error)], strict=True
        ):
            total += (a * b).sum(0)
    dd, dm, mm, de, me = sums
    dd, mm = dd + 0.5, mm + torch.where(on_field, 0.5, 1e-3)
    determinant = dd * mm - dm * dm
    camera.output_correction = torch.stack(
        [on_field + (de * mm - me * dm) / determinant, (me * dd - de * dm) / determinant]
    )
