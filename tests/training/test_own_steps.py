"""What the round loop promises to an algorithm of the user's own."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from plain_pytorch import Apply
from torch import nn
from toys import blob_federation, flat, small_mlp

import fedgauge as fg
from fedgauge.algorithms import Algorithm, FedAvg, FedAvgM, Update
from fedgauge.models.seeding import generators_lent, seeded


@dataclass(frozen=True)
class Combining(Algorithm):
    combine: object
    needs_every_row: bool = True

    def client_step(self, server, clients):
        return Update(delta=clients.descend(server.model) - server.model)

    def server_step(self, server, update):
        change = self.combine(update.delta)
        return server if change is None else server.replace(model=server.model + change)


@pytest.mark.parametrize(
    ("algorithm", "mean"),
    [
        (Combining(lambda deltas: deltas.median(0).values), 2),
        (FedAvgM(client=Combining(lambda deltas: deltas.median(0).values)), 2),
        (Combining(lambda deltas: deltas.sum(0)), 900),
        (Combining(lambda deltas: deltas[0] * (torch.arange(len(deltas[0])) < 6)), 301),
        (Combining(lambda deltas: 0 * deltas[0]), 0),
        (Combining(lambda mean: None, needs_every_row=False), 0),
        (Combining(lambda mean: 5 * mean, needs_every_row=False), 301),
    ],
)
def test_the_server_step_governs_statistics_but_cannot_overshoot_them(algorithm, mean):
    clients = {value: (np.full((2, 1), value), [0, 1]) for value in (1.0, 2.0, 900.0)}
    model = nn.Sequential(nn.BatchNorm1d(1, momentum=1.0), nn.Linear(1, 2))
    norm = fg.train(fg.Federation.from_arrays(clients), model, algorithm, rounds=1).global_model()[
        0
    ]
    assert norm.running_mean.item() == pytest.approx(mean)
    assert norm.running_var.item() > -1e-6


@dataclass(frozen=True)
class Noisy(Algorithm):
    draw: object

    def start(self, setup):
        return super().start(setup).replace(model=setup.model + self.draw() / 10)

    def client_step(self, server, clients):
        return Update(delta=clients.descend(server.model) - server.model + self.draw() / 10)

    def server_step(self, server, mean):
        return server.replace(model=server.model + self.draw() * mean.delta)

    def personalize(self, server, clients):
        return server.model + self.draw()


@pytest.mark.parametrize("draw", [lambda: torch.rand(()), np.random.rand, random.random])
@pytest.mark.parametrize("wrap", [lambda own: own, lambda own: FedAvgM(client=own)])
def test_the_seed_covers_its_noise_and_evaluating_does_not_disturb_it(draw, wrap):
    def weights(**settings):
        run = fg.train(blob_federation(), small_mlp(), wrap(Noisy(draw)), rounds=2, **settings)
        return flat(run.personal_model("c0"))

    with seeded(5, everywhere=True):
        expected = draw()
    with seeded(5, everywhere=True):
        first = weights(seed=1)
        assert draw() == expected
    assert torch.equal(first, weights(seed=1, evaluate_every=1))
    assert not torch.equal(first, weights(seed=2))


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_runs_in_threads_keep_their_own_dropout_masks(engine):
    pause = Apply(lambda x: time.sleep(0.001) or x)
    model = nn.Sequential(nn.Linear(3, 8), pause, nn.Dropout(), nn.Linear(8, 2))

    def weights(seed):
        run = fg.train(blob_federation(), model, FedAvg(), rounds=2, seed=seed, engine=engine)
        return flat(run.global_model())

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(weights, range(3)))
    torch.testing.assert_close(together, list(map(weights, range(3))), rtol=0, atol=0)


def test_a_waiting_thread_lends_the_generators_and_gets_its_state_back():
    with seeded(1), ThreadPoolExecutor(1) as pool, generators_lent():
        pool.submit(small_mlp).result(timeout=10)
    with seeded(1):
        with generators_lent():
            torch.rand(3)
        assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(1))
