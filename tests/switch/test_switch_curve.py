"""The switch curve, its figures and its part of the page."""

import json
from dataclasses import replace

import numpy as np
import pytest
from switch_cases import lines, teacher, train

import fedgauge as fg
from fedgauge.report.comparison.switch import switch_figures
from fedgauge.report.figures import drawn, figure_style
from fedgauge.report.page import render
from fedgauge.switch import AtRound, Auto, Plateau
from fedgauge.training.switch_curve import switch_curve

ODD_NAME = "<b>$\\x$</b>"


def page_of(curve):
    with figure_style():
        return render("switch.html", drawn(switch_figures(curve)), curve=curve)


@pytest.fixture(scope="module")
def opposed():
    """Two clients with the same inputs and opposite labels."""
    x = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
    rows = {"a": (x, (x[:, 0] > 0) * 1), ODD_NAME: (x, (x[:, 0] < 0) * 1)}
    federation, tuning = fg.Federation.from_arrays(rows, rows, rows), fg.FineTune(epochs=30)
    return train(federation, rounds=12, lr=0.5, personalization=tuning, evaluate_every=3)


def test_global_and_personal_scores_stay_apart(opposed):
    curve = switch_curve(opposed)
    assert json.loads(json.dumps(curve, allow_nan=False)) == curve
    assert curve["rounds"] == [3, 6, 9, 12]
    assert curve["bytes_sent"] == [rounds * 2 * 2 * 4 * 4 for rounds in curve["rounds"]]
    assert curve["scores"]["global_test"] == [0.5] * 4
    assert min(curve["scores"]["personal_test"]) > 0.95
    assert [client["status"] for client in curve["gains"]] == ["helped"] * 2


def test_marks_are_the_live_rules_choices():
    federation = teacher()
    curve = switch_curve(train(federation, rounds=60, evaluate_every=1))
    auto, plateau, threshold = curve["marks"]
    for mark, rule in ((auto, Auto()), (plateau, Plateau())):
        live = train(federation, rounds=60, switch=rule)
        assert (mark["round"], mark["bytes_sent"]) == (live.switch_round, live.bytes_sent)
    reached = np.array(curve["scores"]["global_validation"]) >= auto["threshold"] - 1e-12
    assert threshold["round"] == auto["threshold_round"] == reached.argmax() + 1


def test_the_figure_draws_the_record(opposed):
    curve = switch_curve(opposed, [AtRound(6)])
    axes = switch_figures(curve)["switch-curve"].axes[0]
    drawn = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    points = [list(p) for p in zip(curve["rounds"], curve["scores"]["personal_test"], strict=True)]
    assert drawn["personalized"] == points
    assert drawn["AtRound: round 6"] == [points[1]]


def test_client_names_stay_text(opposed):
    curve = switch_curve(opposed)
    curve["gains"] = [{**client, "status": "harmed"} for client in curve["gains"]]
    page = page_of(curve)
    assert "&lt;b&gt;$\\x$&lt;/b&gt;" in page
    assert "<b>" not in page


def test_runs_with_little_to_show():
    stopped = switch_curve(train(lines([1, 2]), switch=Plateau(3)))
    assert [mark["is_live"] for mark in stopped["marks"]] == [True]
    assert "Plateau (used)" in page_of(stopped)

    unvalidated = lines([1, 2], validation_rows=0)
    assert switch_curve(train(unvalidated, rounds=4, evaluate_every=2))["marks"] == []
    untested = replace(lines([1, 2]), test=unvalidated.validation)
    curve = switch_curve(train(untested, rounds=4, evaluate_every=2))
    assert [name for name, each in switch_figures(curve).items() if each] == ["switch-curve"]

    with pytest.raises(fg.FedgaugeError, match="no global model"):
        switch_curve(train(unvalidated, fg.algorithms.Separate(), rounds=1))
