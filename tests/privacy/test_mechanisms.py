"""What is clipped, sampled and noised."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from opacus import GradSampleModule
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from scipy import stats
from torch import nn
from toys import ENGINES, blob_federation, blobs, flat, small_mlp

import fedgauge as fg
from fedgauge import _random
from fedgauge.algorithms import Ditto, FedAvg, FedBABU, FedPer, Separate
from fedgauge.engines.private import gaussian_rows
from fedgauge.models.seeding import seeded

MODELS = {
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3)),
    "mlp": lambda: fg.models.mlp((1, 6, 6), (17, 9), 3),
    "cnn": lambda: nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    ),
}


def zero_linear(inputs):
    model = nn.Linear(inputs, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def one_step(federation, privacy, **settings):
    """The global weights after one step of rate 1 from zero."""
    settings = {"rounds": 1, "local_steps": 1, "lr": 1.0, "threads": 1} | settings
    model = zero_linear(federation.input_shape[0])
    run = fg.train(federation, model, FedAvg(), privacy=privacy, **settings)
    return flat(run.global_model()).numpy()


def markers(**rows):
    """Row i pushes weight i upwards, harder than any clip allows."""
    eye, ends = np.eye(sum(rows.values()), dtype="float32"), np.cumsum([*rows.values()])
    parts = zip(rows, np.split(eye, ends[:-1]), strict=True)
    return fg.Federation.from_arrays(
        {c: (x, np.full(len(x), 99.0)) for c, x in parts}, task="regression"
    )


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    ("kind", "engine"),
    [(k, e) for k in MODELS for e in ["auto", *ENGINES] if (k, e) != ("cnn", "fused")],
)
def test_clipped_steps_are_those_of_opacus(kind, engine):
    with seeded(0):
        model, x, y = MODELS[kind](), torch.randn(30, 1, 6, 6), torch.randint(3, (30,))
        x *= torch.rand(30, 1, 1, 1) * 3
    theirs = GradSampleModule(copy.deepcopy(model))
    sgd = torch.optim.SGD(theirs.parameters(), 0.5, momentum=0.5, weight_decay=0.01)
    optimizer = DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=1.5, expected_batch_size=30)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(theirs(x), y).backward()
        norms = torch.cat([p.grad_sample.flatten(1) for p in theirs.parameters()], 1).norm(dim=1)
        assert norms.min() < 1.5 < norms.max()
        optimizer.step()
    settings = {"lr": 0.5, "momentum": 0.5, "weight_decay": 0.01, "batch_size": 50}
    run = fg.train(
        fg.Federation.from_arrays({"a": (x, y)}), model, FedAvg(), rounds=1, local_steps=3,
        engine=engine, privacy=fg.Privacy(noise=0, clip=1.5), **settings,
    )  # fmt: skip
    torch.testing.assert_close(flat(run.global_model()), flat(theirs), atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_noise_is_normal_with_the_spread_of_noise_times_clip_over_the_expected_batch(engine):
    silent = np.zeros((40, 20_000), "float32"), np.zeros(40)
    privacy = fg.Privacy(noise=3, clip=0.5)
    for clients, steps, batch, spread in [
        (1, 1, 10, 0.15),
        (1, 1, 99, 1.5 / 40),
        (4, 9, 10, 0.225),
    ]:
        federation = fg.Federation.from_arrays(
            dict.fromkeys("abcd"[:clients], silent), task="regression"
        )
        noise = one_step(federation, privacy, batch_size=batch, local_steps=steps, engine=engine)
        assert noise.std() == pytest.approx(spread, rel=0.02)
        assert stats.kstest(noise / spread, "norm").pvalue > 1e-4


@pytest.mark.parametrize("engine", ["fused", "batched"])
def test_each_row_is_sampled_by_itself_and_the_sum_is_divided_by_the_expected_size(engine):
    federation, privacy = markers(a=40), fg.Privacy(noise=0, clip=2)
    steps = [
        one_step(federation, privacy, batch_size=10, seed=s, engine=engine) for s in range(150)
    ]
    taken = np.array(steps) * 10 / 2
    np.testing.assert_allclose(taken, taken > 0.5, atol=1e-5)
    assert taken.mean() == pytest.approx(0.25, abs=0.02)
    assert taken.sum(axis=1).var() == pytest.approx(40 * 0.25 * 0.75, rel=0.35)


def test_a_group_is_sampled_and_clipped_whole():
    frame = pd.DataFrame(np.eye(12), columns=list("abcdefghijkl"))
    frame = frame.assign(site="s", patient=np.arange(12) // 3, y=np.resize([-1.5, 1.5], 12))
    roles = {"client": "site", "target": "y", "group": "patient", "task": "regression"}
    federation = fg.data.table(frame, **roles, validation_share=0, test_share=0)
    train, privacy = federation.train, fg.Privacy(noise=0, clip=0.1)
    x, y, groups = (each[train.listed] for each in (train.x, train.y, train.groups))
    sums = np.array([y[groups == g].ravel() @ x[groups == g] for g in np.unique(groups)])
    clipped = 0.1 * sums / np.linalg.norm(sums, axis=1, keepdims=True)
    steps = np.array([one_step(federation, privacy, batch_size=6, seed=s) for s in range(40)])
    taken = np.linalg.lstsq(clipped.T, 6 * steps.T)[0]
    np.testing.assert_allclose(taken.T @ clipped, 6 * steps, atol=1e-5)
    np.testing.assert_allclose(taken, taken > 0.5, atol=1e-4)
    assert taken.mean() == pytest.approx(0.5, abs=0.12)


def test_whole_clients_are_sampled_alone_clipped_and_weighed_alike():
    federation, sizes = markers(a=1, b=4, c=9, d=16), [1, 4, 9, 16]
    privacy, settings = (
        fg.Privacy(noise=0, clip=2, unit="client"),
        {"participation": 0.5, "batch_size": None},
    )
    steps = np.array([one_step(federation, privacy, seed=seed, **settings) for seed in range(100)])
    norms = np.sqrt(np.add.reduceat(steps**2, np.cumsum(sizes) - sizes, axis=1))
    np.testing.assert_allclose(norms, norms > 0.5, atol=1e-5)  # The clip over the 2 expected.
    assert set(norms.sum(axis=1).round()) == {0, 1, 2, 3, 4}
    assert norms.mean() == pytest.approx(0.5, abs=0.08)


def test_the_server_adds_its_noise_even_if_no_client_was_sampled():
    silent = np.zeros((2, 20_000), "float32"), np.zeros(2)
    federation = fg.Federation.from_arrays(dict.fromkeys("ab", silent), task="regression")
    privacy = fg.Privacy(noise=3, clip=0.5, unit="client")
    noise = one_step(federation, privacy, participation=0.01, rounds=4)
    assert noise.std() == pytest.approx(2 * 1.5 / 0.02, rel=0.02)


def test_only_what_shapes_no_message_goes_without_noise():
    def personal(algorithm, privacy):
        settings = {"rounds": 3, "lr": 0.1, "privacy": privacy}
        return fg.train(blob_federation(), small_mlp(), algorithm, **settings).personal_model("c0")

    loud = fg.Privacy(noise=1000)
    for algorithm in (Ditto(pull=0), Separate()):
        assert torch.equal(flat(personal(algorithm, loud)), flat(personal(Separate(), None)))
    assert personal(FedPer(), loud)[-1].weight.std() > 3


def test_all_engines_draw_the_same_samples_and_noise():
    settings = {"rounds": 3, "lr": 0.1, "batch_size": 5, "privacy": fg.Privacy(noise=1)}
    runs = [
        fg.train(blob_federation(), small_mlp(), FedAvg(), engine=e, **settings) for e in ENGINES
    ]
    for run in runs[1:]:
        torch.testing.assert_close(flat(run.global_model()), flat(runs[0].global_model()))


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_noise_is_fresh_in_every_round_and_each_client_adds_its_own_share():
    def spread(rounds, **sizes):
        silent = {c: (np.zeros((n, 20_000), "float32"), np.zeros(n)) for c, n in sizes.items()}
        federation = fg.Federation.from_arrays(silent, task="regression")
        return one_step(federation, fg.Privacy(epsilon=1), batch_size=10, rounds=rounds).std()

    small, large = (
        get_noise_multiplier(target_epsilon=1, target_delta=1e-5, sample_rate=10 / rows, steps=4)
        for rows in (10, 90)
    )
    assert spread(4, a=10, b=90) == pytest.approx(
        2 * np.hypot(0.1 * small, 0.9 * large) / 10, rel=0.03
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_frozen_tensors_take_no_part_in_the_norm_and_no_noise(engine):
    def trained(model, algorithm, noise):
        privacy = fg.Privacy(noise=noise, clip=0.05)
        run = fg.train(
            blob_federation(), model, algorithm, rounds=2, privacy=privacy, engine=engine
        )
        return run.global_model()

    frozen = small_mlp()
    frozen[-1].requires_grad_(False)
    expected = flat(trained(frozen, FedAvg(), 0))
    torch.testing.assert_close(flat(trained(small_mlp(), FedBABU(), 0)), expected)
    assert torch.equal(flat(trained(small_mlp(), FedBABU(), 9)[-1]), flat(frozen[-1]))


@pytest.mark.parametrize("engine", ["fused", "batched"])
@pytest.mark.parametrize("unit", ["row", "client"])
@pytest.mark.parametrize("wild", [300, 1e25, 3e38])
def test_no_row_can_end_the_run_by_overflowing(wild, unit, engine):
    clients = {name: (x, x[:, 0].copy()) for name, (x, _) in blobs().items()}
    clients["c0"][0][0] = wild
    federation, rounds = fg.Federation.from_arrays(clients, task="regression"), []
    settings = {
        "rounds": 4,
        "lr": 0.1,
        "local_steps": 16,
        "engine": engine,
        "on_round": rounds.append,
    }
    privacy = fg.Privacy(epsilon=1, unit=unit)
    run = fg.train(federation, fg.models.mlp(3, [8], 1), Ditto(), privacy=privacy, **settings)
    assert (rounds, run.epsilon) == ([1, 2, 3, 4], pytest.approx(1, abs=0.01))


def test_the_noise_has_normal_tails_and_no_pattern():
    keys = _random.mix(np.arange(64, dtype=np.uint64), np.uint64(7))
    noise = gaussian_rows(keys, torch.zeros(30_011)).double().numpy()
    for bar in (1, 2, 3, 4):
        expected = noise.size * stats.norm.sf(bar)
        for side in (noise, -noise):
            assert abs((side > bar).sum() - expected) < 4 * expected**0.5
    assert np.abs(np.corrcoef(noise) - np.eye(64)).max() < 5 / 30_011**0.5
    for lag in (1, 2, 8, 16):
        for values in (noise, noise**2 - 1):
            assert abs((values[:, lag:] * values[:, :-lag]).mean()) < 8 / noise.size**0.5
