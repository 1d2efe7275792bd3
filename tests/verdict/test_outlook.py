"""The outlook comes true where the further rows can be drawn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from study_cases import table

import fedgauge as fg
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import roles_and_dialect
from fedgauge.execution.runner import Runner
from fedgauge.selection.folds import for_table
from fedgauge.selection.shortlist import Shortlist
from fedgauge.verdict.assessment import Assessment
from fedgauge.verdict.outlook import growth_to_decide
from fedgauge.verdict.summary import summarize


@pytest.mark.parametrize(("gain", "min_gain"), [(0.1, 0), (0.1, 0.25)])
def test_the_foreseen_rows_decide_four_times_in_five(gain, min_gain):
    half = 1.96 / np.sqrt(100)  # Of the mean of 100 rows' gains, each of deviation 1.
    rows = round(100 * growth_to_decide(gain, (gain - half, gain + half), min_gain))
    drawn = np.random.default_rng(0).normal(gain, size=(2000, rows))
    decided = stats.ttest_1samp(drawn, min_gain, axis=1).pvalue < 0.05
    assert decided.mean() == pytest.approx(0.8, abs=0.03)


@pytest.fixture(scope="module")
def assessment():
    design = for_table(
        read_table(table(10, 10), *roles_and_dialect(client="site", target="y")), [0]
    )
    shortlist = Shortlist(design, None, {"rounds": 2, "lr": 0.1})
    plan = shortlist.procedure(["fedavg"], with_references=False).plan()
    return Assessment(Runner(threads=1).carry_out(plan), 0)


def asking_for(assessment, min_gain):
    return summarize(replace(assessment, min_gain=min_gain), {"name": ""})


def test_a_close_call_gets_the_rows_and_the_least_gain_that_decide_it(assessment):
    gain = assessment.federation_gain
    # Half way to the interval's end, the data must grow (2 × 2.8 / 1.96)² = 8.2 times.
    summary = asking_for(assessment, (gain.mean + gain.interval[0]) / 2)
    assert summary["next_step"] == summary["explanation"][2]
    assert summary["next_step"].startswith(
        "For now, use fedavg for 2 rounds. About 700 more rows, from 70 more clients like these, wo"
    )
    bar = summary["outlook"]["train_alone_above"]
    assert f"--min-gain {bar:g} " in summary["next_step"]
    assert asking_for(assessment, bar)["verdict"] == "train_alone"
    assert asking_for(assessment, 0.9 * bar)["verdict"] == "too_close"


def test_near_the_bar_it_says_what_four_times_the_data_would_show(assessment):
    summary = asking_for(assessment, assessment.federation_gain.mean)
    low, high = assessment.federation_gain.interval
    shown = summary["min_gain"] + 2.8 * (high - low) / 3.92 / 2
    assert (summary["outlook"]["more_rows"], summary["outlook"]["more_clients"]) == (300, 30)
    assert summary["outlook"]["would_show"] == pytest.approx(shown, rel=1e-3)
    assert "would take about 300 more rows" in summary["next_step"]
    assert asking_for(assessment, 0)["outlook"]["status"] == "decided"


def test_rows_that_were_not_tested_come_before_new_ones():
    options = {"algorithms": ["mixed"], "rounds": 1, "lr": 0.1, "threads": 1, "folds": 1}
    frame = table(3, 20, features=1).assign(part=["train", "test"] * 30)
    result = fg.compare(frame.drop(columns="part"), client="site", target="y", **options)
    assert (result.verdict, len(result.tables["held_out"])) == ("too_close", 12)
    assert "--folds 5" in result.summary["next_step"]
    with pytest.raises(fg.FedgaugeError, match="its own split"):
        fg.compare(frame, client="site", target="y", split="part", **options)


def test_further_clients_do_not_shrink_the_luck_that_all_share(assessment):
    growth = growth_to_decide(1.4, (0, 2.8), 0, shared_margin=0.5)
    assert (0.5**2 + (1.4**2 - 0.5**2) / growth) ** 0.5 == pytest.approx(1.96 / 2.8 * 1.4, rel=1e-3)
    shaken = replace(assessment, min_gain=assessment.federation_gain.mean)
    margin = np.ptp(assessment.federation_gain.interval) / 2
    vars(shaken)["federation_gain"] = replace(assessment.federation_gain, shared_margin=margin)
    assert "longer history" in summarize(shaken, {"name": ""})["next_step"]
