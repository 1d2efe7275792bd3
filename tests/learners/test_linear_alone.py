import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_cases import federation, rows

from fedgauge.learners.additive.alone import Guess, LinearAlone, ScaledAlone
from fedgauge.learners.additive.coefficients import coefficient_table
from fedgauge.sites.simulated import SimulatedSites


@pytest.mark.parametrize("classes", [2, 3])
def test_each_client_gets_the_logistic_regression_of_its_own_rows(classes):
    data = federation(rows(classes, levels=120))
    fitted = LinearAlone(penalty=3.0).fit(SimulatedSites(data))
    for own in data.train.each():
        x = np.c_[fitted.basis.columns(own)[:, 1:], np.eye(121)[own.levels[:, 0]]]
        x[:, :5] -= x[:, :5].mean(axis=0)
        # Half a row of each class at the centre.
        padded, y = np.r_[x, np.zeros((classes, x.shape[1]))], np.r_[own.y, range(classes)]
        weights = np.r_[np.ones(len(x)), [0.5] * classes]
        expected = LogisticRegression(C=1 / 3, tol=1e-8).fit(padded, y, weights).predict_proba(x)
        assert softmax(fitted.predict(own, "personal"), axis=1) == pytest.approx(expected, abs=2e-3)


def test_unpenalized_coefficients_and_intervals_are_those_of_least_squares():
    frame = rows(sites=2, each=400).assign(a=lambda each: 100 + 7 * each["a"])
    data = federation(frame)
    sites = SimulatedSites(data)
    table = coefficient_table(LinearAlone(penalty=1e-4).fit(sites), "personal", sites, data)
    found, own = table.query("client == '1'").set_index("column")[1:], frame.query("site == 1")
    usual = frame["colour"].mode()[0]
    x = own[["a", "b"]].assign(
        **{f"colour is {c}": 1.0 * (own["colour"] == c) for c in set(own["colour"]) - {usual}}
    )
    expected = sm.OLS(own["y"], sm.add_constant(x)).fit()
    assert set(found.index) == set(x)
    assert found["meaning"].iloc[-1] == f"against colour is {usual}"
    assert found["coefficient"].to_numpy() == pytest.approx(expected.params[found.index], abs=2e-3)
    low = expected.conf_int()[0][found.index]
    assert found["approximate_low"].to_numpy() == pytest.approx(low, abs=2e-3)


def test_the_guess_is_the_mean_or_the_smoothed_frequencies():
    data = federation(rows())
    found = Guess().fit(SimulatedSites(data)).predict(data.train, "personal")
    assert found[::60, 0] == pytest.approx(data.train.y.reshape(8, 60).mean(axis=1), abs=1e-6)
    data = federation(rows(3))
    found = Guess().fit(SimulatedSites(data)).predict(data.train, "personal")
    assert softmax(found[0]) == pytest.approx(
        (np.bincount(data.train.y[:60], None, 3) + 0.5) / 61.5
    )


def test_scaled_it_is_each_clients_ridge_on_its_own_standardized_numbers():
    frame = rows(sites=3).drop(columns="colour")
    frame["a"] *= 100.0 ** frame["site"]
    sites = SimulatedSites(federation(frame))
    train = sites.gathered().train
    found = ScaledAlone(penalty=10).fit(sites).predict(train, "personal").ravel()
    ridge = make_pipeline(StandardScaler(), Ridge(alpha=10))
    for name, own in train.slices():
        x, y = train[name]
        assert found[own] == pytest.approx(ridge.fit(x, y.ravel()).predict(x), abs=5e-3)
