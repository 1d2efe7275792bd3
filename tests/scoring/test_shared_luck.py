"""An interval must allow for luck that all clients share: of a period, or of a fold's choice."""

import numpy as np
import pytest
from scipy import stats

from fedgauge.scoring.gains import Jackknife, client_gains
from fedgauge.scoring.metrics import METRICS
from fedgauge.scoring.predictions import Predictions

CLIENTS, ROWS = 30, 12
UNITS = np.arange(CLIENTS * ROWS) // (ROWS // 3)


def gain(rng, shock, is_timed):
    """Each side's error is 10, but for noise and a shock in each period: the true gain is 0."""
    shocks = shock * rng.normal(size=3)[UNITS % 3]
    sides = [
        Predictions(10 + each[:, None], np.zeros((len(UNITS), 1)), np.full(CLIENTS, ROWS))
        for each in (shocks + rng.normal(size=len(UNITS)), np.zeros(len(UNITS)))
    ]
    jackknife = Jackknife(METRICS["regression"]["mae"], sides[0], UNITS, 1, 15, is_timed=is_timed)
    return jackknife.gain(*(jackknife.score([each]) for each in sides), slice(None))


@pytest.mark.parametrize(("is_timed", "low", "high"), [(True, 0.88, 1), (False, 0, 0.5)])
def test_intervals_cover_the_true_gain_under_shared_shocks(is_timed, low, high):
    rng = np.random.default_rng(0)
    gains = [gain(rng, 1, is_timed) for _ in range(100)]
    assert low < np.mean([each.interval[0] < 0 < each.interval[1] for each in gains]) <= high
    assert low < np.mean([client_gains(each).share("undetermined") for each in gains])


def test_without_shocks_they_are_mostly_as_narrow():
    def width(seed, is_timed):
        return np.ptp(gain(np.random.default_rng(seed), 0, is_timed).interval)

    assert np.median([width(seed, True) / width(seed, False) for seed in range(30)]) < 1.05


def test_folds_that_disagree_give_nadeau_and_bengios_interval():
    folds = np.arange(CLIENTS * ROWS) % 4
    gains = np.array([0.0, 1, 2, 7])
    sides = [
        Predictions(10 - each[:, None], np.zeros((len(folds), 1)), np.full(CLIENTS, ROWS))
        for each in (gains[folds], np.zeros(len(folds)))
    ]
    jackknife = Jackknife(METRICS["regression"]["mae"], sides[0], None, 1 + 4 / 3, folds=folds)
    found = jackknife.gain(*(jackknife.score([each]) for each in sides), slice(None))
    half = stats.t.ppf(0.975, 3) * np.sqrt((1 / 4 + 1 / 3) * gains.var(ddof=1))
    assert found.interval == pytest.approx((2.5 - half, 2.5 + half), rel=0.03)
