import copy

import pytest
import scipy.fft
import torch

from lensnet.optics.fourier import fast_length, from_cosine, power_spectrum, to_cosine
from lensnet.optics.framing import Framing
from lensnet.optics.operators import ChannelMix, Convolution, Gain, Operator, PlaneMix, Whitening, polynomial_windows
from lensnet.optics.separable import Separable
from lensnet.optics.surround import Surround
from lensnet.optics.tone import KNOTS, apply_curve, inverse_sensor_curve, sensor_curve
from lensnet.precomputed import Precomputed


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def kinds_of(base):
    return {kind for child in base.__subclasses__() for kind in (child, *kinds_of(child))}


def operators(channels, field, sensor, fft_size):
    """One of each kind, and all of them composed."""
    kinds = {
        "mix": ChannelMix(randn(channels, channels), field),
        "gain": Gain(randn(channels, *field)),
        "separable": Separable(*(randn(channels, *side) for side in zip(sensor, field, strict=True))),
        "one PSF": Convolution.of(randn(1, 1, *fft_size), field, sensor),
        "windows": Convolution.of(randn(4, channels, *fft_size), field, sensor, randn(4, *field)),
        "planes": Convolution.of(randn(4, channels, *fft_size), field, sensor),
        "grey planes": Convolution.of(randn(2, 1, *fft_size), field, sensor),
        "plane mix": PlaneMix(randn(4, 6), field),
        "whitening": Whitening(randn(*sensor)),
    }
    wider = Convolution.of(randn(1, 1, *fft_size), field, sensor)
    inner = Convolution.of(randn(1, channels, *fft_size), (field[0] - 2, field[1] - 1), sensor)
    kinds["surround"] = Surround(inner, (1, 1, *inner.field), wider, randn(1, *field))
    kinds["volume"] = kinds["whitening"] @ kinds["planes"] @ kinds["plane mix"]
    return kinds | {"camera": Gain(randn(1, *sensor)) @ kinds["windows"] @ kinds["gain"] @ kinds["mix"]}


@pytest.mark.parametrize("sizes", [((8, 8), (8, 8), (16, 16)), ((7, 12), (9, 5), (15, 17))])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_every_operator_has_its_sizes_and_its_adjoint(sizes, channels):
    made = operators(channels, *sizes)
    assert {type(operator) for operator in made.values()} == kinds_of(Operator)
    for name, operator in made.items():
        planes = {"planes": 4, "grey planes": 2, "plane mix": 6, "volume": 6}.get(name, 1)
        light = randn(2, planes * channels, *operator.sizes[0])
        measurement = randn(2, channels * (4 if name == "plane mix" else 1), *operator.sizes[1])
        assert (operator(light) * measurement).sum() == pytest.approx((light * operator.adjoint(measurement)).sum())
        with pytest.raises(ValueError, match="takes images of"):
            operator(light[..., 1:])
    with pytest.raises(ValueError, match="cannot follow"):
        made["gain"] @ Gain(randn(1, 3, 3))


def test_every_window_counts():
    psfs, windows, light = randn(2, 1, 12, 12), randn(2, 6, 6), randn(1, 1, 6, 6)
    apart = sum(
        Convolution.of(psf[None], (6, 6), (6, 6))(light * window) for psf, window in zip(psfs, windows, strict=True)
    )
    assert torch.allclose(Convolution.of(psfs, (6, 6), (6, 6), windows)(light), apart)


def test_each_plane_has_its_own_psf():
    psfs, volume = randn(3, 2, 12, 12), randn(1, 3, 2, 6, 6)
    apart = sum(Convolution.of(psf[None], (6, 6), (6, 6))(volume[:, plane]) for plane, psf in enumerate(psfs))
    assert torch.allclose(Convolution.of(psfs, (6, 6), (6, 6))(volume.flatten(1, 2)), apart)


@pytest.mark.parametrize(("fft_size", "psf_channels", "planes"), [((6, 8), 2, 1), ((7, 7), 1, 1), ((6, 7), 1, 3)])
def test_gradients_of_the_convolution_match_finite_differences(fft_size, psf_channels, planes):
    windows = polynomial_windows((4, 5), 3).double() if planes == 1 else None

    def both_ways(psfs, light, measurement):
        convolution = Convolution.of(psfs, (4, 5), (5, 4), windows)
        return convolution(light), convolution.adjoint(measurement)

    inputs = randn(3, psf_channels, *fft_size), randn(2, 2 * planes, 4, 5), randn(2, 2, 5, 4)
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


@pytest.mark.parametrize("adjoint", [False, True])
def test_terms_at_once_are_the_terms_one_by_one(adjoint):
    """A GPU and an exported graph take them at once."""
    torch.manual_seed(0)
    convolution = Convolution.of(torch.randn(4, 3, 12, 16), (7, 9), (8, 10), torch.randn(4, 7, 9))
    images = torch.randn(2, 3, *convolution.sizes[adjoint])
    at_once = convolution._transform_at_once(images, convolution.windows[:, None], adjoint, keep=True)
    torch.testing.assert_close(at_once, convolution.transform(images, adjoint, keep=True), atol=1e-4, rtol=1e-4)
