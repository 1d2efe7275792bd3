"""Gains from personalizing, on simulated clients whose true gains are known."""

import numpy as np
import pytest
from scipy import stats

from fedgauge.scoring.gains import Jackknife, client_gains
from fedgauge.scoring.metrics import METRICS
from fedgauge.scoring.predictions import Predictions

ACCURACY, MAE = METRICS["classification"]["accuracy"], METRICS["regression"]["mae"]


def shrunken_gains(after, before, scorer):
    jackknife = Jackknife(scorer, after, None, groups=10)
    found = client_gains(
        jackknife.gain(jackknife.score([after]), jackknife.score([before]), slice(None))
    )
    return found.estimate, (found.high - found.estimate) / stats.norm.ppf(0.975)


def simulate(rng, gains, sizes):
    """Right 70% of the time before, and `gains` more often after."""

    def model(accuracies):
        is_right = rng.random(sizes.sum()) < np.repeat(accuracies, sizes)
        return Predictions(np.c_[is_right, ~is_right] * 1.0, np.zeros(sizes.sum(), int), sizes)

    return shrunken_gains(model(0.7 + gains), model(np.full(len(sizes), 0.7)), ACCURACY)


@pytest.mark.parametrize(("clients", "most_rows"), [(4, 60), (60, 12), (30, 400)])
@pytest.mark.parametrize("spread", [0, 0.08])
def test_intervals_cover_the_true_gains(clients, most_rows, spread):
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        true = rng.normal(0.03, spread, clients)
        gains, deviations = simulate(rng, true, rng.integers(1, most_rows, clients))
        covered.append(np.abs(gains - true) < 1.96 * deviations)
    assert np.mean(covered) > 0.92


def test_noise_harms_nobody_but_a_real_loss_is_found():
    rng = np.random.default_rng(0)
    gains, deviations = simulate(rng, np.zeros(200), np.full(200, 5))
    assert not (gains < -1.96 * deviations).any()
    gains, deviations = simulate(rng, np.array([-0.2, 0.1, 0.1, 0.1]), np.full(4, 1000))
    assert list(np.sign(gains) * (np.abs(gains) > 1.96 * deviations)) == [-1, 1, 1, 1]


def test_one_client_gets_its_mean_and_the_textbook_standard_error():
    errors, sizes = np.random.default_rng(0).random((10, 1)), np.array([0, 10])
    after, before = (Predictions(scale * errors, 0 * errors, sizes) for scale in (1, 2))
    gains, deviations = shrunken_gains(after, before, MAE)
    np.testing.assert_allclose(gains, [np.nan, errors.mean()])
    np.testing.assert_allclose(deviations, [np.nan, errors.std(ddof=1) / 10**0.5])


def test_single_rows_determine_nothing():
    ones = np.ones((3, 1))
    after, before = (Predictions(scale * ones, 0 * ones, np.ones(3, int)) for scale in (1, 2))
    assert np.isinf(shrunken_gains(after, before, MAE)[1]).all()


@pytest.mark.parametrize("rows", [3, 5, 40])
@pytest.mark.parametrize(("others_noise", "own_noise"), [(0.3, 4.0), (3.0, 0.001)])
def test_no_estimate_contradicts_a_clients_own_clear_evidence(rows, others_noise, own_noise):
    rng, sizes = np.random.default_rng(0), np.full(40, rows)
    true = np.repeat([-8 if own_noise > 1 else -1] + [1] * 39, rows)
    noise = np.repeat([own_noise] + [others_noise] * 39, rows) * rng.normal(size=40 * rows)
    before = Predictions(np.full((40 * rows, 1), 100.0), np.zeros((40 * rows, 1)), sizes)
    after = Predictions(before.outputs - (true + noise)[:, None], before.targets, sizes)
    gains, _ = shrunken_gains(after, before, MAE)
    assert gains[0] == pytest.approx((true + noise)[:rows].mean())
    assert np.median(gains) == pytest.approx(1, abs=0.5)
