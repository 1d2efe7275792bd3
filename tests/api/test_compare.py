import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from study_cases import command, table
from toys import blob_federation, blobs, small_mlp

import fedgauge as fg
from fedgauge.verdict.explanation import explain

QUICK = {"client": "site", "target": "y", "algorithms": ["fedavg"], "rounds": 8, "threads": 1}


@pytest.fixture(scope="module")
def shared_rule(tmp_path_factory):
    return fg.compare(table(), out=tmp_path_factory.mktemp("compare"), **QUICK)


def test_clients_with_one_rule_and_few_rows_are_told_to_federate(shared_rule):
    summary = shared_rule.summary
    assert (shared_rule.verdict, shared_rule.recommended) == ("federate", "fedavg")
    assert summary["rows"] == {"read": 180, "used": 180}
    assert summary["federation"]["score"] == pytest.approx(0.5, abs=0.1)  # The noise.
    assert list(summary["references"]) == [
        "pooled",
        "pooled_with_id",
        "boosting_pooled",
        "boosting_alone",
        "guess",
    ]
    assert "pooled training" in summary["explanation"][-1]
    assert shared_rule.tables["gains"].query("algorithm == 'federation'")["test_rows"].eq(15).all()


def test_clients_with_their_own_offsets_are_told_to_personalize():
    options = QUICK | {"algorithms": ["fedavg", "mixed"]}
    result = fg.compare(table(features=20, offsets=2.0), **options)
    assert (result.verdict, result.summary["advice"]["model"]) == (
        "federate_and_personalize",
        "personal",
    )


def test_the_diagnosis_finds_opposed_rules_on_one_core_or_two():
    one, two = (fg.compare(table(4, 60, opposed=True), **QUICK | {"threads": n}) for n in (1, 2))
    assert two.summary["diagnosis"]["disagreement"]["status"] == "found"
    assert two.summary["diagnosis"] == one.summary["diagnosis"]


def test_clients_with_opposed_rules_lose_under_one_model_and_are_named():
    result = fg.compare(table(4, 60, opposed=True), personalization=fg.FineTune(steps=0), **QUICK)
    assert (result.verdict, result.recommended) == ("train_alone", "separate")
    assert result.summary["algorithms"]["fedavg"]["harmed"] == 1
    assert "4 of 4 clients would lose" in repr(result)
    result.summary["federation"]["harmed_clients"] = []
    assert "Federating loses in the mean, though no single client is shown to lose." in explain(
        result.summary
    )


def with_split(frame):
    return frame.assign(
        part=np.resize(["train", "train", "train", "validation", "test"], len(frame))
    )


def test_test_rows_choose_nothing_and_the_least_gain_counts():
    frame = with_split(table())
    changed = frame.assign(
        y=frame["y"].where(frame["part"] != "test", 0),
        x0=frame["x0"].where(frame["part"] != "test", 50),
    )
    first, second = (
        fg.compare(f, split="part", min_gain=50, **QUICK).summary for f in (frame, changed)
    )
    assert first["recommendation"] == second["recommendation"]
    for label, entry in first["algorithms"].items():
        other = second["algorithms"][label]
        assert (entry["settings"], entry["validation"]) == (other["settings"], other["validation"])
        assert entry["score"] != other["score"]
    assert first["verdict"] == "train_alone"


def test_the_saved_models_are_those_that_the_verdict_advises():
    result = fg.compare(with_split(table()), split="part", min_gain=50, **QUICK)
    assert (result.verdict, result.recommended) == ("train_alone", "fedavg")
    assert result._saved.facts["personal"]["algorithm"] == "separate"


def test_the_guess_is_each_clients_mean():
    frame = with_split(table(offsets=3.0))
    fitted, tested = frame[frame["part"] != "test"], frame[frame["part"] == "test"]
    errors = tested["y"] - tested["site"].map(fitted.groupby("site")["y"].mean())
    expected = np.sqrt((errors**2).groupby(tested["site"]).mean()).mean()
    summary = fg.compare(frame, split="part", **QUICK).summary
    assert summary["references"]["guess"]["score"] == pytest.approx(expected, rel=1e-5)


def test_final_models_are_refitted_on_all_rows_and_reload_exactly(shared_rule, tmp_path):
    frame = table()
    predicted = shared_rule.predict(frame.drop(columns="y"))
    inputs = frame.filter(like="x")
    exact = LinearRegression().fit(inputs, frame["y"]).predict(inputs)
    assert predicted["prediction"].to_numpy() == pytest.approx(exact, abs=0.35)

    frame.loc[0, "site"] = "=newcomer"
    frame.to_csv(tmp_path / "new.csv", index=False)
    words = [sys.executable, "-m", "fedgauge", "predict", shared_rule.folder, tmp_path / "new.csv"]
    fresh = subprocess.run(words, capture_output=True, text=True, check=True)
    reloaded = pd.read_csv(io.StringIO(fresh.stdout), converters={"prediction": float})
    with pytest.warns(fg.FedgaugeWarning, match="unknown clients"):
        assert reloaded["prediction"].tolist() == shared_rule.predict(frame)["prediction"].tolist()
    assert reloaded.loc[0, ["client", "model"]].tolist() == ["'=newcomer", "global"]
    assert "the global fedavg model scored the 1 row of unknown clients" in fresh.stderr


def test_the_command_classifies_and_predicts_label_names(tmp_path, capsys):
    frame = with_split(table(4, 60, features=2, opposed=True))
    frame["y"] = np.where(frame["y"] > 100, "high", "low")
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    options = [
        "--client",
        "site",
        "--target",
        "y",
        "--split",
        "part",
        "--metric",
        "auc",
        "--algorithms",
        "knn_per,ditto",
    ]
    status, printed, _ = command(
        capsys, "compare", path, *options, "--threads", 1, "--out", tmp_path / "out", "--json"
    )
    assert (status, json.loads(printed)["metric"]) == (0, "auc")
    command(capsys, "predict", tmp_path / "out", path, "--out", tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv")
    assert (predicted["prediction"] == frame["y"]).mean() > 0.8
    assert (
        predicted["probability_high"] + predicted["probability_low"]
    ).to_numpy() == pytest.approx(1)
    assert command(capsys, "predict", tmp_path / "out", path, "--out", path)[0] == 2


@pytest.mark.parametrize(
    ("federation", "design"),
    [
        (blob_federation(), "split"),
        (fg.Federation.from_arrays(blobs(), test=blobs(seed=1)), "split"),
        (fg.Federation.from_arrays(blobs([20, 1, 2, 33])), "nested_cv"),
    ],
)
def test_any_federation_and_model(federation, design):
    result = fg.compare(
        federation,
        small_mlp(),
        algorithms=[fg.algorithms.FedProx(0.3)],
        rounds=4,
        lr=0.2,
        threads=1,
    )
    assert result.summary["method"]["design"] == design
    assert result.summary["algorithms"]["fedprox"]["settings"] == {"lr": 0.2, "mu": 0.3}
    x, y = blobs(seed=5)["c0"]
    assert (result.personal_model("c0")(torch.from_numpy(x)).argmax(1).numpy() == y).mean() > 0.9


def test_accuracy_on_a_rare_class_gets_a_warning():
    frame = with_split(table(4, 50))
    frame["y"] = frame["y"] > frame["y"].quantile(0.92)
    warnings = fg.compare(frame, split="part", **QUICK).summary["warnings"]
    assert any("hides a class imbalance" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (table(1), {}, "single client|one client"),
        (table(9, 1), {}, "without validation rows"),
        (table(), {"algorithms": ["fedavgg"]}, "did you mean"),
        (table(), {"round": 3}, "did you mean 'rounds'"),
        (table(), {"metric": "auc"}, "unknown regression metric"),
        (table(), {"min_gain": -1}, "min_gain"),
    ],
)
def test_bad_comparisons_are_refused(frame, options, message):
    with pytest.raises(fg.FedgaugeError, match=message):
        fg.compare(frame, **QUICK | options)
