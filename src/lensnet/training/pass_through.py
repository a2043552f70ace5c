"""First weights with which each published network gives its own physical estimate, so that training need only mend it.

A band travels as two channels, s and -s. The difference of their ReLUs, or of their GELUs, is s again.
"""

import math
from functools import singledispatch
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensnet.networks.blocks import ChannelNorm, ReconstructionBlock
from lensnet.networks.flatnet import FlatNet, TikNet
from lensnet.networks.gan import LenslessGan
from lensnet.networks.lensnet import LensNet
from lensnet.networks.on_camera import BLACK, RIDGE, WHITE, wiener_kernel
from lensnet.networks.udn import Udn

_ANCHOR = 64.0  # a bias so far above the features that a norm divides by a constant; bfloat16 would lose them in it
_SPAN = WHITE - BLACK
_LOGIT_SPAN, _LOGIT_BLACK = 4 * _SPAN, 4 * (BLACK - 0.5)  # before a sigmoid, whose slope is a quarter
_FAINT = 0.2  # the PSF's peak among the features: a kernel must be still more linear than a picture
_LEAST_VARIANCE = 0.05
_UDN_STEP = 1.5  # over the PSF's greatest power; at 2 descent diverges

Layer = tuple[nn.Conv2d, Any]  # a convolution and the norm after it


@torch.no_grad()
def pass_through(network: Any, psf: Tensor, frames: Tensor) -> None:
    """`psf` passes its band at a gain near 1, and `frames` are some that the network will be given."""
    if hasattr(network, "start_from"):
        network.start_from(psf)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None  # the plain mean
    network.train()(frames)
    network.eval()
    for norm in norms:  # a channel that happens to be faint would learn at many times the rate
        norm.get_buffer("running_var").clamp_(min=_LEAST_VARIANCE)
    if isinstance(network, Udn) or network.settings.width >= 2 * len(psf):
        _connect(network, psf)


@singledispatch
def _connect(network: nn.Module, psf: Tensor) -> None:
    """Any other network keeps its random weights."""


@_connect.register
def _(network: LenslessGan, psf: Tensor) -> None:
    """It has no estimate, and starts from grey."""
    _carry(network.head, torch.zeros(len(psf), 1), (BLACK + WHITE) / 2)


@_connect.register
def _(network: LensNet, psf: Tensor) -> None:
    pairs = _pairs(len(psf))
    encoder = [layer for stage in network.encoder.stages for layer in _layers(stage)]
    _chain([*encoder, *_layers(network.decoder.stages[-1])], pairs, pairs)
    lost_mean = _spread_psf(network, psf)
    _carry(network.head, _SPAN * (1 + RIDGE) * pairs.T, BLACK + _SPAN * 0.25 * lost_mean)
    for fusion in network.fusions:
        fusion.get_parameter("log_delta").fill_(math.log(RIDGE))


@_connect.register(TikNet)
@_connect.register(FlatNet)
def _(network: Any, psf: Tensor) -> None:
    (unet, head), pairs = network.enhancer, _pairs(len(psf))
    block = head.out_channels // len(psf)  # FlatNet's 2x2 pixels go as their mean
    bands = torch.eye(len(psf)).repeat_interleave(block, 1)
    _chain([*_layers(unet.encoders[0]), *_layers(unet.decoders[-1])], pairs @ bands / block, pairs)
    _carry(head, _LOGIT_SPAN * bands.T @ pairs.T, _LOGIT_BLACK)


@_connect.register
def _(network: Udn, psf: Tensor) -> None:
    """Each stage is a step of gradient descent: u = y - A x, and x += A' u, with x kept as a logit.

    That is slow, so the first copy of the PSF is made the Wiener filter, and takes one whole step.
    """
    network.psfs[:, 0] = (wiener := wiener_kernel(psf)) / wiener.max()
    width, pairs = network.settings.width, _pairs(network.settings.width)
    sizes = torch.stack([wiener, *[psf] * (width - 1)]).abs().sum((2, 3)).mean(1)  # it divides its PSFs by these
    steps = torch.full((len(network.primals), width), _UDN_STEP / float(torch.fft.rfft2(psf).abs().max()) ** 2)
    steps[:, 0], steps[0, 0] = 0, 1
    dual = torch.cat([-sizes.diag() / _LOGIT_SPAN, -torch.eye(width), torch.ones(width, 1)], 1)
    primals = [(_LOGIT_SPAN * sizes * step).diag() for step in steps]
    updates: list[Any] = [*network.duals, *network.primals]
    for (first, _, last), change in zip(updates, [dual] * len(steps) + primals, strict=True):
        first.weight[:, :width] *= sizes[:, None, None]
        _carry(first, pairs @ change)
        _carry(last, pairs.T)
    _carry(network.denoiser[1], torch.zeros(1, 1), _LOGIT_BLACK)


def _spread_psf(network: LensNet, psf: Tensor) -> bool:
    """Make the PSF, binned, the kernel of every channel at every scale. Returns whether pictures lose their mean."""
    bands, given = len(psf), network.psf()
    reads, unit = (
        _FAINT * torch.eye(bands) / given.max(),
        psf.max() / _FAINT,
    )  # the kernel is `unit` times what is carried
    for stage in network.mask.encoder.stages:
        (first, first_norm), (last, norm) = _layers(stage)
        width, rectified = last.out_channels, isinstance(norm, nn.BatchNorm2d)
        pairs = _pairs(bands).repeat(width, 1)[: width - width % 2]
        _carry_through(first, first_norm, pairs @ reads)
        _carry_through(last, norm, pairs @ _pairs(bands).T)
        # Near 0 a GELU halves its input. A ReLU needs an offset, and the Wiener filter then divides the mean away.
        gains = unit * (1 if rectified else 2) * F.pad(pairs.sum(1), (0, width % 2))
        offset = float(psf.min().abs()) * rectified
        norm.weight *= gains
        norm.bias.copy_(norm.bias * gains + offset)
        reads, unit, psf = _pairs(bands).T.abs() / unit, 2 * unit, 4 * F.avg_pool2d(psf, 2)
    return rectified


def _pairs(bands: int) -> Tensor:
    """From bands to their pairs of channels. Its transpose goes back."""
    return torch.kron(torch.eye(bands), torch.tensor([[1.0], [-1.0]]))


def _layers(stage: nn.Module) -> list[Layer]:
    """A reconstruction block is left out: it starts as the identity."""
    inner = {layer for block in stage.modules() if isinstance(block, ReconstructionBlock) for layer in block.modules()}
    kinds = nn.Conv2d, ChannelNorm, nn.BatchNorm2d, nn.GroupNorm
    layers: list[Any] = [layer for layer in stage.modules() if isinstance(layer, kinds) and layer not in inner]
    return list(zip(layers[::2], layers[1::2], strict=True))


def _chain(layers: list[Layer], entry: Tensor, pairs: Tensor) -> None:
    for place, (convolution, norm) in enumerate(layers):
        _carry_through(convolution, norm, pairs @ pairs.T if place else entry)


def _carry(convolution: Any, matrix: Tensor, bias: float = 0.0) -> None:
    """Its first outputs become `matrix` times its first inputs, pixel by pixel."""
    (rows, columns), middle = matrix.shape, convolution.kernel_size[0] // 2
    convolution.weight[:rows] = 0
    convolution.weight[:rows, :columns, middle, middle] = matrix
    convolution.bias[:rows] = bias


def _carry_through(convolution: Any, norm: Any, matrix: Tensor) -> None:
    """As `_carry`, and the norm leaves those outputs as they are."""
    _carry(convolution, matrix)
    if isinstance(norm, nn.BatchNorm2d):
        norm.get_buffer("running_mean")[: len(matrix)], norm.get_buffer("running_var")[: len(matrix)] = 0, 1
        return
    # The other channels come in opposite pairs too, so that they leave the mean alone, and at He's scale.
    others = convolution.weight[len(matrix) :]
    others[1::2], convolution.bias[len(matrix) :] = -others[:-1:2], 0
    others *= math.sqrt(6)
    anchors = torch.tensor([1.0, 1, -1, -1]).repeat(len(norm.weight))[: len(norm.weight)]  # alike within each pair
    anchors = _ANCHOR * (anchors - anchors.mean()) / anchors.std(correction=0)
    convolution.bias += anchors
    norm.weight.fill_(_ANCHOR)
    norm.bias.copy_(-anchors)
