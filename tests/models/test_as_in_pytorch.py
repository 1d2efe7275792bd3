"""What plain PyTorch trains either trains the same here, or is refused by name."""

import random
import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from plain_pytorch import Apply, assert_same_weights, descend_, federated
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import fedgauge as fg
from fedgauge.models.seeding import seeded

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:None of the inputs"
)

with seeded(0):
    X, Y = torch.randn(12, 48), torch.arange(12) % 2


def around(*middle, width=48):
    return nn.Sequential(nn.Linear(48, 48), *middle, nn.Flatten(), nn.Linear(width, 2))


class Checkpointed(nn.Sequential):
    use_reentrant = False

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=self.use_reentrant)


class Reentrant(Checkpointed):
    use_reentrant = True


class WithSpare(nn.Linear):
    def __init__(self):
        super().__init__(48, 2)
        self.spare = nn.Linear(2, 2)


class WithTemperature(nn.Linear):
    def __init__(self):
        super().__init__(48, 2)
        self.scale = nn.Parameter(torch.tensor(np.log(2)))

    def forward(self, x):
        return self.scale * super().forward(x)


class WithTable(nn.Linear):
    def __init__(self):
        super().__init__(48, 2)
        self.table = nn.Parameter(torch.tensor(np.ones((1, 1, 48))))

    def forward(self, x):
        return super().forward((x * self.table[0]).float())


class WithLargeTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.tied = nn.Embedding(5000, 32, padding_idx=0)
        self.other, self.head = nn.Embedding(5000, 32), nn.Linear(32, 2)

    def forward(self, x):
        words = self.tied(TOKENS(x)) + self.other(TOKENS(x))
        return 0.1 * (self.head(words.mean(1)) + words[:, 0] @ self.tied.weight[1:3].T)


class Constrained(nn.Linear):
    def forward(self, x):
        self.weight.data.clamp_(-0.1, 0.1)
        return super().forward(x)


class Rebinding(nn.Linear):
    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-0.1, 0.1)
        return super().forward(x)


class Listing(nn.Linear):
    def __init__(self):
        super().__init__(48, 2)
        self.matrices = [self.weight]

    def forward(self, x):
        return x @ self.matrices[0].T + self.bias


class HalfInside(nn.Linear):
    def forward(self, x):
        with torch.autocast("cpu"):
            return super().forward(x)


def with_closure():
    layer = nn.Linear(48, 2)
    return nn.Sequential(layer, Apply(lambda outputs: outputs * layer.bias))


def after(change):
    model = around(nn.ReLU())
    change(model[0])
    return model


SEQUENCE, IMAGE = nn.Unflatten(1, (6, 8)), nn.Unflatten(1, (3, 4, 4))
TOKENS, FIRST = Apply(lambda x: (x[:, :6] * 3).long() % 5), Apply(lambda pair: pair[0])

TRAINED = {
    "checkpointing": lambda: around(Checkpointed(nn.Linear(48, 48), nn.Tanh())),
    "checkpointed batch norm": lambda: around(Checkpointed(nn.BatchNorm1d(48), nn.Tanh())),
    "checkpointed convolution": lambda: nn.Sequential(
        IMAGE, Checkpointed(nn.Conv2d(3, 16, 3), nn.Tanh()), nn.Flatten(), nn.Linear(64, 2)
    ),
    "view of transposed images": lambda: nn.Sequential(
        Apply(lambda x: x.view(-1, 4, 4, 3).transpose(1, 3)),
        nn.Conv2d(3, 16, 3),
        Apply(lambda maps: maps.view(len(maps), -1)),
        nn.Linear(64, 2),
    ),
    "weight norm": lambda: after(parametrizations.weight_norm),
    "spectral norm": lambda: after(parametrizations.spectral_norm),
    "orthogonal": lambda: after(parametrizations.orthogonal),
    "older weight norm": lambda: after(nn.utils.weight_norm),
    "older spectral norm": lambda: after(nn.utils.spectral_norm),
    "pruning": lambda: after(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "forward hook": lambda: after(lambda m: m.register_forward_hook(lambda _, x, y: 2 * y)),
    "backward hook": lambda: nn.Sequential(
        nn.Linear(48, 48),
        after(lambda m: m.register_full_backward_hook(lambda _, into, __: (-into[0],))),
    ),
    "sparse embedding": lambda: nn.Sequential(
        TOKENS, nn.Embedding(5, 8, sparse=True), nn.Flatten(), nn.Linear(48, 2)
    ),
    "large tied embedding": WithLargeTable,
    "embedding bag": lambda: nn.Sequential(TOKENS, nn.EmbeddingBag(5, 2, sparse=True)),
    "bounded embedding": lambda: nn.Sequential(
        TOKENS, nn.Embedding(5, 8, max_norm=1).requires_grad_(False), around()[1:]
    ),
    "gru": lambda: around(SEQUENCE, nn.GRU(8, 4, 2, bidirectional=True, batch_first=True), FIRST),
    "transformer": lambda: around(
        SEQUENCE, nn.TransformerEncoderLayer(8, 2, 8, 0, batch_first=True)
    ),
    "instance norm": lambda: around(SEQUENCE, nn.InstanceNorm1d(6, track_running_stats=True)),
    "cumulative batch norm": lambda: around(nn.BatchNorm1d(48, momentum=None)),
    "in-place operations": lambda: nn.Sequential(
        Apply(lambda x: x.div_(2)), around(nn.ReLU(inplace=True))
    ),
    "branch on values": lambda: around(Apply(lambda x: x if x.sum() > 0 else -x)),
    "torch.compile": lambda: around(torch.compile(nn.Linear(48, 48), backend="eager")),
    "scripted activation": lambda: around(torch.jit.trace(nn.Tanh(), X)),
    "unused parameters": WithSpare,
    "a float64 scale": WithTemperature,
    "a float64 table": WithTable,
}


@pytest.mark.parametrize("name", TRAINED)
def test_it_trains_as_in_pytorch(name):
    with seeded(0):
        model = TRAINED[name]()
    assert_same_weights(federated(model, X, Y).global_model(), descend_(model, X, Y))


@pytest.mark.parametrize("name", TRAINED)
def test_it_trains_so_among_enough_clients_to_stack(name):
    with seeded(0):
        model = TRAINED[name]()
    trained = federated(model, X, Y, clients="abcde").global_model()
    assert_same_weights(trained, descend_(model, X, Y))


def test_weights_may_be_constrained_in_place():
    with seeded(0):
        model = Constrained(48, 2)
    torch.testing.assert_close(federated(model, X, Y).global_model()(X), descend_(model, X, Y)(X))


def test_autocast_within_a_model_is_kept():
    with seeded(0):
        model = HalfInside(48, 2)
    got, expected = federated(model, X, Y).global_model(), descend_(model, X, Y)
    torch.testing.assert_close(got.weight, expected.weight, atol=0.01, rtol=0)


REFUSED = {
    "lazy": lambda: nn.LazyLinear(2),
    "float16": lambda: around().half(),
    "bfloat16": lambda: around().bfloat16(),
    "complex64": lambda: around(nn.Linear(48, 48, dtype=torch.complex64)),
    "float32 and torch.float64": lambda: around(nn.Linear(48, 48).double()),
    "TorchScript": lambda: torch.jit.trace(around(), X),
    "gradient hook": lambda: after(lambda layer: layer.weight.register_hook(torch.zeros_like)),
    "hook, which": lambda: after(lambda m: m.bias.register_hook(lambda g: [g.mul_(2), None][1])),
    "use_reentrant": lambda: around(Reentrant(nn.Linear(48, 48))),
    r"\.data": lambda: Rebinding(48, 2),
    "list": Listing,
    "closure": with_closure,
    "returned tuple": lambda: nn.Sequential(nn.Linear(48, 2), Apply(lambda y: (y, y))),
    "not torch.int64": lambda: nn.Sequential(nn.Linear(48, 2), Apply(lambda y: y.argmax(1))),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_it_is_refused_by_name(cause):
    with pytest.raises(fg.FedgaugeError, match=cause):
        federated(REFUSED[cause](), X, Y)


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("engine", ["fused", "batched", "reference"])
@pytest.mark.parametrize(
    "mode",
    [torch.no_grad, torch.inference_mode, float64_by_default, partial(torch.autocast, "cpu")],
)
def test_the_callers_mode_changes_nothing(mode, engine):
    with seeded(0):
        model = after(lambda layer: layer.requires_grad_(False))
    with mode():
        run = federated(model, X, Y, engine=engine)
        trained, _ = run.global_model(), run.personal_model("a")
    assert_same_weights(trained, descend_(model, X, Y))


def test_a_gradient_hook_may_watch_or_sit_on_a_frozen_weight():
    with seeded(0):
        model = after(lambda layer: layer.weight.register_hook(lambda gradient: None))
    model[0].bias.register_hook(torch.zeros_like)
    model[0].bias.requires_grad_(False)
    assert_same_weights(federated(model, X, Y).global_model(), descend_(model, X, Y))


def test_a_loss_may_have_parameters_of_its_own():
    with seeded(0):
        model, scale = around(), nn.Parameter(torch.tensor(2.0))

    def loss(outputs, targets):
        return nn.functional.cross_entropy(outputs / scale, targets)

    trained = federated(model, X, Y, loss=loss).global_model()
    assert_same_weights(trained, descend_(model, X, Y, loss))


def test_hooks_on_all_modules_run():
    with seeded(0), nn.modules.module.register_module_forward_hook(lambda _, x, y: y / 2):
        model = around()
        assert_same_weights(federated(model, X, Y).global_model(), descend_(model, X, Y))


def test_a_penalty_on_the_callers_own_weights_is_refused():
    model = nn.Linear(48, 2)
    with pytest.raises(fg.FedgaugeError, match="weight_decay"):
        federated(model, X, Y, loss=lambda o, t: o.mean() + model.weight.square().sum())


def test_a_frozen_batch_norm_stays_so_when_the_result_trains_again():
    model = around(nn.BatchNorm1d(48).eval(), nn.BatchNorm1d(48))
    for times in (1, 2, 3):
        model = federated(model, X, Y, rounds=1).global_model()
        assert [model[at].num_batches_tracked for at in (1, 2)] == [0, times]


def test_a_network_in_eval_mode_within_a_new_model_gets_a_warning():
    pretrained = around(nn.Dropout()).eval()
    with pytest.warns(fg.FedgaugeWarning, match="'0' of the model is in eval mode") as seen:
        federated(nn.Sequential(pretrained, nn.Linear(2, 2)), X, Y)
    assert seen[0].filename.endswith("plain_pytorch.py")
    with warnings.catch_warnings(action="error"):
        federated(nn.Sequential(pretrained.requires_grad_(False), nn.Linear(2, 2)), X, Y)


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_the_seed_covers_a_models_draws_from_other_generators(draw):
    model = around(Apply(lambda x: draw() * x))
    first, again, other = (federated(model, X, Y, seed=s).global_model() for s in (1, 1, 2))
    assert torch.equal(first[0].weight, again[0].weight)
    assert not torch.equal(first[0].weight, other[0].weight)
