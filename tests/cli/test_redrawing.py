"""`fedgauge report` on folders that were edited or damaged."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from study_cases import command

import fedgauge as fg

SAVED = Path(__file__).parents[1] / "released" / "format-1" / "result"
GONE = object()


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "result")
    (folder / "figures").mkdir()
    for name in ("report.html", "figures/gains.png", "figures/switch-gains.png"):
        (folder / name).write_text("as drawn before")
    return folder


def as_sweep(summary):
    point = summary | {"values": {"data.seed": 1}, "winner": "fedavg", "tied": []}
    shared = {key: summary[key] for key in ("format", "name", "metric", "verdict", "recommended")}
    said = {"explanation": ["Of 1 point."], "warnings": [], "command": "", "study": {}}
    return shared | said | {"sweep": {"data.seed": [1]}, "points": [point]}


def edit(folder, place, value):
    """A place that starts with "points" makes the summary a sweep's first."""
    summary = json.loads((folder / "summary.json").read_text())
    holder = summary = as_sweep(summary) if place.startswith(("points", "sweep")) else summary
    *parents, key = (int(part) if part.isdigit() else part for part in place.split("/"))
    for parent in parents:
        holder = holder[parent]
    if value is GONE:
        del holder[key]
    else:
        holder[key] = value
    (folder / "summary.json").write_text(json.dumps(summary))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        ("metric", GONE, "metric is missing"),
        ("explanation", "Federate.", "explanation is 'Federate.'"),
        ("higher_is_better", "no", "higher_is_better is 'no'"),
        ("verdict", "maybe", "verdict is 'maybe'"),
        ("rows/used", None, "rows.used is None"),
        ("federation/interval", [0.1], "federation.interval"),
        ("algorithms/fedavg/gain", "0.1", "algorithms.fedavg.gain"),
        ("algorithms/fedavg/status", GONE, "status"),
        ("algorithms/separate", GONE, "separate"),
        ("switch_curve/marks", GONE, "marks"),
        ("diagnosis/label_skew", GONE, "label_skew"),
        ("diagnosis/notes", "none", "diagnosis.notes"),
        ("sweep", GONE, "sweep is missing"),
        ("points", GONE, "points is missing"),
        ("points/0/tied", "fedavg", "points.tied"),
        ("points/0/values", {}, "data.seed"),
    ],
)
def test_a_damaged_summary_is_named_and_nothing_is_lost(folder, capsys, place, value, named):
    edit(folder, place, value)
    before = contents(folder)
    status, _, errors = command(capsys, "report", folder)
    assert status == 2
    assert "summary.json" in errors
    assert named in errors
    assert contents(folder) == before


def test_a_table_that_lacks_a_column_is_refused(folder, capsys):
    path = folder / "tables" / "gains.parquet"
    pd.read_parquet(path).drop(columns="gain_low").to_parquet(path)
    status, _, errors = command(capsys, "report", folder)
    assert (status, "gain_low" in errors) == (2, True)


def test_further_keys_and_names_that_are_not_unicode_are_let_through(folder):
    edit(folder, "remark", "mine")
    edit(folder, "name", "caf\udce9")
    assert fg.load(folder).summary["remark"] == "mine"


def test_a_sweeps_verdict_stands_beside_the_gain_that_it_rests_on(folder, capsys):
    """A global model can gain much where the personal models of the same algorithm do not."""
    summary = json.loads((folder / "summary.json").read_text())
    summary |= {"verdict": "federate", "metric": "accuracy"}
    summary["algorithms"]["fedavg"] |= {"gain": 0.001, "interval": [-0.02, 0.02]}
    choice = {"algorithm": "fedavg", "model": "global", "gain": 0.125, "interval": [0.05, 0.2]}
    summary["federation"] |= choice
    (folder / "summary.json").write_text(json.dumps(as_sweep(summary)))
    printed = command(capsys, "report", folder)[1]
    (row,) = (line for line in printed.splitlines() if "Federate " in line)
    assert row.split()[:5] == ["1", "Federate", "global", "fedavg", "+12.5"]
    latex = (folder / "tables" / "winners.tex").read_text()
    assert "Federate & global fedavg & +12.5 (+5.0 to +20.0)" in latex
