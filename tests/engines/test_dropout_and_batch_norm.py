"""Masks that depend on the batch's key alone, and statistics that do not depend on the engine."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from engine_cases import draw, make_engine
from plain_pytorch import Apply
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from toys import Residual, blob_federation, flat

import fedgauge as fg
from fedgauge.engines.batches import Examples
from fedgauge.engines.objective import Objective
from fedgauge.engines.optimizer import Descent
from fedgauge.engines.torch.dropout import Masks, _InCalls
from fedgauge.models.seeding import seeded

KEY, SIZES = np.array([7], np.uint64), [9, 16, 0, 21, 8, 13, 16]
with seeded(0):
    EXAMPLES = Examples(torch.randn(sum(SIZES), 12), torch.randint(3, (sum(SIZES),)))


@pytest.fixture(autouse=True)
def fixed_draws():
    with seeded(0):
        yield


def around(*middle):
    return nn.Sequential(nn.Linear(12, 12), Residual(*middle), nn.Linear(12, 3))


def as_sequence(*layers):
    return nn.Sequential(nn.Unflatten(1, (3, 4)), *layers, nn.Flatten())


class Dropping(nn.Module):
    def forward(self, x):
        return functional.dropout(x, 0.3, self.training)


SWAP = Apply(lambda x: x.transpose(0, 1))
STACKED = {
    "layers": lambda: around(nn.Dropout(0.3), nn.Tanh(), nn.Dropout(0.2)),
    "function": lambda: around(Dropping()),
    "channels": lambda: around(as_sequence(nn.Dropout1d())),
    "transformer": lambda: around(
        as_sequence(nn.TransformerEncoderLayer(4, 2, 8, 0.2, batch_first=True))
    ),
    "time first": lambda: around(as_sequence(SWAP, nn.Dropout(0.01), nn.Dropout(), SWAP)),
    "batch norm": lambda: around(nn.BatchNorm1d(12), nn.Tanh(), nn.Dropout()),
}


def results(engine, batches):
    # Averaging leaves BatchNorm's count of batches a fraction, which a mask must keep.
    rows = (engine.network.start + 0.01).expand(len(batches.steps), -1)
    own = Objective(lambda step, _: step.loss + step.features.square().mean(), {})
    return [
        engine.descend(rows, batches, Descent(0.1)),
        engine.descend(rows, batches, Descent(0.1, mask=engine.layout.head)),
        engine.descend_on(own, rows, batches, Descent(0.1)),
        engine.gradient(rows, batches.step(1)),
        engine.hessian_product(rows, rows, batches.step(1)),
    ]


@pytest.mark.parametrize("name", STACKED)
def test_auto_stacks_it_and_agrees_with_the_reference_in_any_company(name):
    model, batches = STACKED[name](), draw(EXAMPLES, SIZES, 3, 8)
    engine = make_engine("auto", model, EXAMPLES)
    assert engine.name == "batched"
    together = results(engine, batches)
    expected = results(make_engine("reference", model, EXAMPLES), batches)
    torch.testing.assert_close(together, expected, rtol=1e-3, atol=2e-5)
    few = np.isin(range(len(SIZES)), [0, 5])
    apart = results(engine, batches.between(0, batches.steps * few))
    for found, expected in zip(apart, together, strict=True):
        torch.testing.assert_close(found[few], expected[few], rtol=1e-3, atol=2e-5)
    other = results(engine, replace(batches, keys=batches.keys + np.uint64(1)))
    assert not torch.allclose(other[0], together[0], atol=1e-3)


def test_batches_that_share_no_size_are_taken_one_by_one(monkeypatch):
    model, batches = STACKED["batch norm"](), draw(EXAMPLES, range(2, 13), 1, 100)
    engine = make_engine("batched", model, EXAMPLES)
    monkeypatch.setattr("fedgauge.engines.torch.batched.vmap", None)
    monkeypatch.setattr("fedgauge.engines.torch.own_steps.vmap", None)
    batches = batches.repeat(2)
    expected = results(make_engine("reference", model, EXAMPLES), batches)
    torch.testing.assert_close(results(engine, batches), expected, rtol=0, atol=0)


def test_private_steps_have_the_same_masks_on_both_engines():
    model = nn.Sequential(Residual(nn.Linear(3, 3), nn.Dropout()), nn.Linear(3, 2))
    settings = {"rounds": 2, "privacy": fg.Privacy(noise=0.5), "device": "cpu"}
    runs = [
        fg.train(blob_federation(), model, fg.algorithms.FedAvg(), engine=engine, **settings)
        for engine in ("auto", "reference")
    ]
    assert [run.engine for run in runs] == ["batched", "reference"]
    torch.testing.assert_close(*(flat(run.global_model()) for run in runs))


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@pytest.mark.parametrize(
    "noise",
    [
        Apply(lambda x: x + torch.randn_like(x)),
        Apply(lambda x: x * np.random.rand()),  # noqa: NPY002
        nn.AlphaDropout(),
        Apply(functional.dropout),  # Also in eval mode.
        Checkpointed(nn.Dropout(), nn.Tanh()),
    ],
)
def test_other_draws_stay_on_the_reference_engine(noise):
    engine = make_engine("auto", around(nn.Dropout(), noise), EXAMPLES)
    assert engine.name == "reference"
    assert "random draws" in engine.reason_for("reference")


@pytest.mark.parametrize("engine", ["auto", "batched"])
@pytest.mark.parametrize("noise", [torch.randn_like, lambda _: np.random.rand()])  # noqa: NPY002
def test_a_run_repeats_with_a_loss_that_draws(noise, engine):
    def loss(outputs, targets):
        return functional.cross_entropy(outputs * noise(outputs), targets, reduction="none")

    model = nn.Sequential(Residual(nn.Linear(3, 3), nn.Dropout()), nn.Linear(3, 2))
    federation, settings = blob_federation((20,) * 6), {"rounds": 1, "loss": loss, "engine": engine}
    runs = [fg.train(federation, model, fg.algorithms.FedAvg(), **settings) for _ in range(2)]
    assert torch.equal(*(flat(run.global_model()) for run in runs))
    assert runs[0].engine == ("reference" if engine == "auto" else engine)


def test_a_head_that_starts_at_zero_does_not_hide_that_padding_moves_masks():
    model = STACKED["time first"]()
    nn.init.zeros_(model[-1].weight)
    assert not make_engine("batched", model, EXAMPLES).can_pad


def test_a_thread_for_each_client_changes_no_mask():
    cells = nn.GRU(4, 4, 2, dropout=0.5, batch_first=True)
    model = around(as_sequence(cells, Apply(lambda pair: pair[0])), nn.Dropout())
    engines = [make_engine("reference", model, EXAMPLES, threads=count) for count in (1, 3)]
    assert not engines[1]._needs_generator
    rows, batches = engines[0].network.start.expand(len(SIZES), -1), draw(EXAMPLES, SIZES, 3, 8)
    assert torch.equal(*(each.descend(rows, batches, Descent(0.1)) for each in engines))


def test_masks_have_their_rate_and_are_independent():
    masks = Masks(np.arange(2, dtype=np.uint64), member=torch.tensor(0))
    first, second = masks.next([200_001], 0.3), masks.next([200_001], 0.3)
    of_other_key = Masks(np.ones(1, np.uint64)).next([200_001], 0.3)
    assert first.unique().tolist() == [0, pytest.approx(1 / 0.7)]
    assert (first == 0).float().mean() == pytest.approx(0.3, abs=0.004)
    rows = [first[1:], first[:-1], second[1:], of_other_key[1:]]
    torch.testing.assert_close(torch.stack(rows).corrcoef(), torch.eye(4), rtol=0, atol=0.01)
    assert not masks.next([100], 1).any()


def mask_of(shape, chance):
    return Masks(KEY).next(shape, chance)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.3},
        {"is_causal": True},
        {"attn_mask": torch.ones(5, 6).tril(-1).bool()},
        {"attn_mask": torch.ones(5, 6).tril(-1).log() + torch.arange(6)},
    ],
)
def test_attention_drops_pytorchs_weights(options):
    """The first query of the masked ones sees nothing."""
    query, key, value = (torch.randn(2, 3, n, 4, requires_grad=True) for n in (5, 6, 6))
    with _InCalls(Masks(KEY)):
        found = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.4, **options)
    identity = torch.eye(6).expand(2, 3, 6, 6)
    weights = functional.scaled_dot_product_attention(query, key, identity, **options)
    expected = weights * mask_of(weights.shape, 0.4) @ value
    both = ((y, torch.autograd.grad(y.sin().sum(), [query, key])) for y in (found, expected))
    torch.testing.assert_close(*both)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_drop_what_passes_between_them(kind, is_packed):
    whole = kind(3, 4, 2, dropout=0.4, bidirectional=True)
    parts = [kind(width, 4, bidirectional=True) for width in (3, 8)]
    for part, level in zip(parts, ("l0", "l1"), strict=True):
        own = {n.replace(level, "l0"): w for n, w in whole.state_dict().items() if level in n}
        part.load_state_dict(own)
    x, start = torch.randn(5, 2, 3), torch.randn(2, 4, 2, 4)
    x = nn.utils.rnn.pack_padded_sequence(x, [5, 3]) if is_packed else x

    def state(rows):
        return tuple(start[:, rows]) if kind is nn.LSTM else start[0, rows]

    with _InCalls(Masks(KEY)):
        found, end = whole(x, state(slice(4)))
    between, first_end = parts[0](x, state(slice(2)))
    between.data.mul_(mask_of(between.data.shape, 0.4))
    expected, last_end = parts[1](between, state(slice(2, 4)))
    torch.testing.assert_close(found.data, expected.data)
    ends = (torch.stack(each) if kind is nn.LSTM else each for each in (end, first_end, last_end))
    torch.testing.assert_close(next(ends), torch.cat(list(ends), dim=-3))
