"""A model reaches the fused engine by what it computes, and is otherwise told why not."""

import copy
import random

import numpy as np
import pytest
import torch
from plain_pytorch import assert_same_weights, descend_, federated
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import fedgauge as fg
from fedgauge.algorithms import FedAvg, FedRep
from fedgauge.engines.cpu.fused import steps
from fedgauge.engines.cpu.fused.tracing import trace
from fedgauge.models.seeding import seeded

with seeded(0):
    X, Y = torch.randn(12, 2, 3), torch.arange(12) % 2
LOG, OUTSIDE = [], np.random.default_rng(0)


class Own(nn.Module):
    """`a`, then `middle`, then `b`, unless `forward` is given."""

    def __init__(self, middle=None, forward=None, outputs=2, **parts):
        super().__init__()
        with seeded(0):
            self.a, self.b = nn.Linear(6, 6), nn.Linear(6, outputs)
        self.middle, self.whole = middle, forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        if self.whole:
            return self.whole(self, x)
        return self.b(self.middle(self, self.a(x.flatten(1))))


def looping(m, x):
    x = torch.flatten(x, start_dim=1)
    for layer in m.layers:
        x = layer(x).tanh()
    return m.b(x)


def unpacking(m, x):
    rows, height, width = x.shape
    assert x.dim() == 3
    assert x.size(-1) == 3
    return m.b(x.float().contiguous().view(rows, height * width))


def discarding(m, x):
    F.relu(x, inplace=True)
    return x


def keeping(m, x):
    m.hidden = x.relu()
    return m.hidden


class Functional(nn.Linear):
    def forward(self, x):
        return F.linear(F.relu(x), weight=self.weight)


def with_head(model, head):
    model.b = head
    return model


FUSED = {
    "view": lambda: Own(forward=lambda m, x: m.b(F.relu(m.a(x.view(x.size(0), -1))))),
    "view by width": lambda: Own(forward=lambda m, x: m.b(torch.relu(m.a(x.view(-1, 6))))),
    "len": lambda: Own(forward=lambda m, x: m.b(m.a(x.reshape((len(x), -1))).relu())),
    "shape": lambda: Own(forward=unpacking),
    "loop": lambda: Own(forward=looping, layers=nn.ModuleList(nn.Linear(6, 6) for _ in "ab")),
    "in place": lambda: Own(discarding),
    "in-place method": lambda: Own(lambda m, x: x.sigmoid_()),
    "kept tensor": lambda: Own(keeping),
    "functions": lambda: Own(lambda m, x: F.leaky_relu(F.layer_norm(F.elu(x, 2), [6]), 0.3)),
    "tied": lambda: Own(lambda m, x: F.linear(F.gelu(x), m.a.weight)),
    "frozen": lambda: Own(lambda m, x: m.c(x), c=nn.Linear(6, 6).requires_grad_(False)),
    "batch norm twice": lambda: Own(lambda m, x: m.c(m.c(x).relu()), c=nn.BatchNorm1d(6)),
    "idle dropout": lambda: Own(lambda m, x: F.dropout(m.c(x), 0.0), c=nn.Dropout().eval()),
    "another eval mode": lambda: Own(lambda m, x: x.tanh() if m.training else x.relu()),
    "relu within the head": lambda: with_head(Own(lambda m, x: x), Functional(6, 2)),
    "scaled inputs": lambda: Own(forward=lambda m, x: m.b(m.a((x.flatten(1) - 0.1) / 0.3)) * 2),
    "arithmetic": lambda: Own(lambda m, x: (2 * (1 - x).relu()).add_(3).div_(4)),
    "log softmax": lambda: Own(forward=lambda m, x: F.log_softmax(m.b(x.flatten(1)), dim=1)),
}


@pytest.mark.parametrize("name", FUSED)
def test_it_is_fused_and_trains_as_in_pytorch(name):
    with seeded(0):
        model = FUSED[name]()
    run = federated(model, X, Y, engine="fused", metric="log_loss")
    assert_same_weights(run.global_model(), descend_(model, X, Y))
    assert run.score("global") == pytest.approx(F.cross_entropy(model(X), Y).item(), rel=1e-4)


@pytest.mark.parametrize(
    ("outputs", "ending", "y"),
    [
        (1, torch.squeeze, Y),
        (1, lambda z: z, Y),
        (1, lambda z: z.squeeze(-1).sigmoid(), Y),
        (2, torch.sigmoid, Y),
        (2, lambda z: z.softmax(-1), Y),
        (1, torch.squeeze, X[:, 0, 0]),
        (1, torch.sigmoid, X[:, 0, 0]),
        (6, lambda z: z.relu().view(-1, 2, 3), X),
    ],
)
def test_endings_are_read_as_on_the_reference_engine(outputs, ending, y):
    model = Own(forward=lambda m, x: ending(m.b(m.a(x.flatten(1)).relu())), outputs=outputs)
    task, metric = (
        ("regression", "mse") if y.is_floating_point() else ("classification", "log_loss")
    )
    federation = fg.Federation.from_arrays({"a": (X, y)}, test={"a": (X, y)}, task=task)
    got, expected = (
        fg.train(federation, model, FedAvg(), rounds=3, batch_size=11, metric=metric, engine=name)
        for name in ("fused", "reference")
    )
    assert_same_weights(got.global_model(), expected.global_model())
    assert got.score() == pytest.approx(expected.score(), rel=1e-4)


@pytest.mark.parametrize(
    "middle",
    [
        lambda m, x: F.dropout(x, 0.3, training=m.training),
        lambda m, x: torch.dropout(x, 0.3, train=m.training),
        lambda m, x: F.dropout(x, 0.3) if m.training else x,
    ],
)
def test_dropout_is_the_same_however_it_is_spelled(middle):
    own = Own(middle)
    stock = nn.Sequential(nn.Flatten(), own.a, nn.Dropout(0.3), own.b)
    got, expected = (federated(m, X, Y, engine="fused").global_model() for m in (own, stock))
    assert torch.equal(got.a.weight, expected[1].weight)


class Reversing(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view(x.shape)

    @staticmethod
    def backward(_, error):
        return -error


def warming_up(m, x):
    m.calls += 1
    return x.relu() if m.calls > 50 else x


def counting_in_an_array(m, x):
    m.calls[0] += 1
    return x


def counting_on_a_layer(m, x):
    m.a.calls = getattr(m.a, "calls", 0) + 1
    return x


def counting():
    calls = 0

    def middle(m, x):
        nonlocal calls
        calls += 1
        return x

    return middle


def logging(x):
    LOG.append(x.shape[1])
    return x


def without_gradients(m, x):
    with torch.no_grad():
        return x.relu()


def catching(m, x):
    try:
        return x.abs()
    except Exception:
        return x


def reusing_length(condition):
    def middle(m, x):
        x = x.view(rows := len(x), -1)
        return x.relu() if condition(rows) else x

    return Own(middle)


def without_count():
    layer = nn.BatchNorm1d(6)
    layer.num_batches_tracked = None
    return layer


def hooked():
    model = Own(lambda m, x: x)
    model.a.register_forward_hook(lambda _, x, y: 2 * y)
    return model


def with_memory():
    model = Own(lambda m, x: setattr(m, "last", x) or x)
    model.register_buffer("last", torch.zeros(5, 6))
    return model


def with_layer(layer):
    return Own(lambda m, x: m.c(x), c=layer)


REFUSED = [
    ("one chain", Own(lambda m, x: x + x.relu())),
    ("skip connection", Own(lambda m, x: x.relu() + x)),
    ("size for more than", Own(lambda m, x: x / len(x))),
    ("size for more than", Own(lambda m, x: x / x.size(0))),
    ("no GRU layer", Own(lambda m, x: m.c(x)[0], c=nn.GRU(6, 6))),
    ("calls sum", Own(lambda m, x: x.relu() if x.sum() > -1e9 else x)),
    ("calls detach", Own(lambda m, x: x.detach())),
    ("calls abs", Own(catching)),
    ("calls rand", Own(lambda m, x: x.relu() if torch.rand(1) < 2 else x)),
    ("one chain", Own(lambda m, x: [x.relu(), x][1])),
    ("batch's size", Own(lambda m, x: x.relu() if x.size(0) == 32 else x)),
    ("batch's size", Own(lambda m, x: x.relu() if x.shape[0] % 32 == 0 else x)),
    ("batch's size", Own(lambda m, x: x.relu() if len(x) == 32 else x)),
    ("batch's size", reusing_length(lambda rows: rows > 100)),
    ("batch's size", reusing_length(lambda rows: rows == 32)),
    ("batch's size", reusing_length(lambda rows: rows % 2)),
    ("across examples", Own(lambda m, x: x.view(-1, 3).relu().view(-1, 6))),
    ("changes a variable", Own(warming_up, calls=0)),
    ("changes a variable", Own(lambda m, x: x if m.rng.random() < 2 else -x, rng=random.Random(0))),
    ("changes a variable", Own(lambda m, x: logging(x))),
    ("changes a variable", Own(lambda m, x: x if OUTSIDE.random() < 2 else -x)),
    ("changes a variable", Own(counting())),
    ("changes a variable", Own(counting_in_an_array, calls=np.zeros(1))),
    ("changes a variable", Own(counting_on_a_layer)),
    ("NumPy or Python", Own(lambda m, x: x if np.random.rand() < 2 else -x)),  # noqa: NPY002
    ("training=self.training", Own(lambda m, x: F.dropout(x))),
    ("without gradients", Own(without_gradients)),
    ("without gradients", Own(lambda m, x: Reversing.apply(x))),
    ("changes the type", Own(lambda m, x: x.to(torch.bfloat16).float())),
    ("not parameters", Own(lambda m, x: F.linear(x, m.c), c=torch.eye(6))),
    ("hooks", hooked()),
    ("checkpointing", Own(lambda m, x: checkpoint(F.relu, x, use_reentrant=False))),
    ("track_running_stats", with_layer(nn.BatchNorm1d(6, track_running_stats=False))),
    ("track_running_stats", with_layer(without_count())),
    ("statistics in eval mode", Own(lambda m, x: m.c.train()(x), c=nn.BatchNorm1d(6))),
    ("default threshold", with_layer(nn.Softplus(threshold=1))),
    ("last step", with_layer(nn.Softmax(1))),
    ("over the classes", with_layer(nn.Softmax(0))),
    ("more than one vector", Own(forward=lambda m, x: m.b(m.c(x).flatten(1)), c=nn.Linear(3, 3))),
    ("more than one vector", Own(forward=lambda m, x: m.b(m.c(x).flatten(1)), c=nn.BatchNorm1d(2))),
    ("more than one vector", Own(forward=lambda m, x: m.b(m.c(x).flatten(1)), c=nn.LayerNorm(3))),
]


@pytest.mark.parametrize(("reason", "model"), REFUSED)
def test_it_falls_back_and_says_why(reason, model):
    with pytest.raises(fg.FedgaugeError, match=f"the fused engine cannot run this: .*{reason}"):
        federated(model, X, Y, engine="fused")
    assert federated(copy.deepcopy(model), X, Y, rounds=1).engine != "fused"


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_layer_without_units_is_refused():
    model = with_layer(nn.Sequential(nn.Linear(6, 0), nn.Linear(0, 6)))
    with pytest.raises(fg.FedgaugeError, match="no units"):
        federated(model, X, Y, engine="fused")


@pytest.mark.filterwarnings("error")
def test_an_empty_parameter_does_not_upset_a_mask():
    model = Own(lambda m, x: x.relu(), marks_the_device=nn.Parameter(torch.empty(0)))
    got, expected = (
        federated(model, X, Y, FedRep(), engine=name, metric="log_loss").score()
        for name in ("fused", "reference")
    )
    assert got == pytest.approx(expected, rel=1e-4)


def test_tracing_a_conversion_makes_no_copy_of_the_large_batch():
    model = Own(forward=lambda m, x: m.b(x.to(memory_format=torch.channels_last).flatten(1)))
    with torch.profiler.profile(profile_memory=True) as profile:
        trace(model, model.b, (10_000, 2, 3, 1))
    assert max(event.cpu_memory_usage for event in profile.events()) < 1000


def test_a_buffer_that_keeps_activations_is_not_passed_over():
    with pytest.raises(fg.FedgaugeError, match="changes a buffer"):
        federated(with_memory(), X, Y, engine="fused")


@pytest.mark.parametrize(
    ("what", "middle"),
    [("outputs", lambda m, x: x.tanh()), ("gradients", lambda m, x: x.tanh() if m.training else x)],
)
def test_a_wrong_translation_is_caught_on_the_probe_batch(what, middle, monkeypatch):
    monkeypatch.setitem(steps.STEPS_OF, "tanh", steps.STEPS_OF["sigmoid"])
    with pytest.raises(fg.FedgaugeError, match=f"its {what} differ"):
        federated(Own(middle), X, Y, engine="fused")
