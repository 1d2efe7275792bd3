"""The whole command, asked questions whose answers are known beforehand."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from study_cases import command, table

import fedgauge as fg
from fedgauge.selection import shortlist

QUICK = {"algorithms": ["fedavg"], "rounds": 2, "lr": 0.1, "threads": 1}
COLUMNS = {"client": "site", "target": "y"}


@pytest.fixture
def ask(tmp_path, capsys):
    def verdict_on(frame, *flags):
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
        words = ["compare", path, "--client", "site", "--target", "y", "--algorithms", "fedavg"]
        words += ["--threads", 1, "--json", "--out", tmp_path / "out", *flags]
        status, printed, errors = command(capsys, *words)
        assert status == 0, errors
        return json.loads(printed)

    return verdict_on


def inputs(clients, rows, features):
    x = np.random.default_rng(0).normal(size=(clients * rows, features))
    frame = pd.DataFrame(x).add_prefix("x").assign(site=np.repeat(np.arange(clients), rows))
    return frame.assign(part=np.resize(["train"] * 3 + ["validation", "test"], len(frame))), x


def test_a_bent_rule_that_each_client_can_learn_gives_no_reason_to_federate(ask):
    frame, x = inputs(3, 600, 2)
    summary = ask(frame.assign(y=x[:, 0] * x[:, 1] > 0), "--split", "part", "--min-gain", 0.05)
    assert summary["method"]["model"] == {"federated": "mlp", "alone": "mlp"}
    assert summary["algorithms"]["separate"]["score"] > 0.95
    assert summary["verdict"] == "train_alone"


def test_pure_noise_is_never_a_reason_to_federate(ask):
    frame, _ = inputs(6, 150, 4)
    labels = np.random.default_rng(1).integers(2, size=len(frame))
    summary = ask(frame.assign(y=labels), "--split", "part")
    low, high = summary["federation"]["interval"]
    assert (summary["verdict"], low < 0 < high) == ("too_close", True)
    assert summary["federation"]["score"] == pytest.approx(0.5, abs=0.1)


def test_opposed_clients_are_not_given_one_model(ask):
    frame, x = inputs(4, 300, 3)
    summary = ask(frame.assign(y=(x.sum(1) > 0) ^ (frame.site % 2 == 0)), "--split", "part")
    assert summary["personalization"]["global_score"] == pytest.approx(0.5, abs=0.1)
    assert summary["algorithms"]["separate"]["score"] > 0.95
    assert summary["verdict"] in ("too_close", "train_alone")
    assert summary["recommendation"]["model"] == "personal"


def test_repeated_people_with_random_labels_cannot_be_predicted(ask):
    people, _ = inputs(4, 40, 12)
    people = people.drop(columns="part").assign(person=[f"p{i}" for i in people.index])
    people["y"] = np.random.default_rng(1).integers(2, size=len(people))
    summary = ask(people.loc[people.index.repeat(6)], "--group", "person", "--rounds", 4)
    assert summary["algorithms"]["separate"]["score"] == pytest.approx(0.5, abs=0.12)
    assert summary["verdict"] == "too_close"


def test_many_small_like_clients_are_told_to_federate(ask):
    frame, x = inputs(40, 15, 10)
    summary = ask(frame.assign(y=x.sum(1) > 0), "--split", "part")
    assert summary["verdict"] == "federate"
    assert summary["federation"]["score"] > 0.9 > 0.8 > summary["algorithms"]["separate"]["score"]


def _by_table(path, roles):
    return fg.compare(path, **roles, **QUICK)


def _by_federation(path, roles, **shares):
    return fg.compare(fg.data.table(path, **roles, **shares), **QUICK)


def _by_study(path, roles, more=""):
    keys = "\n".join(f"{key} = '{value}'" for key, value in {**roles, "path": path}.items())
    (study := path.with_name("study.toml")).write_text(
        "seeds = 1\nalgorithms = ['fedavg']\ntraining = {rounds = 2, lr = 0.1}\n"
        f"[data]\nsource = 'table'\n{keys}\n{more}"
    )
    return fg.run_study(study, threads=1)


ROUTES = {
    "given split": lambda path, roles: _by_table(path, roles | {"split": "part"}),
    "federation": _by_federation,
    "no validation rows": lambda path, roles: _by_federation(path, roles, validation_share=0),
    "no test rows": lambda path, roles: _by_federation(path, roles, test_share=0),
    "study": _by_study,
    "pooled targets": lambda path, roles: _by_study(path, roles, "scored_on = 'pooled'"),
    "swapped targets": lambda path, roles: _by_study(path, roles, "swapped_share = 1.0"),
}


@pytest.fixture
def without_references(monkeypatch):
    """They take most of the time, and have no part in the verdict's intervals."""
    monkeypatch.setattr(shortlist.Shortlist, "_references", lambda self: [])


@pytest.fixture
def network_alone(monkeypatch):
    """Trees would learn the copies by heart, and so have another gain."""
    monkeypatch.setattr(shortlist, "best_alone", lambda network, *_: network)


@pytest.mark.usefixtures("without_references", "network_alone")
@pytest.mark.parametrize("role", ["group", "time"])
@pytest.mark.parametrize("route", ROUTES)
def test_copies_of_a_row_narrow_no_interval(route, role, tmp_path):
    """Taken for independent, 25 copies would make every interval five times as narrow."""
    frame = table(3, 60, features=2, offsets=1.0).assign(visit=np.arange(180) % 60 * 1.5)
    if route == "given split":
        frame["part"] = np.resize(["train"] * 30 + ["validation"] * 10 + ["test"] * 20, 180)
    frame.loc[frame.index.repeat(25)].to_csv(path := tmp_path / "rows.csv", index=False)
    told, untold = (ROUTES[route](path, COLUMNS | more) for more in ({role: "visit"}, {}))

    def noise(result):
        """Each width, for a gain that is well above 0 in both."""
        gains = result.tables["gains"].query("algorithm == 'federation'")
        margins = [each["margin"] for each in result.summary["switch_curve"]["gains"]]
        whole = np.ptp(result.summary["federation"]["interval"])
        return np.array([whole, (gains.gain_high - gains.gain_low).mean(), np.mean(margins)])

    # Over several folds, the whole interval also has the luck of their choices.
    first = int(route == "no test rows")
    assert (noise(told) > 2 * noise(untold))[first:].all()


def test_every_repeat_trains_with_its_own_seed():
    seeds = set()

    @dataclass(frozen=True)
    class Noting(fg.algorithms.FedAvg):
        def start(self, setup):
            seeds.add(setup.seed)
            return super().start(setup)

    federation = fg.data.table(table(4, 20), **COLUMNS)
    fg.compare(federation, **QUICK | {"algorithms": [Noting()], "seeds": 3})
    assert seeds == {0, 1, 2}


@pytest.mark.usefixtures("without_references")
def test_one_algorithms_global_score_is_that_of_the_best_global_model():
    federation = fg.data.digits(clients=5, partition="classes_per_client", classes_per_client=2)
    options = QUICK | {"rounds": 8, "lr": [0.01, 0.3]}
    summary = fg.compare(federation, fg.models.linear((1, 8, 8), 10), **options).summary
    own = summary["algorithms"]["fedavg"]["global_score"]
    assert own == summary["personalization"]["global_score"] > 0.7


@pytest.mark.usefixtures("without_references")
def test_training_that_is_cut_off_sets_no_limit_to_the_gain():
    federation = fg.data.digits(clients=4)
    options = QUICK | {"rounds": 4, "lr": 0.002, "switch": None, "metric": "log_loss"}
    result = fg.compare(federation, fg.models.linear((1, 8, 8), 10), **options)
    assert not result.verdict.startswith("federate")
    assert "more rounds could gain more" in repr(result)
    assert "could hide" not in repr(result)


@pytest.mark.parametrize("route", [_by_table, _by_study])
def test_ratings_that_are_scored_by_their_errors_are_a_regression(route, tmp_path):
    frame = table(3, 20)
    frame.assign(y=frame.index % 5).to_csv(path := tmp_path / "rows.csv", index=False)
    if route is _by_study:
        assert route(path, COLUMNS).summary["task"] == "classification"
        result = fg.run_study(tmp_path / "study.toml", overrides=["metric=mae"], threads=1)
    else:
        result = route(path, COLUMNS | {"metric": "mae"})
    assert result.summary["task"] == "regression"


def test_the_same_people_at_more_clients_add_no_certainty():
    people = table(1, 60, features=2).assign(person=[f"p{i}" for i in range(60)])
    people["part"] = np.resize(["train", "validation", "test"], 60)

    def width(clients):
        frame = pd.concat([people.assign(site=f"s{i}") for i in range(clients)])
        options = QUICK | {"split": "part", "group": "person", "batch_size": None}
        summary = fg.compare(frame, fg.models.linear(2, 1), **COLUMNS, **options).summary
        return np.ptp(summary["federation"]["interval"])

    assert width(12) == pytest.approx(width(2), rel=0.2)


def test_personalizing_that_test_rows_show_to_harm_is_not_saved():
    """Clients differ in level until the test rows, where they no longer do."""
    frame, x = inputs(12, 50, 20)
    level = np.where(frame.part == "test", 0, frame.site % 2 * 2 - 1)
    frame["y"] = x.sum(1) + level
    frame = frame[(frame.part != "train") | (frame.index % 3 == 0)]
    result = fg.compare(frame, split="part", **COLUMNS, **QUICK | {"rounds": 10})
    assert (result.verdict, result.summary["federation"]["model"]) == ("federate", "personal")
    assert "Personalizing does harm" in repr(result)
    assert result.summary["next_step"].endswith("one global model for all clients.")
    assert set(result.predict(frame)["model"]) == {"global"}
