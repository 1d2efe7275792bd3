import pytest
import torch
from torch import nn

import fedgauge as fg
from fedgauge.engines.cpu.layers import sparse_convolution, sparse_linear
from fedgauge.engines.cpu.layers.mode import QuickLayers
from fedgauge.models.seeding import seeded


def steps_behind(node):
    earlier = (steps_behind(before) for before, _ in node.next_functions if before)
    return {node.name().removesuffix("Backward")}.union(*earlier)


def compare(module, x, create_graph=False):
    """Checks outputs and derivatives against PyTorch's, and returns the steps that ran."""
    leaves = [tensor for tensor in (x, *module.parameters()) if tensor.requires_grad]

    def results(outputs):
        found = torch.autograd.grad(outputs.sin().sum(), leaves, create_graph=create_graph)
        if create_graph:
            found = torch.autograd.grad(sum(piece.square().sum() for piece in found), leaves)
        return outputs, *found

    with QuickLayers():
        outputs = module(x)
    plain = module(x)
    assert outputs.stride() == plain.stride()
    for found, expected in zip(results(outputs), results(plain), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5 * expected.abs().max().item())
    return steps_behind(outputs.grad_fn)


@pytest.fixture(autouse=True)
def fixed_draws():
    with seeded(0):
        yield


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("step", "shape", "units", "window", "padding"),
    [
        ("SpectralConvolution", (7, 32, 14, 14), 64, 5, 2),
        ("SpectralConvolution", (9, 48, 13, 16), 32, (4, 7), (0, 3)),
        ("SpectralConvolution", (5, 16, 5, 6), 16, (7, 5), (8, 2)),
        ("DirectConvolution", (3, 1, 28, 28), 32, 5, 2),
        ("DirectConvolution", (1, 3, 9, 12), 16, (2, 4), (0, 1)),
        ("DirectConvolution", (3, 1, 9, 11), 6, 5, 2),
        ("DirectConvolution", (2, 2, 7, 5), 1, (3, 1), (4, 0)),
        ("DirectConvolution", (3, 6, 8, 9), 13, 3, 0),
        ("DirectConvolution", (3, 10, 8, 9), 20, 5, (0, 1)),
    ],
)
def test_convolutions_agree_with_pytorch(step, shape, units, window, padding, bias, layout):
    layer = nn.Conv2d(shape[1], units, window, padding=padding, bias=bias).to(memory_format=layout)
    x = torch.randn(shape, requires_grad=shape[1] > 3)
    assert step in compare(layer, x)


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize(
    ("channels", "window", "padding", "bias"),
    [(16, (3, 3), (1, 1), True), (11, (2, 5), (0, 3), False), (32, (5, 5), (2, 2), True)],
)
def test_a_convolution_skips_zeros_only_if_there_are_many(
    monkeypatch, channels, window, padding, bias, pooled
):
    calls, spread = [], sparse_convolution._spread_errors
    monkeypatch.setattr(sparse_convolution, "_spread_errors", lambda *a: calls.append(spread(*a)))
    layer = nn.Conv2d(channels, 7, window, padding=padding, bias=bias)
    module = nn.Sequential(layer, nn.MaxPool2d(2), nn.ReLU()) if pooled else layer
    compare(module, torch.randn(3, channels, 9, 12, requires_grad=True))
    assert len(calls) == pooled


@pytest.mark.parametrize("rectified", [True, False])
@pytest.mark.parametrize(("rows", "bias"), [(1, True), (70, False)])
def test_a_linear_layer_skips_zeros_only_if_there_are_many(monkeypatch, rows, bias, rectified):
    calls, add_up = [], sparse_linear._add_up_rows
    monkeypatch.setattr(sparse_linear, "_add_up_rows", lambda *a: calls.append(add_up(*a)))
    module = nn.Sequential(nn.Linear(448, 301, bias), nn.ReLU(True) if rectified else nn.Identity())
    compare(module, torch.randn(rows, 448, requires_grad=True))
    assert len(calls) == 2 * rectified


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [32, 3, 20])
def test_pooling_treats_ties_and_nan_as_pytorch_does(channels, layout):
    x = torch.randint(4, (3, channels, 6, 10)).float().contiguous(memory_format=layout)
    x.masked_fill_(torch.rand(x.shape) < 0.1, torch.nan).requires_grad_()
    with QuickLayers():
        outputs = nn.functional.max_pool2d(x, 2)
    errors = torch.randn(outputs.shape)
    found, expected = (
        (y, torch.autograd.grad(y, x, errors)) for y in (outputs, torch.max_pool2d(x, 2))
    )
    assert "Pooling" in steps_behind(outputs.grad_fn)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_cnn_has_pytorchs_first_and_second_derivatives(create_graph):
    model = fg.models.cnn((1, 12, 12), 3).to(memory_format=torch.channels_last)
    steps = compare(model, torch.randn(6, 1, 12, 12), create_graph)
    assert steps >= {"DirectConvolution", "Pooling", "SpectralConvolution", "SparseLinear"}


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Conv2d(32, 32, 5, stride=2),
        lambda: nn.Conv2d(32, 32, 5, dilation=2),
        lambda: nn.Conv2d(32, 32, 5, groups=8),
        lambda: nn.MaxPool2d(3),
        lambda: nn.MaxPool2d(2, stride=1),
        lambda: nn.MaxPool2d(2, padding=1),
        lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 0, 0)), nn.MaxPool2d(2, ceil_mode=True)),
    ],
)
def test_other_settings_are_left_to_pytorch(build):
    x = torch.randn(4, 32, 12, 12).contiguous(memory_format=torch.channels_last).requires_grad_()
    assert not compare(build(), x) & {"Pooling", "SpectralConvolution", "SparseConvolution"}


@pytest.mark.parametrize("shape", [(2, 2, 8, 8), (2, 1, 3, 8)])
def test_images_that_do_not_fit_are_refused(shape):
    with QuickLayers(), pytest.raises(RuntimeError, match=r"channels|Kernel size"):
        nn.Conv2d(1, 16, 5)(torch.randn(shape))
