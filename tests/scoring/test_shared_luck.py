"""An interval over time must allow for luck that all clients share."""

import numpy as np
import pytest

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
