"""A learner that fedgauge has never seen is tuned, advised, saved and reloaded."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler
from study_cases import command, table

import fedgauge as fg
from fedgauge.learners import Fitted, Learner, Linear, NetworkLearner
from fedgauge.scoring.metrics import METRICS
from fedgauge.settings import Settings
from fedgauge.sites.questions import CrossProducts
from fedgauge.sites.simulated import SimulatedSites


@dataclass(frozen=True)
class Ridge(Learner):
    """The pooled ridge regression, exactly, from each site's XᵀX and Xᵀy."""

    penalty: float = 1000.0

    grid: ClassVar = {"penalty": (0.1, 30.0, 1000.0)}

    def fit(self, sites):
        total = sites.ask(CrossProducts())
        penalties = np.r_[np.full(len(total.xx) - 1, self.penalty), 0]  # Not on the intercept.
        return Linear(np.linalg.solve(total.xx + np.diag(penalties), total.xy))


def test_it_is_tuned_advised_saved_and_reloaded(tmp_path, capsys):
    frame = table(12, 10)
    options = {"client": "site", "target": "y", "rounds": 2, "threads": 1}
    fg.compare(frame, algorithms=[Ridge()], out=tmp_path, **options)

    result = fg.load(tmp_path)
    tried = result.tables["tuning"].query("algorithm == 'ridge'")["settings"]
    assert {json.loads(each)["penalty"] for each in tried} > {0.1, 30.0, 1000.0}
    assert (result.verdict, result.recommended) == ("federate", "ridge")
    assert result.summary["federation"]["score"] == pytest.approx(0.5, abs=0.1)  # The noise.
    assert result.summary["algorithms"]["ridge"]["bytes_sent"] is None

    penalty = result.summary["recommendation"]["settings"]["penalty"]
    inputs = StandardScaler().fit_transform(frame.filter(like="x"))
    expected = linear_model.Ridge(penalty).fit(inputs, frame["y"]).predict(inputs)
    assert penalty < 30
    assert result.predict(frame)["prediction"].to_numpy() == pytest.approx(expected, abs=1e-3)
    assert command(capsys, "report", tmp_path)[0] == 0


@pytest.mark.parametrize("search", ["stepwise", "grid", "halving"])
def test_a_study_file_can_name_it(search, tmp_path):
    table(12, 10).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text(
        f"seeds = 2\ntraining = {{rounds = 2, lr = 0.1}}\ntuning.search = '{search}'\n"
        "data = {source = 'table', path = 'rows.csv', client = 'site', target = 'y'}\n"
        f"algorithms.mine = {{use = '{__file__}:Ridge', penalty = [1000, 0.01]}}\n"
    )
    seen = []
    summary = fg.run_study(tmp_path / "study.toml", threads=1, on_trial=seen.append).summary
    assert summary["recommended"] == "mine"
    assert summary["algorithms"]["mine"]["settings"]["penalty"] < 30
    assert {1000, 0.01} <= {each["settings"].get("penalty") for each in seen}


def test_unseen_clients_sway_no_answer():
    federation = fg.data.table(table(), client="site", target="y", unseen_clients=3)
    rows = SimulatedSites(federation).ask(CrossProducts()).xx[-1, -1]
    assert rows == len(federation.train.y) == 9 * 9


def test_a_fitted_network_predicts_what_it_was_scored_on():
    sites = SimulatedSites(fg.data.teacher(clients=3, unseen_clients=1))
    learner = NetworkLearner(fg.models.mlp(4, [8], 10), fg.algorithms.FedAvg(), Settings(rounds=2))
    fitted, scorer = learner.fit(sites), METRICS["classification"]["accuracy"]
    at_once, one_by_one = fitted.outcome(sites, scorer), Fitted.outcome(fitted, sites, scorer)
    for model in ("global", "personal"):
        ours, theirs = (each.models[model].test.outputs for each in (at_once, one_by_one))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@dataclass(frozen=True)
class InRounds(Ridge):
    depth: int = 1
    rounds: int = 9

    grid: ClassVar = {"depth": (1, 2, 4, 8, 16, 32)}

    @property
    def round_budget(self):
        return self.rounds


def test_compare_tries_all_of_a_long_grid():
    options = {"client": "site", "target": "y", "rounds": 1, "lr": 0.1, "threads": 1}
    summary = fg.compare(table(2, 10, 1), algorithms=[InRounds()], **options).summary
    assert summary["algorithms"]["inrounds"]["trials"] == 6


def test_halving_tries_nothing_between_counts(tmp_path):
    table(2, 10, 1).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text(
        "seeds = 1\ntraining = {rounds = 1, lr = 0.1}\ntuning.search = 'halving'\n"
        "data = {source = 'table', path = 'rows.csv', client = 'site', target = 'y'}\n"
        f"algorithms.mine.use = '{__file__}:InRounds'\n"
    )
    tried = fg.run_study(tmp_path / "study.toml", threads=1).tables["tuning"]
    depths = {json.loads(each)["depth"] for each in tried.query("algorithm == 'mine'").settings}
    assert depths == set(InRounds.grid["depth"])


@dataclass(frozen=True)
class OnColumns(InRounds):
    columns: list[int] | None = None


@pytest.mark.parametrize("search", ["stepwise", "halving"])
def test_the_values_to_try_may_be_lists(search, tmp_path):
    table(2, 10, 1).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text(
        f"seeds = 1\ntraining = {{rounds = 1, lr = 0.1}}\ntuning.search = '{search}'\n"
        "data = {source = 'table', path = 'rows.csv', client = 'site', target = 'y'}\n"
        f"algorithms.mine = {{use = '{__file__}:OnColumns', columns = [[0], [0, 1]]}}\n"
    )
    tried = fg.run_study(tmp_path / "study.toml", threads=1).tables["tuning"]
    settings = tried.query("algorithm == 'mine'").settings
    assert {tuple(json.loads(each)["columns"]) for each in settings} == {(0,), (0, 1)}


def test_it_is_not_scored_on_padding_that_networks_leave_out():
    with pytest.raises(fg.FedgaugeError, match="ignore_label applies only to networks"):
        fg.compare(fg.data.teacher(clients=2), algorithms=[Ridge()], ignore_label=0)
