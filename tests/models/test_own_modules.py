"""Users' own modules: BatchNorm, dropout, frozen and tied weights, tokens."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from toys import ENGINES, blob_federation, blobs, flat, small_mlp

import fedgauge as fg
from fedgauge.algorithms import MAML, FedAvg, FedProx, Scaffold
from fedgauge.models.seeding import seeded


def test_the_standard_models_have_their_published_sizes():
    assert len(flat(fg.models.cnn())) == 1_663_370
    assert len(flat(fg.models.mlp((1, 28, 28), (200, 200), 10))) == 199_210
    assert len(flat(fg.models.linear(60, 10))) == 610


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_training_leaves_the_model_and_the_global_generator_alone(engine):
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    fg.train(blob_federation(), model, FedAvg(), rounds=2, engine=engine)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_cnn_equals_a_plain_step():
    x, y = torch.rand(6, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(6) % 2
    model = fg.models.cnn((1, 8, 8), 2)
    run = fg.train(
        fg.Federation.from_arrays({"a": (x, y)}), model, FedAvg(), rounds=1, local_steps=1, lr=0.1
    )
    nn.functional.cross_entropy(model(x), y).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    torch.testing.assert_close(flat(run.global_model()), flat(model))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("algorithm", [FedAvg(), FedProx(mu=5), Scaffold(server_lr=2), MAML()])
@pytest.mark.parametrize("order", [1, -1])
def test_batch_norm_statistics_are_plainly_averaged(engine, algorithm, order):
    clients = [
        ("a", (np.zeros((30, 1)), np.zeros(30))),
        ("b", (np.full((10, 1), 8.0), np.ones(10))),
    ]
    model = nn.Sequential(nn.BatchNorm1d(1, momentum=1.0), nn.Linear(1, 2))
    federation = fg.Federation.from_arrays(dict(clients[::order]))
    run = fg.train(
        federation, model, algorithm, rounds=2, batch_size=None, weight_decay=0.1, engine=engine
    )
    norm = run.global_model()[0]
    assert norm.running_mean.item() == pytest.approx(4 if algorithm.weighting == "equal" else 2)
    assert norm.num_batches_tracked.dtype == torch.int64


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_a_batch_of_one_row_uses_and_keeps_the_running_statistics(engine):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2))
    trained = fg.train(
        fg.Federation.from_arrays(blobs([1])), model, FedAvg(), rounds=1, engine=engine
    ).global_model()
    assert trained[0].running_mean.tolist() == [0, 0, 0]
    assert not torch.equal(trained[1].weight, model[1].weight)


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_batch_norm_left_in_eval_mode_stays_frozen(engine):
    model = nn.Sequential(nn.BatchNorm1d(3).eval(), nn.Linear(3, 2))
    trained = fg.train(blob_federation(), model, FedAvg(), rounds=1, engine=engine).global_model()
    assert trained[0].running_mean.tolist() == [0, 0, 0]


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_dropout_acts_in_training_only_and_repeats(engine):
    def model(chance):
        plain = small_mlp()
        return nn.Sequential(*plain[:3], nn.Dropout(chance), plain[3])

    first, again, without = (
        fg.train(blob_federation(), model(p), FedAvg(), rounds=2, engine=engine)
        for p in (0.5, 0.5, 0)
    )
    assert torch.equal(flat(first.global_model()), flat(again.global_model()))
    assert not torch.allclose(flat(first.global_model()), flat(without.global_model()), atol=1e-3)
    x, y = blobs(seed=2)["c2"]
    guesses = first.personal_model("c2")(torch.from_numpy(x)).argmax(1).numpy()
    assert first.client_history["personal_test"].iloc[2] == np.mean(guesses == y)


@pytest.mark.parametrize("engine", ENGINES)
def test_tied_and_frozen_weights_train_as_in_pytorch(engine):
    with seeded(0):
        shared, twin = nn.Linear(3, 3), nn.Linear(3, 3)
        model = nn.Sequential(shared, nn.ReLU(), twin, nn.ReLU(), shared, nn.Linear(3, 2))
    twin.weight = shared.weight
    model[5].weight.requires_grad_(False)
    clients = blobs([20])
    run = fg.train(
        fg.Federation.from_arrays(clients),
        model,
        FedAvg(),
        rounds=1,
        lr=0.5,
        batch_size=None,
        weight_decay=0.1,
        engine=engine,
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.5, weight_decay=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        x, y = map(torch.from_numpy, clients["c0"])
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    trained = run.global_model()
    torch.testing.assert_close(trained.state_dict(), model.state_dict())
    assert trained[0].weight is trained[2].weight
    assert run.bytes_sent == 2 * 4 * (9 + 3 + 3 + 2)


class Tagger(nn.Module):
    """One label a token, with its output weights tied to the embedding."""

    def __init__(self, recurrent):
        super().__init__()
        self.embedding, self.out = nn.Embedding(5, 8), nn.Linear(8, 5)
        self.out.weight = self.embedding.weight
        self.middle = nn.LSTM(8, 8, batch_first=True) if recurrent else nn.Linear(8, 8)
        self.register_buffer("never", torch.tensor(-torch.inf))

    def forward(self, tokens):
        hidden = self.middle(self.embedding(tokens))
        return self.out(hidden[0] if isinstance(hidden, tuple) else hidden).maximum(self.never)


@pytest.mark.parametrize(("recurrent", "engine"), [(False, "batched"), (True, "reference")])
def test_token_inputs(recurrent, engine):
    tokens = np.random.default_rng(0).integers(5, size=(5, 30, 4), dtype=np.int32)
    clients = {i: (own, (own + 1) % 5) for i, own in enumerate(tokens)}
    with seeded(0):
        model = Tagger(recurrent)
    run = fg.train(
        fg.Federation.from_arrays(clients, test=clients), model, FedAvg(), rounds=25, lr=0.3
    )
    assert (run.engine, run.score("global")) == (engine, 1.0)
    guesses = run.personal_model(1)(torch.from_numpy(tokens[1])).argmax(-1)
    assert guesses.tolist() == clients[1][1].tolist()


def test_integer_features_become_real_numbers_and_a_single_output_is_a_logit():
    x = np.arange(-10, 10)[:, None] * 2 + 1
    clients = {"a": (x, x > 0)}
    run = fg.train(
        fg.Federation.from_arrays(clients, test=clients),
        fg.models.linear(1, 1),
        FedAvg(),
        rounds=20,
    )
    assert run.score() == run.score(metric="auc") == 1.0


def test_a_model_with_too_few_outputs_is_refused():
    clients = {"a": (np.ones((3, 3)), [0, 1, 4])}
    with pytest.raises(fg.FedgaugeError, match=r"shape \(2,\), but 5 classes need \(5,\)"):
        fg.train(fg.Federation.from_arrays(clients), small_mlp(), FedAvg())


class Squeezing(nn.Linear):
    def forward(self, x):
        return super().forward(x).squeeze()


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_closing_squeeze_survives_a_batch_of_one_row(outputs, engine):
    squeezing, plain = Squeezing(3, outputs), nn.Linear(3, outputs)
    plain.load_state_dict(squeezing.state_dict())
    first, second = (
        fg.train(blob_federation((17, 1)), m, FedAvg(), rounds=1, metric="log_loss", engine=engine)
        for m in (squeezing, plain)
    )
    assert first.score() == pytest.approx(second.score(), rel=1e-5)


class WithOwnMatrix(nn.Module):
    def __init__(self, comes_last):
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(3))
        self.first, self.second, self.comes_last = nn.Linear(3, 3), nn.Linear(3, 3), comes_last

    def forward(self, x):
        if self.comes_last:
            return self.second(self.first(x)) @ self.matrix
        return self.second(self.first(x) + self.matrix[0])


@pytest.mark.parametrize(
    ("model", "head"),
    [
        (WithOwnMatrix(comes_last=False), {"second.weight", "second.bias"}),
        (WithOwnMatrix(comes_last=True), {"matrix"}),
        (
            nn.Sequential(nn.Linear(3, 3), nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))),
            {"1.bias", *(f"1.parametrizations.weight.original{i}" for i in (0, 1))},
        ),
    ],
)
def test_the_head_is_what_runs_last(model, head):
    only_head = fg.FineTune(part="head")
    run = fg.train(blob_federation(), model, FedAvg(), rounds=0, personalization=only_head)
    before, after = model.state_dict(), run.personal_model("c0").state_dict()
    assert {name for name in before if not torch.equal(before[name], after[name])} == head


def test_a_model_that_cannot_be_copied_is_refused():
    model = nn.Linear(3, 2)
    model.kept = 2 * model.weight
    with pytest.raises(fg.FedgaugeError, match=r"copy\.deepcopy"):
        fg.train(blob_federation(), model, FedAvg())


def test_one_hidden_width_needs_no_list():
    assert torch.equal(flat(fg.models.mlp(3, 8, 2)), flat(small_mlp()))
