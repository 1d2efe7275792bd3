"""Which engine and device a run gets, and the reason that it gives."""

from dataclasses import dataclass

import pytest
import torch
from plain_pytorch import Apply
from torch import nn
from toys import Residual, blob_federation, small_mlp

import fedgauge as fg
from fedgauge.algorithms import FedAvg
from fedgauge.algorithms.core import Algorithm, Update
from fedgauge.settings import Settings
from fedgauge.sites.simulated import SimulatedSites

MANY = (20,) * 8


def skipping(*middle):
    return nn.Sequential(Residual(nn.Linear(3, 3), *middle), nn.Linear(3, 2))


def run_of(model, sizes=MANY, algorithm=None, **settings):
    federation = blob_federation(sizes)
    return fg.train(federation, model, algorithm or FedAvg(), rounds=1, device="cpu", **settings)


def check(run, engine, cause):
    assert run.engine == engine
    assert cause in run.engine_reason
    assert run.engine_reason.endswith(".")
    assert ". " not in run.engine_reason


def test_the_fused_engine_needs_no_reason():
    runs = [run_of(small_mlp(), engine=engine) for engine in ("auto", "fused")]
    assert [(run.engine, run.engine_reason) for run in runs] == [("fused", None)] * 2


@pytest.mark.parametrize(
    ("middle", "sizes", "settings", "engine", "cause"),
    [
        ([nn.Dropout(), nn.BatchNorm1d(3)], MANY, {}, "batched", "The fused engine was not used"),
        ([], (4, 4, 4, 4, 4, 400), {}, "batched", "The fused engine was not used"),
        ([], (20, 20), {}, "reference", "too few of a round's clients"),
        ([], MANY, {"participation": 0.25}, "reference", "too few of a round's clients"),
        ([nn.BatchNorm1d(3)], range(5, 15), {"batch_size": None}, "reference", "too few"),
        ([nn.Linear(3, 9000), nn.Linear(9000, 3)], MANY, {}, "reference", "batches this large"),
        ([nn.Linear(3, 20000), nn.Linear(20000, 3)], MANY, {}, "reference", "100,000 weights"),
        (
            [nn.Linear(3, 300), nn.Linear(300, 300), nn.Linear(300, 3)],
            (20,) * 5,
            {},
            "reference",
            "too few",
        ),
        ([nn.GRU(3, 3), Apply(lambda pair: pair[0])], MANY, {}, "reference", "recurrent layers"),
        ([Apply(lambda x: x * x.max().item())], MANY, {}, "reference", "vmap cannot run the model"),
        ([], MANY, {"augment": torch.neg}, "reference", "augment"),
        ([], MANY, {"engine": "batched"}, "batched", "The batched engine was asked for"),
        ([], MANY, {"engine": "reference"}, "reference", "The reference engine was asked for"),
    ],
)
def test_a_slower_engine_has_a_reason(middle, sizes, settings, engine, cause):
    check(run_of(skipping(*middle), sizes, **settings), engine, cause)


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(1, 2, 3))

    def forward(self, x):
        return x + self.table.sum(1)


def test_a_table_of_positions_is_no_convolution():
    assert run_of(skipping(Positions())).engine == "batched"
    images = nn.Unflatten(1, (1, 3)), nn.Conv1d(1, 1, 1), nn.Flatten()
    check(run_of(skipping(*images)), "reference", "convolutions")


@dataclass(frozen=True)
class Own(Algorithm):
    branches: bool

    def client_step(self, server, clients):
        def objective(step, context):
            return 2 * step.loss if self.branches and step.loss > 0 else step.loss

        return Update(delta=clients.descend(server.model, objective=objective) - server.model)


def test_an_algorithms_own_objective_is_a_reason():
    check(run_of(small_mlp(), algorithm=Own(False)), "batched", "an objective of its own")
    check(run_of(small_mlp(), algorithm=Own(True)), "reference", "vmap cannot run the algorithm's")
    check(run_of(small_mlp(), (20, 20), Own(False)), "reference", "too few")


def test_private_steps_are_stacked_even_for_few_clients():
    run = run_of(skipping(nn.Dropout()), (20, 20), privacy=fg.Privacy(noise=1.0))
    check(run, "batched", "The fused engine was not used")
    assert "batched" not in run.engine_reason


@pytest.mark.parametrize(
    ("model", "settings", "device"),
    [
        (small_mlp(), {}, "cpu"),
        (small_mlp(), {"device": "cuda"}, "cuda"),
        (small_mlp(), {"engine": "batched"}, "cuda"),
        (small_mlp(), {"loss": nn.functional.multi_margin_loss}, "cuda"),
        (skipping(), {}, "cuda"),
    ],
)
def test_what_the_fused_kernel_takes_stays_on_the_cpu(model, settings, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    sites = SimulatedSites(blob_federation())
    assert sites.device_for(model, Settings(**settings)).type == device
    if device == "cpu":
        assert fg.train(blob_federation(), model, FedAvg(), rounds=1).engine == "fused"
