import math

import numpy as np
import pytest
from scipy import stats
from study_cases import write_study

import fedgauge as fg
from fedgauge.reproduction.claims import ALIKE, LONGER, MORE, about, claim, decide
from fedgauge.reproduction.estimates import NOTHING, Estimate, estimate, first_time
from fedgauge.reproduction.points import Points


@pytest.mark.parametrize("shape", [(1, 7), (7, 1)])
def test_with_one_seed_or_one_client_the_interval_is_students(shape):
    values = np.array([3.0, -1, 4, 1, -5, 9, 2])
    found = estimate(values.reshape(shape))
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


@pytest.mark.parametrize(("of_seeds", "of_clients"), [(1, 0), (0, 1), (0.4, 1)])
def test_intervals_cover_the_mean_when_seeds_and_clients_both_vary(of_seeds, of_clients):
    rng = np.random.default_rng(0)
    draws = rng.normal(0, of_seeds, (1000, 5, 1)) + rng.normal(0, of_clients, (1000, 1, 30))
    found = map(estimate, draws + rng.normal(0, 0.3, draws.shape))
    assert 0.93 < np.mean([each.low < 0 < each.high for each in found]) < 0.98


@pytest.mark.parametrize(
    ("interval", "claimed", "verdict"),
    [
        ((0.1, 3), MORE, "reproduced"),
        ((-0.1, 3), MORE, "inconclusive"),
        ((0, 0), MORE, "inconclusive"),
        ((-3, -0.1), MORE, "not reproduced"),
        ((-0.9, 0.9), ALIKE, "reproduced"),
        ((-2, 2), ALIKE, "inconclusive"),
        ((1.1, 2), ALIKE, "not reproduced"),
    ],
)
def test_the_interval_decides(interval, claimed, verdict):
    assert decide(Estimate(np.mean(interval), *interval), claimed) == verdict


def test_a_claim_stands_with_all_its_parts_and_falls_with_one():
    good, open_, bad = Estimate(2, 1, 3), Estimate(0, -1, 1), Estimate(-2, -3, -1)

    def verdict(*parts):
        return claim("", MORE, {str(at): each for at, each in enumerate(parts)}).verdict

    assert verdict(good, good) == "reproduced"
    assert verdict(good, open_) == verdict(good, NOTHING) == "inconclusive"
    assert verdict(good, open_, bad) == "not reproduced"
    assert verdict(NOTHING) == verdict() == "not measured"


def test_a_run_that_ends_too_soon_gives_only_a_bound():
    rounds = np.array([10, 20, 40])
    soon = first_time(rounds, np.array([[True, False, True]] * 3))
    never = first_time(rounds, np.zeros((3, 3), dtype=bool))
    assert soon.typical().value == pytest.approx(10)
    assert (never.typical().low, never.typical().high) == (pytest.approx(40), math.inf)
    assert decide(never.typical(), about(30)) == "inconclusive"
    assert decide(never.over(soon), LONGER) == "reproduced"
    assert decide(soon.over(never), LONGER) == "not reproduced"
    assert decide(never.over(never), LONGER) == "inconclusive"


@pytest.mark.parametrize("round_", ["best", "last"])
def test_a_points_scores_are_those_of_the_summary(round_, tmp_path):
    changes = [f"tuning.round={round_}", "sweep.data.input_shift=[0, 40]", "training.lr=[0.1, 1]"]
    # The tables hold the personal models' runs. With one rate, these are the global model's too.
    changes.append("algorithms.fedavg.lr=1")
    result = fg.run_study(write_study(tmp_path), overrides=changes, threads=1)
    for summary in result.summary["points"]:
        point = Points(result).at(input_shift=summary["values"]["data.input_shift"])
        entry = summary["algorithms"]["scaffold"]
        assert point.personal("scaffold").shape == (2, 4)
        assert point.personal("scaffold").mean() == pytest.approx(100 * entry["score"])
        shared = summary["algorithms"]["fedavg"]["global_score"]
        assert point.global_("fedavg").mean() == pytest.approx(100 * shared)
        assert point.lead("scaffold", "separate").mean() == pytest.approx(100 * entry["gain"])
        unseen = point.personal("scaffold", group="unseen")
        assert unseen.mean() == pytest.approx(100 * entry["unseen"]["score"])
    assert np.isnan(Points(result).at().personal("scaffold")).all()
