"""The parts of the tests, against closed forms and other implementations."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from fedgauge import Federation
from fedgauge.data.heterogeneity.matching import match
from fedgauge.data.heterogeneity.sample import draw_sample, leading_axes
from fedgauge.data.heterogeneity.statistics import between_clients, fit_log_odds


def test_effect_and_p_value_match_one_way_anova():
    rng = np.random.default_rng(0)
    client = np.repeat(np.arange(8), 50)
    noise = rng.normal(size=(8, 50))
    values = (noise - noise.mean(axis=1, keepdims=True)).ravel() + 0.2 * (client % 3)
    anova = stats.f_oneway(*values.reshape(8, 50))
    epsilon_squared = (anova.statistic - 1) / (anova.statistic + 392 / 7)

    # Ten runs of 199 permutations leave a p-value a standard error of about 0.01.
    runs = [between_clients(values[:, None], client, rng) for _ in range(10)]

    assert np.mean([run.effect for run in runs]) == pytest.approx(epsilon_squared, abs=0.001)
    assert np.mean([run.p_value for run in runs]) == pytest.approx(anova.pvalue, abs=0.035)


def test_effect_on_classes_is_goodman_and_kruskals_tau():
    # 90:10 against 10:90 lowers the Gini impurity from 0.5 to 0.18.
    label = np.repeat([0, 1, 0, 1], [900, 100, 100, 900])
    client = np.repeat([0, 1], 1000)
    evidence = between_clients(np.eye(2)[label], client, np.random.default_rng(0))
    assert evidence.effect == pytest.approx(1 - 0.18 / 0.5, abs=0.002)


def test_strata_take_out_what_they_explain():
    rng = np.random.default_rng(0)
    label = np.repeat([0, 1, 0, 1], [90, 10, 10, 90])
    client = np.repeat([0, 1], 100)
    values = (5.0 * label + np.tile([-1, 1], 100))[:, None]
    assert between_clients(values, client, rng).significant
    assert between_clients(values, client, rng, within=label).p_value == 1
    assert between_clients(values, client, rng, within=client) is None


def test_pair_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 3)), rng.random(300)
    y = rng.random(300) < expit(x @ [1, -2, 0])
    signed = x * np.where(y, 1, -1)[:, None]
    reference = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-8).fit(x, y, weights)
    np.testing.assert_allclose(
        fit_log_odds(signed, weights, penalty=4), signed @ reference.coef_[0], atol=0.01
    )


@pytest.mark.parametrize("shape", [(200, 40), (40, 200), (3, 40)])
def test_leading_axes_are_those_of_scikit_learn(shape):
    flat, seed = np.random.default_rng(0).normal(size=shape), np.random.default_rng(1)
    centred = flat - flat.mean(axis=0)
    left, lengths, _ = randomized_svd(centred, 5, n_iter=2, random_state=seed.integers(2**31))
    found = leading_axes(flat, 5, np.random.default_rng(1))
    np.testing.assert_allclose(found, left * lengths, atol=1e-9)


def test_normal_scores_are_those_of_scipy():
    x = np.random.default_rng(0).normal(size=(200, 3))
    clients = {"a": (x[:90], x[:90, 0].round()), "b": (x[90:], x[90:, 0].round())}
    sample = draw_sample(Federation.from_arrays(clients, task="regression"), seed=0)
    ranks = stats.rankdata(x[:, 0].round())
    np.testing.assert_allclose(
        np.sort(sample.target[:, 0]), np.sort(stats.norm.ppf((ranks - 0.5) / 200))
    )


@pytest.mark.parametrize("spread", [1.0, 0.0, 0.02])
def test_cells_are_those_of_scikit_learn(spread):
    """Clumps end the search early, or with heavy tails leave cells empty."""
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(1600, 3)) + spread * rng.standard_t(2, size=(1600, 3))
    clients = {"a": (x[:700], x[:700, 0]), "b": (x[700:], x[700:, 0])}
    sample = draw_sample(Federation.from_arrays(clients, task="regression"), seed=0)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        jittered = sample.points + 1e-4 * rng.standard_normal(sample.points.shape)
        count, state = len(jittered) // 8, rng.integers(2**31)
        cells = KMeans(count, init="random", n_init=1, max_iter=5, random_state=state)
        found = match(sample, np.random.default_rng(seed)).cell
        assert (found == cells.fit_predict(jittered)).all()
