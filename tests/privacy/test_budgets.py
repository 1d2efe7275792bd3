"""The verdict under a budget."""

import json
import tomllib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from study_cases import STUDY, command, table, write_study

import fedgauge as fg
from fedgauge.verdict.budgets import at_smallest_budget

ROLES = "--client", "site", "--target", "y"


def test_federating_wins_under_a_loose_budget_and_not_under_a_strict_one(tmp_path, capsys):
    # No client has rows enough for the 16 slopes that all share.
    table(clients=30, rows=15, features=16).to_csv(path := tmp_path / "rows.csv", index=False)
    words = "--algorithms", "fedavg", "--folds", 3, "--threads", 1, "--out", tmp_path / "out"
    status, printed, _ = command(capsys, "compare", path, *ROLES, "--epsilon", "50,0.02", *words)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    strict, loose = summary["privacy"]["by_epsilon"]
    assert (status, strict["epsilon"], loose["epsilon"]) == (0, 0.02, 50)
    assert strict["verdict"] == "train_alone"
    assert summary["verdict"] == loose["verdict"] == "federate"
    assert 49 < summary["algorithms"]["fedavg"]["epsilon"] <= 50
    assert summary["algorithms"]["separate"]["epsilon"] is None
    page = (tmp_path / "out/report.html").read_text()
    for text in (" ".join(printed.split()), page):
        assert "The smallest budget tried at which federating wins is ε = 50." in text
        assert "scaling, tuning, scores and personal models are outside it" in text
    assert "The gain against the privacy budget" in page
    advised = tmp_path / "out/advised.toml"
    assert tomllib.loads(advised.read_text())["privacy"]["epsilon"] == 50
    assert command(capsys, "run", advised, "--dry-run")[0] == 0


def test_the_mean_of_all_targets_is_no_gain_of_federating():
    # Nothing but that mean can be known here, and networks get it without spending anything.
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 2)) + 50, columns=["x", "y"])
    frame["site"] = np.arange(400) // 4
    result = fg.compare(
        frame, client="site", target="y", algorithms="fedavg", epsilon=0.01, folds=2, rounds=2
    )
    guess = result.summary["references"]["guess"]
    assert guess["interval"][1] < 0
    assert abs(result.summary["federation"]["gain"]) < abs(guess["gain"]) / 3


@dataclass(frozen=True)
class Assessed:
    place: int
    verdict: str
    by_budget: tuple = ()


@pytest.mark.parametrize(("wins", "place"), [("-++", 1), ("+++", 0), ("+-+", 2), ("++-", 2)])
def test_a_win_counts_only_if_every_looser_budget_wins_too(wins, place):
    verdicts = {"+": "federate_and_personalize", "-": "too_close"}
    by_budget = [Assessed(at, verdicts[each]) for at, each in enumerate(wins)]
    assert at_smallest_budget(by_budget).place == place


def test_a_study_sweeps_its_budget(tmp_path):
    text = STUDY.replace('"scaffold"', '"mr_mtl"') + "[privacy]\nclip = 0.5\nepsilon = 1\n"
    path = write_study(tmp_path, text + '[sweep]\n"privacy.epsilon" = [0.5, 8]\n')
    points = fg.run_study(path, out=tmp_path / "out", threads=1).summary["points"]
    assert "personal models are outside it" in (tmp_path / "out/report.html").read_text()
    for point, budget in zip(points, (0.5, 8), strict=True):
        spent = {name: each["epsilon"] for name, each in point["algorithms"].items()}
        within = pytest.approx(0.995 * budget, rel=0.005)
        assert spent == {"separate": None, "fedavg": within, "mr_mtl": within}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--epsilon", "one"], "takes numbers"),
        (["--epsilon", "0,5"], "decimal points"),
        (["--epsilon", "1,1e-5"], "epsilon must be above"),
        (["--delta", "1e-6"], "needs epsilon"),
        (["--epsilon", "1", "--algorithms", "mixed"], "mixed cannot train with privacy"),
        (["--epsilon", "1", "--algorithms", "fomaml"], "fomaml cannot train with privacy"),
    ],
)
def test_the_command_refuses_before_it_trains(words, message, tmp_path, capsys):
    table().to_csv(path := tmp_path / "rows.csv", index=False)
    status, _, errors = command(capsys, "compare", path, *ROLES, *words, "--out", tmp_path / "out")
    assert (status, message in " ".join(errors.split())) == (2, True), errors
    assert not (tmp_path / "out").exists()


def test_real_sites_refuse_a_budget(tmp_path, capsys):
    for name in "ab":
        table().drop(columns="site").to_csv(tmp_path / f"{name}.csv", index=False)
    words = (
        "sites",
        "rehearse",
        tmp_path,
        "--target",
        "y",
        "--epsilon",
        1,
        "--out",
        tmp_path / "out",
    )
    status, _, errors = command(capsys, *words)
    assert (status, "the coordinator knows the seed" in " ".join(errors.split())) == (2, True)


def test_compare_takes_no_fixed_noise():
    with pytest.raises(fg.FedgaugeError, match="epsilon in place of noise"):
        fg.compare(table(), client="site", target="y", privacy=fg.Privacy(noise=1))


def test_where_the_noise_makes_every_rate_diverge_lower_ones_are_tried():
    frame = table(clients=4, rows=20, features=3)
    model = fg.models.mlp(3, [16, 16, 16], 1)
    options = {"client": "site", "target": "y", "folds": 1, "rounds": 4, "clip": None}
    result = fg.compare(frame, model, algorithms="fedavg", epsilon=0.01, **options)
    assert result.summary["algorithms"]["fedavg"]["status"] == "ok"
    tried = result.tables["tuning"].query("algorithm == 'fedavg'")
    assert list(tried["status"][:3]) == ["diverged"] * 3
