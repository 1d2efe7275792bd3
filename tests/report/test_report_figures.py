"""What the figures show."""

import matplotlib
import numpy as np
import pandas as pd
import pytest

from fedgauge.report.comparison.curves import Curves
from fedgauge.report.comparison.gains import client_gains_figure, gains_figure
from fedgauge.report.comparison.wording import verdict_gains
from fedgauge.report.figures import figure_style


def lines(figure):
    return [np.asarray(line.get_xydata()).tolist() for line in figure.axes[0].lines]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def rounds_table(**columns):
    unmeasured = ("personal_test", "global_test", "global_validation", "personal_norm", "distance")
    return pd.DataFrame({"algorithm": "fedavg", **dict.fromkeys(unmeasured, np.nan), **columns})


def test_gains_are_drawn_in_points_with_zero_and_the_least_gain(editable):
    editable.summary["federation"] |= {"gain": 0.25, "interval": [0.125, 0.5]}
    drawn = lines(gains_figure(editable.summary))
    assert [[12.5, 0], [50, 0]] in drawn
    assert [[25, 0]] in drawn
    assert [[0, 0], [0, 1]] in drawn
    assert [[2, 0], [2, 1]] in drawn


def test_a_far_reference_is_pointed_to_and_does_not_squeeze_the_rest(crowded):
    axes = gains_figure(crowded.summary).axes[0]
    assert axes.get_xlim()[0] > -100
    assert [text.get_text() for text in axes.texts] == ["diverged", "← -700.0", "skipped"]


def test_outcomes_differ_in_shape_and_count_every_client(crowded):
    figure = client_gains_figure(verdict_gains(crowded.tables), "gain")
    assert legend(figure) == ["2,500 helped", "1,000 undetermined", "500 harmed"]
    assert len({line.get_marker() for line in figure.legends[0].legend_handles}) == 3


def test_a_curve_is_the_mean_over_all_seeds_and_ends_with_the_shortest(small):
    rounds = rounds_table(
        seed=[0, 0, 0, 0, 1, 1],
        round=[1, 2, 3, 4, 1, 3],
        personal_test=[0.25, 0.5, 0.75, 1.0, 0.0, 0.5],
    )
    curves, fedavg = Curves(small.summary, rounds), small.summary["algorithms"]["fedavg"]
    drawn = lines(curves.figures()["learning-personal"])
    assert (curves.seeds, curves.seeds_stop_apart) == (2, True)
    assert [[1, 0.125], [2, 0.375], [3, 0.625]] in drawn
    assert [[3, 0.75], [4, 1.0]] in drawn
    assert [[fedavg["rounds"], fedavg["score"]]] in drawn


def test_curves_fall_back_on_validation_scores_and_say_so(small):
    rounds = rounds_table(seed=0, round=[1, 2], personal_validation=[0.25, 0.5])
    figures = Curves(small.summary, rounds).figures()
    alone = small.summary["algorithms"]["separate"]["validation"]
    assert lines(figures["learning-personal"]) == [[[1, 0.25], [2, 0.5]], [[0, alone], [1, alone]]]
    assert figures["learning-personal"].axes[0].get_ylabel().startswith("validation accuracy")
    assert figures["learning-global"] is figures["distances"] is None


def test_a_side_of_the_verdict_without_rounds_is_a_level_line(small):
    rounds = rounds_table(seed=0, round=[1, 2], personal_test=[0.25, 0.5])
    figure = Curves(small.summary, rounds).figures()["learning-personal"]
    alone = small.summary["algorithms"]["separate"]["score"]
    assert [[0, alone], [1, alone]] in lines(figure)
    assert legend(figure) == ["fedavg", "separate (alone)"]


def test_of_thirty_curves_the_leaders_are_told_apart_without_colour(crowded):
    figure = Curves(crowded.summary, crowded.tables["rounds"]).figures()["learning-personal"]
    assert legend(figure)[:2] == ["separate (alone)", "fedavg"]
    assert legend(figure)[-1] == "22 others"
    assert len({line.get_marker() for line in figure.legends[0].legend_handles}) == 8


@pytest.mark.parametrize(("setting", "own"), [("text.color", "white"), ("text.usetex", True)])
def test_the_callers_matplotlib_settings_neither_apply_nor_change(setting, own):
    with matplotlib.rc_context({setting: own}):
        with figure_style():
            assert matplotlib.rcParams[setting] != own
        assert matplotlib.rcParams[setting] == own
