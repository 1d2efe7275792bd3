"""New and smaller clients get what scikit-learn gives them, from rows that they may use."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from study_cases import command, table
from toys import blobs

import fedgauge as fg
from fedgauge.data.federation import Drift
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import roles_and_dialect
from fedgauge.execution.runner import Runner
from fedgauge.execution.trial import carry_out
from fedgauge.learners import Learner, Linear
from fedgauge.learners.learner import Outcome
from fedgauge.selection.folds import for_federation, for_table
from fedgauge.selection.follow_up import FollowUp
from fedgauge.selection.shortlist import Shortlist
from fedgauge.sites.questions import CrossProducts
from fedgauge.training.loop import Runtime
from fedgauge.verdict.explanation import explain

QUICK = {"rounds": 1, "lr": 0.1}


@dataclass(frozen=True)
class Exact(Learner):
    """Pooled least squares, which no scaling of the inputs changes."""

    least_clients: int = 1

    def fit(self, sites):
        if len(sites.about.clients) < self.least_clients:
            raise fg.FedgaugeError("too few clients")
        total = sites.ask(CrossProducts())
        return Linear(np.linalg.lstsq(total.xx, total.xy, rcond=None)[0])


FRAME = table(4, 40, features=2).assign(day=np.tile(np.arange(40.0), 4))
FRAME["y"] += 6 * (FRAME["site"] == "site/2")
FRAME["part"] = np.select([FRAME["day"] < 16, FRAME["day"] < 24], ["train", "validation"], "test")
FITTED, TESTED = FRAME[FRAME["part"] != "test"], FRAME[FRAME["part"] == "test"]


def rmse(fitted, tested, inputs):
    errors = (
        LinearRegression().fit(fitted[inputs], fitted["y"]).predict(tested[inputs]) - tested["y"]
    )
    return np.sqrt((errors**2).groupby(tested["site"]).mean())


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    roles = {"client": "site", "target": "y", "split": "part", "time": "day"}
    out = tmp_path_factory.mktemp("follow_up")
    return fg.compare(FRAME, algorithms=[Exact()], threads=1, out=out, **roles, **QUICK)


@pytest.fixture(scope="module")
def inputs(result):
    return [each["name"] for each in result._saved.facts["preprocessing"]["encoders"]]


def test_a_new_client_gets_the_fit_to_the_others(result, inputs):
    expected = pd.concat(
        rmse(FITTED[FITTED["site"] != site], own, inputs) for site, own in TESTED.groupby("site")
    )
    taking_part, new = rmse(FITTED, TESTED, inputs), result.summary["new_client"]
    found = result.tables["new_clients"].set_index("client")
    assert found["score"].to_dict() == pytest.approx(expected.to_dict(), rel=1e-3)
    assert found["train_rows"].eq(3 * 24).all()
    change = (taking_part - expected).mean()
    assert new["versus_federation"]["gain"] == pytest.approx(change, rel=1e-3)
    alone = result.summary["algorithms"]["separate"]["score"]
    assert new["gain"] == pytest.approx(alone - expected.mean(), rel=1e-3)
    assert new["worst"]["client"] == "site/2"
    assert "A new client fares worse than those that trained, and worse than alone" in repr(result)
    assert f"of {new['score']:.3f} from the global model" in repr(result)
    assert f"in place of {taking_part.mean():.3f} as members." in repr(result)
    personal = result.summary | {"federation": result.summary["federation"] | {"model": "personal"}}
    assert "as members with personal models." in " ".join(explain(personal))


def test_smaller_clients_keep_their_latest_rows(result, inputs):
    sizes = result.summary["outlook"]["by_size"]
    assert [each["rows_per_client"] for each in sizes] == [6, 12, 24]
    for each in sizes:
        latest = FITTED[FITTED["day"] >= 24 - each["rows_per_client"]]
        assert each["score"] == pytest.approx(rmse(latest, TESTED, inputs).mean(), rel=1e-3)
        assert each["gain"] == pytest.approx(each["alone"] - each["score"])
    assert len({each["alone"] for each in sizes}) == 3


def test_the_answer_comes_first_and_gives_no_rounds_to_a_learner_without(result, capsys):
    headline, gain, step = result.summary["explanation"][:3]
    printed = " ".join(command(capsys, "report", result.folder)[1].split())
    assert printed.startswith(f"{headline} {gain} Next step: {step}")
    assert "with exact, does worse" in printed


def followed_up(design, algorithms):
    plan = Shortlist(design, None, QUICK).procedure(algorithms, with_references=False).plan()
    return FollowUp(Runner(threads=1).carry_out(plan), design.cuts)


def rows_of_trials(plan, frame):
    """Each trial's training and test rows, which the targets tell."""
    seen = []

    def run(trials):
        for federation in (trial.sites.gathered() for trial in trials):
            splits = federation.train, (federation.unseen or federation).test
            rows = (federation.target_scale.restore(each.y).astype(int) for each in splits)
            seen.append([frame.loc[each] for each in rows])
            assert np.abs(federation.train.x.mean(axis=0)).max() < 1e-5  # Scaled on these alone.
        return [trial.run(Runtime(1)) for trial in trials]

    assert carry_out(plan, run)
    return seen


def numbered(frame, **roles):
    frame = frame.assign(y=frame.index + 0.5)
    read = read_table(frame, *roles_and_dialect(client="site", target="y", **roles))
    return frame, followed_up(for_table(read, [0]), [Exact()])


def test_a_new_client_shares_no_person_with_the_others_and_groups_stay_whole():
    people = [f"p{(row + 1) // 2}" for row in range(7 * 20)]  # Neighbouring sites share one.
    frame, follow_up = numbered(table(7, 20, 1).assign(person=people), group="person")
    trials = rows_of_trials(follow_up.new_clients(), frame)
    assert len(trials) == 5
    assert sorted(row for _, tested in trials for row in tested.index) == list(frame.index)
    for trained, tested in trials:
        assert not {*trained["site"], *trained["person"]} & {*tested["site"], *tested["person"]}
    whole = frame.groupby(["site", "person"]).size()
    for trained, tested in rows_of_trials(follow_up.smaller(), frame):
        kept = trained.groupby(["site", "person"]).size()
        assert kept.equals(whole[kept.index])
        assert not {*trained.index} & {*tested.index}


def test_a_new_client_is_not_predicted_from_the_others_future():
    frame, follow_up = numbered(table(2, 20, 1).assign(day=[*range(20)] * 2), time="day")
    trials = rows_of_trials(follow_up.new_clients(), frame)
    assert len(trials) == 2 * 3
    assert all(trained["day"].max() < tested["day"].min() for trained, tested in trials)


OWN_SPLIT = fg.Federation.from_arrays(blobs([20, 20]), test=blobs([9, 9], seed=1))


def test_a_federations_own_split_and_unseen_clients_are_kept():
    federation = fg.data.teacher(clients=2, unseen_clients=1, train_rows=20, test_rows=10)
    follow_up, runner = followed_up(for_federation(federation, [0]), ["fedavg"]), Runner(threads=1)
    new = runner.carry_out(follow_up.new_clients())
    assert new.predictions[0].diverged.tolist() == [False, False, True]  # The last is unpredicted.
    assert new.train_rows.tolist() == (20 + federation.validation.sizes[::-1]).tolist()

    def diverging(trials):
        return [Outcome({}), *(trial.run(Runtime(1)) for trial in trials[1:])]

    with pytest.raises(fg.FedgaugeError, match="a fit diverged"):
        carry_out(follow_up.new_clients(), diverging)
    assert not any(each.federated for each in carry_out(follow_up.smaller(), diverging))


def test_what_cannot_be_measured_is_null():
    assert for_federation(replace(OWN_SPLIT, drift=Drift(2, 1)), [0]).cuts is None
    one_trains = replace(OWN_SPLIT, train=OWN_SPLIT.train.where(OWN_SPLIT.train.owners == 0))
    runner = Runner(threads=1)
    without_global = followed_up(for_federation(OWN_SPLIT, [0]), ["fedper"])
    assert runner.carry_out(without_global.new_clients()) is None
    with pytest.raises(fg.FedgaugeError, match="had no rows"):
        runner.carry_out(followed_up(for_federation(one_trains, [0]), ["fedavg"]).new_clients())


def test_a_refit_that_fails_does_not_cost_the_verdict():
    roles = {"client": "site", "target": "y", "split": "part"}
    result = fg.compare(FRAME, algorithms=[Exact(least_clients=4)], threads=1, **roles, **QUICK)
    assert result.summary["new_client"] is None
    assert "What a new client gets was not measured: too few clients" in result.summary["warnings"]
