"""The parts of the tests, against closed forms and other implementations."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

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
