"""Plants a row, and bounds ε from below by how well its presence can be told.

An (ε, δ) guarantee allows no test with true positives above e^ε × false positives + δ (Jagielski,
Ullman and Oprea, 2020).
"""

import numpy as np
import pytest
from scipy import stats
from torch import nn

import fedgauge as fg

TRIALS, ROWS = 3000, 8


def observed(privacy, is_planted):
    """What each of many like clients makes of the planted row's weight, which no other row moves.

    Without a pull they train independently, and each sends every change of its personal model.
    """
    x = np.zeros((ROWS, 2), "float32")
    x[:, 0] = 1
    x[0] = 0, 50 * is_planted
    clients = {f"{is_planted}-{trial}": (x, np.full(ROWS, 1000.0)) for trial in range(TRIALS)}
    model = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(model.weight)
    settings = {"rounds": 2, "local_steps": 2, "batch_size": 6, "lr": 0.1, "privacy": privacy}
    federation = fg.Federation.from_arrays(clients, task="regression")
    run = fg.train(federation, model, fg.algorithms.MRMTL(pull=0), **settings)
    return run.epsilon, run._progress.store.read("personal", np.arange(TRIALS))[:, 1].numpy()


def leakage(without, planted):
    """A lower bound on ε that holds with 99% confidence over all thresholds."""
    cuts = np.quantile(without, [0.5, 0.8, 0.9, 0.97, 0.99])
    false, true = ((each[:, None] > cuts).sum(axis=0) for each in (without, planted))
    most_false = stats.beta.ppf(0.999, false + 1, TRIALS - false)
    least_true = stats.beta.ppf(0.001, true, TRIALS - true + 1)
    return np.log((least_true - 1e-5) / most_false).max()


@pytest.mark.parametrize("budget", [1, 4])
def test_a_planted_row_leaks_no_more_than_epsilon(budget):
    (_, without), (epsilon, planted) = (observed(fg.Privacy(epsilon=budget), p) for p in (0, 1))
    assert 0 < leakage(without, planted) <= epsilon <= budget


def test_the_audit_would_catch_too_little_noise():
    (_, without), (_, planted) = (observed(fg.Privacy(noise=1), p) for p in (0, 1))
    assert leakage(without, planted) > 1
