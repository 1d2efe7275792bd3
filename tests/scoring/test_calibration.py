"""Calibration at each client, against SciPy, and where the truth is known."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import fedgauge as fg
from fedgauge.learners import Learner, Linear
from fedgauge.scoring.calibration import calibration, sums_of
from fedgauge.scoring.predictions import Predictions


def measured(logits, targets, sizes, units=None, folds=0):
    units = np.arange(len(targets)) if units is None else units
    return calibration(
        sums_of(Predictions(logits, targets, np.array(sizes)), units, folds + 0 * units)
    )


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_it_agrees_with_a_regression_on_the_rows(classes):
    rng = np.random.default_rng(0)
    logits, targets = rng.normal(size=(300, classes)), rng.integers(max(classes, 2), size=300)
    found = measured(logits, targets, [100, 0, 200])
    p = special.expit(logits[:, 0]) if classes == 1 else special.softmax(logits, axis=1)[:, 1]
    y = targets == 1
    if classes > 2:
        p, y = special.softmax(logits, axis=1).max(axis=1), logits.argmax(axis=1) == targets
    p, y = p[100:], y[100:].astype(float)
    line = stats.linregress(p, y)
    assert (found.predicted[2], found.observed[2]) == pytest.approx((p.mean(), y.mean()))
    assert found.slope[2] == pytest.approx(line.slope)
    assert found.error[2] ** 2 == pytest.approx(np.mean((line.intercept + line.slope * p - p) ** 2))
    assert np.isnan([found.predicted[1], found.slope[1]]).all()


@pytest.mark.parametrize(("offset", "copies"), [(0, 1), (-4, 1), (0, 5)])
def test_calibrated_clients_raise_no_alarm_and_intervals_cover(offset, copies):
    """Also if the event is rare, or each person's row is repeated."""
    rng, alarms, covered = np.random.default_rng(0), 0, []
    for _ in range(100):
        sizes = rng.integers(3, 150, size=40)
        logits = offset + rng.normal(size=(sizes.sum(), 1))
        targets = (rng.random(len(logits)) < special.expit(logits[:, 0])).astype(int)
        rows = np.repeat(np.arange(len(logits)), copies)
        found = measured(logits[rows], targets[rows], sizes * copies, rows)
        alarms += found.is_miscalibrated.any()
        covered += [np.abs(found.observed - found.predicted) <= found.observed_margin]
        covered += [np.abs(found.slope - 1) <= found.slope_margin]
    assert alarms <= 3
    assert 0.94 < np.mean(covered) < (0.999 if offset else 0.98)


def test_a_guess_that_moves_between_folds_has_no_slope():
    targets, folds = np.random.default_rng(0).integers(2, size=100), np.arange(100) % 5
    guesses = np.array([targets[folds != fold].mean() for fold in folds])
    found = measured(special.logit(guesses)[:, None], targets, [100], folds=folds)
    assert (np.isnan(found.slope[0]), found.is_miscalibrated[0]) == (True, False)


@dataclass(frozen=True)
class Known(Learner):
    """Takes the only input for the log-odds."""

    def fit(self, sites):
        return Linear(np.array([[0.0, 1.0], [0.0, 0.0]]))


def test_the_clients_where_the_advice_is_off_are_named():
    rng = np.random.default_rng(0)
    truths = {"right": (1, 0), "shifted": (1, 1), "flat": (0.4, 0)}

    def rows(count):
        x = {name: 2 * rng.normal(size=(count, 1)).astype(np.float32) for name in truths}
        y = {
            name: a * x[name][:, 0] + b + rng.logistic(size=count) > 0
            for name, (a, b) in truths.items()
        }
        return {name: (x[name], y[name].astype(int)) for name in truths}

    federation = fg.Federation.from_arrays(rows(300), rows(300), test := rows(1500))
    untrained = {"model": fg.models.linear(1, 2), "rounds": 1, "lr": 1e-9}
    result = fg.compare(federation, algorithms=[Known()], threads=1, **untrained)
    summary, found = result.summary, result.tables["calibration"].set_index("client")
    assert summary["next_step"] == "Use known, with one global model for all clients."
    assert found["miscalibrated"].to_dict() == {"right": False, "shifted": True, "flat": True}
    assert found.loc["flat", "slope_high"] < 0.7
    assert found.loc["shifted", "predicted"] == pytest.approx(
        special.expit(test["shifted"][0]).mean()
    )
    assert any("clearly off at 2 of 3 clients" in each for each in summary["warnings"])
    losses = [np.logaddexp(0, x[:, 0] * (1 - 2 * y)).mean() for x, y in test.values()]
    assert summary["federation"]["metrics"]["log_loss"] == pytest.approx(np.mean(losses))
