"""`run.epsilon`, against Google's dp-accounting 0.6.0 (the table) and Opacus."""

import math

import numpy as np
import pandas as pd
import pytest
from opacus.accountants import RDPAccountant
from toys import blob_federation, small_mlp

import fedgauge as fg
from fedgauge.algorithms import Ditto, FedAvg, Separate

pytestmark = pytest.mark.filterwarnings("ignore:Optimal order")


def by_opacus(*history, delta=1e-5):
    """Each entry is (noise, sampling rate, steps)."""
    accountant = RDPAccountant()
    accountant.history = list(history)
    return pytest.approx(accountant.get_epsilon(delta), rel=1e-3)


def spent(sizes, privacy, algorithm=None, **settings):
    settings = {"rounds": 4, "local_steps": 5, "batch_size": 10, "lr": 0.01} | settings
    federation = blob_federation(sizes) if isinstance(sizes, tuple) else sizes
    model = fg.models.linear(federation.input_shape, 2)
    return fg.train(federation, model, algorithm or FedAvg(), privacy=privacy, **settings).epsilon


@pytest.mark.parametrize(
    ("noise", "batch", "rows", "rounds", "steps", "epsilon"),
    [
        (1.0, 1, 100, 10, 100, 2.1014),
        (1.1, 8, 1875, 7, 2009, 2.5967),
        (2.0, 10, 100, 32, 10, 4.7257),
    ],
)
def test_the_reference_rows(noise, batch, rows, rounds, steps, epsilon):
    settings = {"rounds": rounds, "local_steps": steps, "batch_size": batch}
    assert spent((rows,), fg.Privacy(noise=noise), **settings) == pytest.approx(epsilon, abs=1e-4)


def test_the_smallest_client_spends_most_and_its_rate_is_capped_at_one():
    assert spent((200, 40), fg.Privacy(noise=2)) == by_opacus((2, 0.25, 20))
    assert spent((200, 7), fg.Privacy(noise=2, delta=1e-3)) == by_opacus((2, 1, 20), delta=1e-3)


def test_a_client_spends_only_in_its_own_rounds_and_until_the_switch():
    def roster(round_):
        return ["c0", "c1"] if round_ == 2 else ["c0"]

    privacy = fg.Privacy(noise=2)
    assert spent((400, 40), privacy, participation=roster) == by_opacus((2, 0.25, 5))
    assert spent((40,), privacy, switch=fg.switch.AtRound(3)) == by_opacus((2, 0.25, 15))


@pytest.mark.parametrize("unit", ["row", "client"])
@pytest.mark.parametrize("budget", [0.05, 1, 30])
def test_a_budget_is_spent_and_never_passed(budget, unit):
    used = spent((200, 40, 7), fg.Privacy(epsilon=budget, unit=unit), participation=0.7)
    assert 0.99 * budget < used <= budget


def test_a_group_that_two_clients_hold_spends_at_both():
    def visits(shared):
        patients = [*range(20), *range(20 - shared, 45 - shared)]
        frame = pd.DataFrame({"patient": np.repeat(patients, 2), "site": ["a"] * 40 + ["b"] * 50})
        frame = frame.assign(x=np.sin(frame.index), y=np.resize(["no", "yes"], 90))
        roles = {"client": "site", "target": "y", "group": "patient"}
        return fg.data.table(frame, **roles, validation_share=0, test_share=0)

    assert spent(visits(0), fg.Privacy(noise=2)) == by_opacus((2, 0.25, 20))
    assert spent(visits(1), fg.Privacy(noise=2)) == by_opacus((2, 0.25, 20), (2, 0.2, 20))
    assert 0.99 < spent(visits(1), fg.Privacy(epsilon=1)) <= 1


def test_whole_clients_spend_once_a_round():
    privacy = fg.Privacy(noise=1.5, unit="client")
    assert spent((9,) * 8, privacy, participation=0.25, rounds=12) == by_opacus((1.5, 0.25, 12))


def test_what_is_never_sent_costs_nothing():
    privacy = fg.Privacy(noise=2)
    assert spent((40, 40), privacy, Ditto()) == spent((40, 40), privacy)
    assert spent((40, 40), privacy, Separate()) == 0
    assert spent((40, 40), fg.Privacy(noise=0)) == math.inf
    assert spent((40, 40), None) is None


def test_a_delta_that_would_allow_publishing_a_row_is_warned_of():
    with pytest.warns(fg.FedgaugeWarning, match="delta=0.1 is too large for 60"):
        fg.train(
            blob_federation(),
            small_mlp(),
            FedAvg(),
            rounds=1,
            lr=0.1,
            privacy=fg.Privacy(noise=1, delta=0.1),
        )


def test_the_steps_counted_are_those_taken_by_stragglers_and_dropouts():
    rough = fg.Participation(1.0, dropout=0.3, stragglers=0.5)
    settings = {"rounds": 12, "local_steps": 5, "batch_size": 10, "participation": rough}
    run = fg.train(
        blob_federation((40,)), small_mlp(), FedAvg(), privacy=fg.Privacy(noise=2), **settings
    )
    assert 0 < run.gradient_evaluations < 50
    assert run.epsilon == by_opacus((2, 0.25, run.gradient_evaluations))


def test_another_accountant_finds_the_budget_spent_at_every_client():
    settings = {"rounds": 4, "batch_size": 10, "privacy": fg.Privacy(epsilon=2)}
    run = fg.train(blob_federation((200, 40, 7)), small_mlp(), FedAvg(), **settings)
    assert list(run.spending["sampling_rate"]) == [0.05, 0.25, 1]
    for own in run.spending[["noise", "sampling_rate", "steps"]].itertuples(index=False):
        assert by_opacus(tuple(own)) == 2
