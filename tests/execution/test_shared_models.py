"""Trials on the same sites check a small model once, and must not learn from one another."""

from dataclasses import replace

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


def network(seed=0):
    return fg.models.mlp(DATA.input_shape, 8, DATA.outputs, seed=seed)


def norms(trial):
    return trial.run(Runtime(1)).by_round["global_norm"].tolist()


@pytest.mark.parametrize(
    ("model", "other"),
    [
        (network(), {"lr": 0.01}),
        (network(), {"frozen": "1.*"}),
        (network(), {"class_weights": "balanced"}),
        (network(), {"loss": nn.CrossEntropyLoss(label_smoothing=0.3)}),
        (network(), {"augment": torch.neg}),
        (Counting(*DATA.input_shape, DATA.outputs), {"lr": 0.001}),
    ],
)
def test_a_trial_is_the_same_after_another(model, other):
    first, second = cases.trial(model=model, data=DATA), cases.trial(None, model, DATA, **other)
    alone = norms(second)
    assert norms(first) != alone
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
