import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from table_cases import SitesApart, federation, rows

import fedgauge as fg
from fedgauge.learners.additive.coefficients import coefficient_table
from fedgauge.learners.additive.mixed import Mixed
from fedgauge.sites.simulated import SimulatedSites

CONVERGED = {"sweeps": 300, "tolerance": 1e-7}


@pytest.mark.filterwarnings("ignore:.*boundary")
@pytest.mark.parametrize("slopes", [False, True])
def test_it_agrees_with_statsmodels(slopes):
    frame = rows(sites=12).drop(columns=["b", "colour"])
    frame["a"] = 3 * (frame["a"] - frame["a"].mean())
    own_slopes = {"a": "0 + a"} if slopes else None
    expected = smf.mixedlm("y ~ a", frame, groups="site", re_formula="1", vc_formula=own_slopes)
    expected = expected.fit(reml=True)

    data = federation(frame)
    sites = SimulatedSites(data)
    fitted = Mixed(curves=False, slopes=slopes, **CONVERGED).fit(sites)
    found = data.target_scale.restore(fitted.predict(data.train, "personal")).ravel()
    # The shared slope has a weak prior here, and none there.
    assert found == pytest.approx(expected.fittedvalues.to_numpy(), abs=0.01)
    shared = coefficient_table(fitted, "global", sites, data)
    assert list(shared["column"]) == ["(intercept)", "a"]
    assert shared["coefficient"].to_numpy() == pytest.approx(expected.fe_params, rel=0.01)
    errors = (shared["approximate_high"] - shared["coefficient"]) / 1.96
    assert errors.to_numpy() == pytest.approx(expected.bse_fe, rel=0.02)


@pytest.mark.parametrize("levels", [0, 120])
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_it_is_the_penalized_fit_on_the_stacked_design(classes, levels):
    data = federation(rows(classes, levels=levels))
    fitted = Mixed(**CONVERGED).fit(SimulatedSites(data))
    fit, train = fitted.variances.__self__, data.train
    columns = fitted.basis.columns(train)
    own, precisions = columns[:, : fit._own_columns], fit._precisions
    assert own.shape[1] == 6  # An intercept, two numbers and three colours.
    blocks = [columns[:, 1:] / precisions[1 : columns.shape[1]] ** 0.5]
    blocks += [own * (train.owners == k)[:, None] / precisions[fit._own] ** 0.5 for k in range(8)]
    if levels:
        by_level = precisions[fit._levels]
        blocks.append(np.eye(len(by_level))[train.levels[:, 0]] / by_level**0.5)
    stacked, found = np.hstack(blocks), fitted.predict(train, "personal")
    if classes:
        expected = LogisticRegression(tol=1e-9, max_iter=5000).fit(stacked, train.y)
        assert softmax(found, axis=1) == pytest.approx(expected.predict_proba(stacked), abs=2e-3)
    else:
        expected = Ridge(fit._noise).fit(stacked, train.y.ravel()).predict(stacked)
        assert found.ravel() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("classes", [0, 3])
def test_sites_that_answer_apart_give_the_fit_of_gathered_rows(classes):
    data = federation(rows(classes, levels=120))
    gathered, apart = (Mixed().fit(sites(data)) for sites in (SimulatedSites, SitesApart))
    assert apart.predict(data.train, "personal") == pytest.approx(
        gathered.predict(data.train, "personal"), abs=1e-7
    )


def test_what_a_site_sends_does_not_grow_with_the_sites():
    def bytes_of_each(sites):
        learner = Mixed(curves=False, sweeps=3, tolerance=0)
        return (
            learner.fit(SimulatedSites(federation(rows(sites=sites, each=10)))).bytes_sent / sites
        )

    assert bytes_of_each(400) == bytes_of_each(10)


def test_an_unseen_client_finds_its_own_level_and_sways_nothing():
    frame = rows()
    moved = frame.assign(y=frame["y"] + 3 * (frame["site"] == 7))
    fits = []
    for table in (frame, moved):
        data = federation(table, unseen_clients=["7"])
        fitted = Mixed().fit(SimulatedSites(data))
        scores = fitted.predict(data.unseen.train, "personal")
        fits.append((fitted.shared.coefficients, data.target_scale.restore(scores).mean()))
    assert np.array_equal(fits[0][0], fits[1][0])
    assert fits[1][1] - fits[0][1] == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_perfect_rule_and_wild_inputs_give_finite_scores(task):
    frame = rows()
    frame["y"] = (frame["a"] > 0).astype(int) if task == "classification" else 2 * frame["a"]
    frame["b"] = np.exp(4 * frame["b"])
    data = federation(frame, task=task, keep=["b"])
    found = Mixed(sweeps=60, tolerance=0).fit(SimulatedSites(data)).predict(data.train, "personal")
    if task == "classification":
        assert (found.argmax(axis=1) == data.train.y).mean() > 0.99
    else:
        assert found.ravel() == pytest.approx(data.train.y.ravel(), abs=1e-3)


def test_a_target_far_from_zero_keeps_its_level():
    rng = np.random.default_rng(0)
    own = {str(at): (rng.normal(size=(50, 1)), 1e5 + rng.normal(size=50)) for at in range(4)}
    sites = SimulatedSites(fg.Federation.from_arrays(own, task="regression"))
    found = Mixed().fit(sites).predict(sites.gathered().train, "global")
    assert sites.gathered().target_scale.restore(found) == pytest.approx(1e5, abs=1)
