"""From pictures of a point source at several places to a camera whose PSF changes across the field.

Each pixel of the PSF is interpolated over the field, from the pictures in which it fell on the sensor, by Gaussian
process regression. The principal components of that change are the convolution's terms (Yanny et al. 2020).
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lensnet.optics.camera import Camera, CameraLayout
from lensnet.optics.fourier import Size, fast_length, size_of
from lensnet.optics.framing import Framing
from lensnet.optics.point_source import clean_psf, psf_kernel
from lensnet.optics.registration import LEAST_SPREAD, overlaps
from lensnet.optics.resampling import pixel_centres

_MARGIN = 0.08  # of the frame: light from just outside it reaches the sensor too
_FEATURES, _MOST_TERMS = 16, 8  # of the interpolation, and of the convolution, whose time grows with them
_FAINTEST_TERM = 0.01  # of the central PSF
# These were chosen on the calibrated DiffuserCam: the prior's correlation length in steps of the grid, the ridge, and
# what remains of the error that is assumed of one PSF.
_LENGTH, _RIDGE, _PSF_ERROR = 8.0, 1e-6, 0.12


def field_camera(pictures: Sequence[Tensor], places: Tensor, framing: Framing, level: float) -> Camera:
    """From C x H x W pictures at one exposure, and the N x 2 rows and columns of their points in that frame.

    `level` is the mean light to which scenes are brought.
    """
    sensor = size_of(pictures[0])
    margins = torch.tensor([round(_MARGIN * length) for length in sensor])
    rows, columns = (torch.tensor(sensor) + 2 * margins).tolist()
    reach = torch.maximum(places, torch.tensor(sensor) - places).amax(0)
    height, width = map(fast_length, (torch.tensor(sensor) + margins + reach).tolist())
    psfs, central = _cleaned(pictures, framing.channels), int((places - places.mean(0)).norm(dim=1).argmin())
    measured, everywhere = _features(places + margins, (rows, columns)).split([len(places), rows * columns])
    change = everywhere - everywhere[rows // 2 * columns + columns // 2]

    gains = _gains(psfs, places, central)
    brightness = gains * _tints(pictures, psfs, central) if psfs.shape[1] < framing.channels else gains
    falloff = (change @ _inverse(measured.T @ measured) @ measured.T @ brightness.log().double()).exp().float()
    terms = _regress(psfs / gains[..., None, None], places + margins, measured, (height, width))
    axial = torch.tensordot((everywhere - change)[0].float(), terms, 1)
    windows, terms = _principal_terms(change, terms, axial)
    camera = Camera(
        framing,
        CameraLayout((-int(margins[0]), -int(margins[1]), rows, columns), 1, level, True, _PSF_ERROR),
        psfs=torch.cat([axial[None], terms]) / axial.sum((1, 2), keepdim=True),
        windows=torch.cat([torch.ones(1, rows * columns), windows]).view(-1, rows, columns),
        falloff=falloff.T.reshape(-1, rows, columns),
    )
    throughput = float(camera.operator()(torch.ones(1, 1, rows, columns)).mean())
    return camera.but(replace(camera.layout, level=level * throughput))


def _cleaned(pictures: Sequence[Tensor], channels: int) -> Tensor:
    """As one picture, so that they keep their brightness against each other.

    The floor that `clean_psf` takes off lies at the bottom of the noise, and what it leaves would pass for a glow.
    """
    joined = clean_psf(torch.cat(list(pictures), 1), channels)
    floor = F.avg_pool2d(joined, 8).flatten(1).quantile(0.1, dim=1)[:, None, None]
    return torch.stack((joined - floor).chunk(len(pictures), 1))


def _tints(pictures: Sequence[Tensor], psfs: Tensor, central: int) -> Tensor:
    """N x C: the colour of each grey pattern against the central one's. Filters change with the light's angle."""
    patterns = psfs - psfs.mean((2, 3), keepdim=True)
    levels = torch.stack([(one * pattern).sum((1, 2)) for one, pattern in zip(pictures, patterns, strict=True)])
    shares = levels / levels.mean(1, keepdim=True)
    is_lit = shares[central] > 0.1 * shares[central].max()  # a coloured source leaves some channels only noise
    return torch.where(is_lit, shares / shares[central], 1).nan_to_num(1).clamp(0.2, 5)


def _gains(psfs: Tensor, places: Tensor, central: int) -> Tensor:
    """N x C: the brightness of each against the central one, where they show the same. It falls off as a factor."""
    shifts = (places - places[central]).round().long().tolist()
    parts = (overlaps(psf, psfs[central], *shift) for psf, shift in zip(psfs, shifts, strict=True))
    ratios = torch.stack([own.square().sum((1, 2)) / other.square().sum((1, 2)) for own, other in parts])
    return ratios.sqrt().nan_to_num(1, 1).clamp(0.02, 50)


def _features(places: Tensor, field: Size) -> Tensor:
    """Smooth functions of position, the leading eigenfunctions of the prior: at the places, then at every pixel."""
    low, high = places.double().aminmax(dim=0)
    step = (high - low).clamp(min=LEAST_SPREAD * max(field)) / max(math.sqrt(len(places)) - 1, 2)
    pixels = (pixel_centres(field).flatten(1).T - 0.5).double().clamp(low - step / 2, high + step / 2)
    points = torch.cat([places, pixels]) / (_LENGTH * step)
    covariance = torch.cdist(points, points[: len(places)]).square_().mul_(-0.5).exp_()
    values, vectors = (part[..., -_FEATURES:] for part in torch.linalg.eigh(covariance[: len(places)]))
    return covariance @ (vectors / (values.relu() + 1e-3 * _RIDGE).sqrt())


def _inverse(normal: Tensor) -> Tensor:
    return torch.linalg.inv(normal + _RIDGE * torch.eye(normal.shape[-1]))


def _regress(psfs: Tensor, places: Tensor, features: Tensor, fft_size: Size) -> Tensor:
    """The ridge regression of each pixel of the kernels on N x R features: R x C x the FFT's size."""
    sums = features.new_zeros(features.shape[1], psfs.shape[1], *fft_size)
    # A pixel was seen if its row and its column were, so few pixels have normal equations of their own.
    rows, columns = (
        ((torch.arange(length) + places[:, axis, None]) % length <= psfs.shape[2 + axis] - 1).double()
        for axis, length in enumerate(fft_size)
    )
    for psf, place, own, down, across in zip(psfs, places.tolist(), features, rows, columns, strict=True):
        sums.addcmul_(own[:, None, None, None], psf_kernel(psf, fft_size, place) * down[:, None] * across)
    (rows, row_kinds), (columns, column_kinds) = (seen.unique(dim=1, return_inverse=True) for seen in (rows, columns))
    for kind, down in enumerate(rows.T):
        inverses = _inverse(torch.einsum("n,nk,nr,ns->krs", down, columns, features, features))[column_kinds]
        sums[:, :, row_kinds == kind] = torch.einsum("xrs,scyx->rcyx", inverses, sums[:, :, row_kinds == kind])
    return sums.float()


def _principal_terms(windows: Tensor, terms: Tensor, central: Tensor) -> tuple[Tensor, Tensor]:
    """Few windows (as rows) and terms, with nearly the same sum of products as these windows (as columns) and terms."""
    basis, mixing = torch.linalg.qr(windows / math.sqrt(len(windows)))
    mixed = mixing.float() @ terms.flatten(1)
    powers, vectors = (part.flip(-1) for part in torch.linalg.eigh((mixed @ mixed.T).double()))
    kept = vectors[:, : min(int((powers > (_FAINTEST_TERM * central.norm()) ** 2).sum()), _MOST_TERMS)]
    return (basis @ kept).T.float() * math.sqrt(len(windows)), (kept.T.float() @ mixed).unflatten(1, central.shape)
