"""lensnet's parts inside your own PyTorch code: the camera operator, a solver, a metric and the paper's network.

python examples/own_network.py [STEPS]
"""

import sys

import torch
from torch import nn

from lensnet.metrics.fidelity import psnr
from lensnet.networks.lensnet import LensNet, LensNetSettings
from lensnet.optics.point_source import psf_convolution
from lensnet.simulation.masks import diffuser_psf
from lensnet.simulation.scenes import procedural_scene
from lensnet.solvers.wiener import Wiener

SIZE = (32, 32)


def make(psf: torch.Tensor) -> nn.Module:
    """A Wiener filter, then three convolutions. `lensnet benchmark --methods own_network:make` trains this too."""
    channels = len(psf)
    return nn.Sequential(
        Wiener(psf / psf.sum((1, 2), keepdim=True)),
        nn.Conv2d(channels, 24, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(24, 24, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(24, channels, 3, padding=1),
    )


def main(steps: int = 300) -> None:
    torch.manual_seed(0)
    psf = diffuser_psf(SIZE).expand(3, -1, -1)
    scenes = torch.stack([procedural_scene(SIZE) for _ in range(216)])
    captures = psf_convolution(psf)(scenes) + 0.002 * torch.randn_like(scenes)

    lensnet = LensNet(SIZE, settings=LensNetSettings(width=8, depth=2))
    lensnet.start_from(psf)
    for name, network in (("Your network", make(psf)), ("LensNet", lensnet)):
        optimizer = torch.optim.Adam(network.parameters(), 3e-3)
        for _ in range(steps):
            batch = torch.randint(200, (4,))
            optimizer.zero_grad()
            nn.functional.mse_loss(network(captures[batch]), scenes[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            print(f"{name}: {psnr(network.eval()(captures[200:]), scenes[200:]).mean():.1f} dB on unseen scenes")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
