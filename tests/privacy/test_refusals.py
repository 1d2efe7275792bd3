from dataclasses import dataclass

import pytest
import torch
from algorithm_cases import EVERY_ALGORITHM, outputs_of, small_run
from torch import nn
from toys import blob_federation, blobs, small_mlp

import fedgauge as fg
from fedgauge.algorithms import Algorithm, FedAvg, Separate, Update
from fedgauge.algorithms.registry import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore:.* reduces to")


def private_run(algorithm=None, model=None, unit="row", **settings):
    settings |= {"rounds": 2, "lr": 0.1, "privacy": fg.Privacy(noise=1, unit=unit)}
    return fg.train(blob_federation(), model or small_mlp(), algorithm or FedAvg(), **settings)


@pytest.mark.parametrize("unit", ["row", "client"])
@pytest.mark.parametrize("algorithm", EVERY_ALGORITHM.values(), ids=EVERY_ALGORITHM)
def test_every_algorithm_is_noised_and_counted_or_refused_by_name(algorithm, unit):
    def run(noise):
        return small_run(algorithm, privacy=fg.Privacy(noise=noise, unit=unit, clip=0.1))

    if isinstance(algorithm, Separate):
        assert run(1).epsilon == 0
    elif unit not in algorithm.private_units or algorithm.in_lockstep:
        with pytest.raises(fg.FedgaugeError, match=f"^{algorithm.name} cannot train with privacy"):
            run(1)
    else:
        quiet, loud = run(0.5), run(1)
        assert 0 < loud.epsilon < quiet.epsilon
        with pytest.raises(AssertionError):
            torch.testing.assert_close(outputs_of(loud), outputs_of(quiet))


@pytest.mark.parametrize("name", [k for k, a in BUILT_IN.items() if "row" in a.private_units])
def test_with_a_tiny_clip_nothing_that_is_sent_depends_on_the_rows(name):
    def server(seed):
        federation = fg.Federation.from_arrays(blobs(seed=seed))
        privacy = fg.Privacy(noise=1e8, clip=1e-9)
        run = fg.train(federation, small_mlp(), BUILT_IN[name], rounds=4, privacy=privacy)
        return run._progress.server.tensors

    torch.testing.assert_close(server(0), server(1))


@pytest.mark.parametrize(
    ("step", "unit", "why"),
    [
        (lambda w, c: {"delta": c.gradient(w)}, "row", "reads rows otherwise"),
        (lambda w, c: {"delta": c.descend(w) * c.loss(w)[:, None]}, "row", "reads rows otherwise"),
        (lambda w, c: {"delta": c.descend(c.descend(w))}, "row", "more than a round's steps"),
        (lambda w, c: {"delta": c.descend(w, objective=lambda s, _: s.loss)}, "row", "loss of its"),
        (lambda w, c: {"delta": c.descend(w), "loss": c.loss(w)}, "client", "other than `delta`"),
    ],
)
def test_an_algorithm_that_breaks_its_word_is_stopped(step, unit, why):
    @dataclass(frozen=True)
    class Leaky(Algorithm):
        private_units = ("row", "client")

        def client_step(self, server, clients):
            return Update(**step(server.model, clients))

    with pytest.raises(fg.FedgaugeError, match=f"leaky cannot train with privacy.*{why}"):
        private_run(Leaky(), unit=unit)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"switch": fg.switch.Auto()}, "switch rule"),
        ({"class_weights": "balanced"}, "balanced"),
        ({"personalization": fg.FineTune(per_client=True)}, "per_client"),
        (
            {"model": nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))},
            "BatchNorm",
        ),
        ({"unit": "client", "participation": lambda round_: ["c0"]}, "sampled at random"),
    ],
)
def test_settings_that_read_the_rows_are_refused(settings, named):
    with pytest.raises(fg.FedgaugeError, match=f"privacy cannot cover .*{named}"):
        private_run(**settings)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "exactly one of"),
        ({"epsilon": 1, "noise": 1}, "exactly one of"),
        ({"noise": 1, "unit": "group"}, "name their column"),
        *(({"epsilon": bad}, "epsilon") for bad in (0, -1, float("nan"), float("inf"), "1")),
        ({"noise": -1}, "noise"),
        ({"noise": 1, "clip": 0}, "clip"),
        *(({"noise": 1, "delta": bad}, "delta") for bad in (0, 1)),
        ({"noise": 1, "unit": "rows"}, "unit"),
        ({"epsilon": 1e-4}, "epsilon must be above"),
    ],
)
def test_a_budget_that_makes_no_sense_or_is_impossible(given, message):
    with pytest.raises(fg.FedgaugeError, match=message):
        small_run(FedAvg(), privacy=fg.Privacy(**given))
