"""The held-out predictions name the user's rows, and give the verdict's scores again."""

import numpy as np
import pytest
from sklearn.metrics import log_loss
from study_cases import table

import fedgauge as fg
from fedgauge.report.exports import as_csv
from fedgauge.results import held_out

QUICK = {"algorithms": ["fedavg"], "rounds": 1, "lr": 0.1, "threads": 1}


def scores(result):
    return [
        result.summary["federation"]["score"],
        result.summary["algorithms"]["separate"]["score"],
    ]


def test_a_folders_rows_are_named_and_scored_as_in_the_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(fg.Result, "_report_files", lambda *_: {})
    frame = table(2, 12, 2).assign(site=["=b", "a"] * 12)
    frame.loc[3, "y"] = np.nan
    (tmp_path / "rows").mkdir()
    frame[:10].to_csv(tmp_path / "rows/one.csv", index=False)
    (tmp_path / "rows/two.csv").write_text("Exported today\n\n" + frame[10:].to_csv(index=False))
    fg.compare(tmp_path / "rows", client="site", target="y", seeds=2, out=tmp_path / "out", **QUICK)
    result = fg.load(tmp_path / "out")
    lines = result.tables["held_out"]

    frame["file"], frame["row"] = ["one.csv"] * 10 + ["two.csv"] * 14, np.r_[2:12, 4:18]
    for _, own in lines.groupby("seed"):
        for ours, theirs in ("file", "file"), ("row", "row"), ("client", "site"), ("target", "y"):
            assert own[ours].tolist() == frame.dropna()[theirs].tolist()
        assert set(own["fold"]) == {1, 2, 3, 4, 5}
    errors = lines[["federated", "alone"]].sub(lines["target"], axis=0) ** 2
    found = (errors.groupby([lines["seed"], lines["client"]]).mean() ** 0.5).mean()
    assert found.tolist() == pytest.approx(scores(result), rel=1e-6)
    assert b'"\'=b"' in as_csv(lines)
    with pytest.warns(fg.FedgaugeWarning, match="fitted on 23 of 24 rows.*held_out"):
        assert result.predict(tmp_path / "rows")["row"].tolist() == frame["row"].tolist()


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_federations_probabilities_give_its_log_loss(is_wide, monkeypatch):
    if is_wide:
        monkeypatch.setattr(held_out, "_MOST_PROBABILITIES", 10)
    federation = fg.data.teacher(
        clients=2, unseen_clients=1, train_rows=10, validation_rows=5, test_rows=7
    )
    result = fg.compare(federation, metric="log_loss", **QUICK)
    lines, classes = result.tables["held_out"], federation.class_names
    assert lines["row"].tolist() == [*range(1, 8)] * 2
    assert lines["target"].tolist() == [classes[label] for label in federation.test.y]
    for side, score in zip(("federated", "alone"), scores(result), strict=True):
        if is_wide:
            found = -np.log(lines[f"{side}_target_probability"]).mean()
        else:
            chances = lines[[f"{side}_probability_{name}" for name in classes]]
            found = log_loss(lines["target"], chances, labels=classes)
            assert lines[side].tolist() == [classes[at] for at in chances.to_numpy().argmax(1)]
        assert found == pytest.approx(score, rel=1e-12)


def test_rows_with_several_targets_have_no_table():
    rows = {name: (np.eye(4), np.eye(4)[:, :2]) for name in "ab"}
    federation = fg.Federation.from_arrays(rows, rows, rows, task="regression")
    assert "held_out" not in fg.compare(federation, **QUICK).tables
