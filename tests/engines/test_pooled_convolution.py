"""A convolution, its ReLU and its pooling as one step."""

import pytest
import torch
from plain_pytorch import Apply, assert_same_weights, descend_, federated
from torch import nn
from torch.nn import functional

from fedgauge.engines.cpu.layers import pooled_convolution
from fedgauge.engines.cpu.layers.deferring import deferred
from fedgauge.errors import FedgaugeError
from fedgauge.models.seeding import seeded


@pytest.fixture(autouse=True)
def fixed_draws():
    with seeded(0):
        yield


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("rectifies", [False, True])
@pytest.mark.parametrize(
    ("shape", "units", "window", "padding", "bias"),
    [
        ((3, 1, 28, 28), 6, 5, 2, True),
        ((3, 6, 12, 12), 16, 5, 0, True),
        ((1, 3, 9, 12), 1, (2, 4), (0, 3), False),
        ((2, 10, 7, 8), 21, 3, 1, True),
        ((2, 4, 3, 2), 5, (7, 1), (4, 0), False),
    ],
)
def test_it_has_pytorchs_derivatives(shape, units, window, padding, bias, rectifies, create_graph):
    layer = nn.Conv2d(shape[1], units, window, padding=padding, bias=bias)
    module = nn.Sequential(layer, nn.ReLU() if rectifies else nn.Identity(), nn.MaxPool2d(2))
    x = torch.randn(shape, requires_grad=shape[1] > 1)
    leaves = [each for each in (x, *layer.parameters()) if each.requires_grad]

    def results(outputs):
        found = torch.autograd.grad(outputs.sin().sum(), leaves, create_graph=create_graph)
        if create_graph:
            found = torch.autograd.grad(sum(piece.square().sum() for piece in found), leaves)
        return outputs, *found

    with deferred([layer]):
        outputs = module(x)
    assert outputs.grad_fn.name() == "PooledConvolutionBackward"
    for found, expected in zip(results(outputs), results(module(x)), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


def test_ties_go_as_in_pytorch_and_nan_is_kept():
    layer, x = nn.Conv2d(1, 3, 1, bias=False), torch.randint(-1, 3, (2, 1, 6, 6)).float()
    module = nn.Sequential(layer, nn.ReLU(), nn.MaxPool2d(2))
    with deferred([layer]):
        outputs = module(x.requires_grad_())
    found, expected = ((y, torch.autograd.grad(y.sum(), x)) for y in (outputs, module(x)))
    torch.testing.assert_close(found, expected)
    x.data[0, 0, 1, 0] = torch.nan
    with deferred([layer]):
        assert module(x)[0, :, 0, 0].isnan().all()


def halved(maps):
    return functional.max_pool2d(maps, 2)


def with_reversed_gradient(maps):
    if maps.requires_grad:
        maps.register_hook(torch.neg)
    return halved(maps)


class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda context, x: 2 * x)
    backward = staticmethod(lambda context, errors: 2 * errors)


class GuidedReLU(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.relu())
    backward = staticmethod(lambda context, errors: errors.relu())


def after_a_first_use(maps):
    maps.relu_()
    return halved(maps)


JOINED = {
    "layers": nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(2, 2)),
    "functions": Apply(lambda maps: halved(functional.relu(maps))),
    "pooling first": Apply(lambda maps: torch.max_pool2d(maps, (2, 2)).tanh()),
    "in place": Apply(after_a_first_use),
    "an unused ReLU": Apply(lambda maps: (maps.relu(), halved(maps))[1]),
}
APART = {
    "used twice": Apply(lambda maps: halved(maps.relu()) + maps[..., :3, :3]),
    "in a list": Apply(lambda maps: halved(torch.cat([maps, maps]))[: len(maps)]),
    "hooked": Apply(with_reversed_gradient),
    "own function": Apply(lambda maps: halved(Doubling.apply(maps))),
    "own ReLU": Apply(lambda maps: halved(GuidedReLU.apply(maps))),
    "a ReLU without gradient": Apply(lambda maps: halved(torch.no_grad()(torch.relu)(maps))),
    "other pooling": nn.MaxPool2d(2, padding=1, stride=3),
    "dropping nothing": nn.Sequential(nn.Dropout2d(0), nn.MaxPool2d(2)),
}


@pytest.mark.parametrize("name", JOINED | APART)
def test_any_spelling_trains_as_in_pytorch(name, monkeypatch):
    calls, back = [], pooled_convolution._pass_back
    monkeypatch.setattr(pooled_convolution, "_pass_back", lambda *a: calls.append(1) or back(*a))
    flat = Apply(lambda maps: maps.view(len(maps), -1))
    model = nn.Sequential(nn.Conv2d(2, 6, 3), (JOINED | APART)[name], flat, nn.Linear(54, 2))
    x, y = torch.randn(12, 2, 8, 8), torch.arange(12) % 2
    assert_same_weights(federated(model, x, y).global_model(), descend_(model, x, y))
    assert bool(calls) == (name in JOINED)


class WithRarePath(nn.Module):
    """The trial on a few examples sees its maps only pooled."""

    def __init__(self, rare):
        super().__init__()
        self.convolve, self.rare, self.head = nn.Conv2d(2, 6, 3), rare, nn.Linear(54, 2)

    def forward(self, x):
        maps = self.convolve(x).relu()
        if len(x) > 10:
            maps = self.rare(maps)
        return self.head(halved(maps).flatten(1))


@pytest.mark.parametrize("mean", [torch.mean, torch.no_grad()(torch.mean)])
def test_maps_that_are_needed_after_all_are_computed(mean):
    model = WithRarePath(lambda maps: maps - mean(maps, 1, keepdim=True))
    x, y = torch.randn(12, 2, 8, 8), torch.arange(12) % 2
    assert_same_weights(federated(model, x, y).global_model(), descend_(model, x, y))


def test_an_unforeseen_autograd_function_does_not_lose_the_gradient_in_silence():
    x, y = torch.randn(12, 2, 8, 8), torch.arange(12) % 2
    with pytest.raises(FedgaugeError, match=r"clone\(\)"):
        federated(WithRarePath(Doubling.apply), x, y)
    model = WithRarePath(lambda maps: Doubling.apply(maps.clone()))
    assert_same_weights(federated(model, x, y).global_model(), descend_(model, x, y))
