"""Trials on the same sites check a small model once, and must not learn from one another."""

from dataclasses import dataclass, replace

import pytest
import torch
from execution import cases
from torch import nn

import fedgauge as fg
from fedgauge.execution.transport import opened, parcel
from fedgauge.sites import simulated
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.training.loop import Runtime

DATA = cases.federation()


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * self.calls


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.head = nn.BatchNorm1d(*DATA.input_shape), network()

    def forward(self, x):
        return self.head(self.norm(x))


@dataclass(frozen=True)
class Careless(fg.algorithms.Algorithm):
    def client_step(self, server, clients):
        clients.layout.head.fill_(True)
        return fg.algorithms.Update(delta=clients.descend(server.model, as_change=True))

    def server_step(self, server, mean):
        return server.replace(model=server.model.add_(mean.delta))


def network(seed=0):
    return fg.models.mlp(DATA.input_shape, 8, DATA.outputs, seed=seed)


def norms(trial):
    return trial.run(Runtime(1)).by_round["personal_norm"].tolist()


@pytest.mark.parametrize(
    ("model", "other"),
    [
        (network(), {"lr": 0.01}),
        (network(), {"frozen": "1.*"}),
        (network(), {"class_weights": "balanced"}),
        (network(), {"loss": nn.CrossEntropyLoss(label_smoothing=0.3)}),
        (network(), {"augment": torch.neg}),
        (Normed(), {"lr": 0.01, "engine": "fused"}),
        (Counting(*DATA.input_shape, DATA.outputs), {"lr": 0.001}),
    ],
)
def test_a_trial_is_the_same_after_another(model, other):
    first, second = cases.trial(model=model, data=DATA), cases.trial(None, model, DATA, **other)
    alone = norms(second)
    assert norms(first) != alone
    assert norms(replace(second, sites=first.sites)) == alone


def test_an_algorithm_that_changes_its_setup_spoils_no_other_trial():
    model = network()
    first, second = (
        cases.trial(each, model, DATA) for each in (Careless(), fg.algorithms.FedPer())
    )
    alone = norms(second)
    assert norms(first) == norms(first) == norms(cases.trial(model=model, data=DATA))
    assert norms(replace(second, sites=first.sites)) == alone


def test_a_worker_checks_equal_models_once_and_tells_others_apart(monkeypatch):
    trials = [cases.trial(model=network(seed), data=DATA) for seed in (0, 1, 0)]
    expected, sites, checks = list(map(norms, trials)), SimulatedSites(DATA), []
    check = simulated.try_on_sample
    monkeypatch.setattr(simulated, "try_on_sample", lambda *each: checks.append(1) or check(*each))
    for trial, wanted in zip(trials, expected, strict=True):
        with opened(parcel(trial), sites) as received:
            assert norms(received) == wanted
    assert expected[0] != expected[1]
    assert len(checks) == 2
