import copy

import pytest
import scipy.fft
import torch

from lensnet.optics.fourier import fast_length, from_cosine, power_spectrum, to_cosine
from lensnet.optics.framing import Framing
from lensnet.optics.operators import CameraOperator, Convolution, polynomial_windows
from lensnet.optics.tone import KNOTS, apply_curve, inverse_sensor_curve, sensor_curve
from lensnet.precomputed import Precomputed


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


@pytest.mark.parametrize(("field", "sensor", "canvas"), [((8, 8), (8, 8), (16, 16)), ((7, 12), (9, 5), (15, 17))])
@pytest.mark.parametrize("terms", [1, 6])
def test_the_adjoint_is_the_adjoint(field, sensor, canvas, terms):
    convolution = Convolution.of(randn(terms, 3, *canvas), polynomial_windows(field, terms).double(), sensor)
    operator = CameraOperator(randn(3, 3), randn(3, *field), convolution, randn(3, *sensor))
    light, measurement = randn(2, 3, *field), randn(2, 3, *sensor)
    assert (operator(light) * measurement).sum() == pytest.approx((light * operator.adjoint(measurement)).sum())


@pytest.mark.parametrize(("canvas", "psf_channels"), [((6, 8), 2), ((7, 7), 1)])
def test_gradients_of_the_convolution_match_finite_differences(canvas, psf_channels):
    windows = polynomial_windows((4, 5), 3).double()

    def both_ways(psfs, light, measurement):
        convolution = Convolution.of(psfs, windows, (5, 4))
        return convolution(light), convolution.adjoint(measurement)

    inputs = randn(3, psf_channels, *canvas), randn(2, 2, 4, 5), randn(2, 2, 5, 4)
    assert torch.autograd.gradcheck(both_ways, [tensor.requires_grad_() for tensor in inputs])


def test_the_cosine_transform_is_scipys():
    images = randn(2, 3, 7, 10)
    assert to_cosine(images).numpy() == pytest.approx(scipy.fft.dctn(images.numpy(), axes=(1, 2, 3), norm="ortho"))
    assert torch.allclose(from_cosine(to_cosine(images)), images)


def test_the_power_spectrum_keeps_row_noise_on_its_axis():
    power = power_spectrum(2 * torch.randn(64, 1, 32, 48) + torch.randn(64, 1, 32, 1))[0]
    assert power[:, 4:].mean() == pytest.approx(4, rel=0.05)
    assert power[:, 0].mean() == pytest.approx(4 + 48, rel=0.15)


def test_fast_lengths():
    assert [fast_length(n) for n in (1, 175, 312, 405)] == [8, 192, 320, 432]


def test_curves_invert_inside_and_beyond_their_range():
    values = torch.linspace(-0.2, 1.3, 60).view(1, 1, 1, -1)
    knots = torch.tensor([KNOTS])
    assert torch.allclose(apply_curve(apply_curve(values, knots, knots**1.5), knots**1.5, knots), values, atol=1e-4)
    assert torch.allclose(apply_curve(knots[None, :, None], knots, knots**2).flatten(), knots[0] ** 2, atol=1e-6)
    power = torch.tensor(0.45)
    assert torch.allclose(inverse_sensor_curve(sensor_curve(values, power), power), values, atol=1e-5)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_orienting_a_capture_can_be_undone(turns, mirrored):
    framing = Framing((4, 6), (4, 6), 3, (4, 6), (0, 0, 4, 6), 1, turns, mirrored, (2, 0, 1))
    capture = torch.rand(1, 3, 4, 6)
    assert framing.orient(capture).shape[2:] == framing.sensor
    assert torch.equal(framing.to_capture(framing.orient(capture)), capture)


def test_precomputed_values_follow_the_weights():
    module, kept = torch.nn.Linear(1, 1).eval(), Precomputed()
    with torch.no_grad():
        first = kept.get(module, module.weight.clone)
        assert kept.get(module, module.weight.clone) is first
        assert copy.deepcopy(kept).get(module, module.weight.clone) is not first
        module.weight += 1
        assert kept.get(module, module.weight.clone) == first + 1
    assert kept.get(module, module.weight.clone).requires_grad
