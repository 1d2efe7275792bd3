"""The rules on curves whose right answer can be read off."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.stats import linregress
from switch_cases import recording

from fedgauge import FedgaugeError
from fedgauge.switch import RULES, AtRound, Auto, Plateau, Threshold
from fedgauge.switch.auto import remaining_gain
from fedgauge.switch.replay import replay

ROUNDS = np.arange(1, 201)
BUMPY = [0.5, 0.6, 0.8, 0.7, 0.8005, 0.75, 0.7, 0.9]


@pytest.mark.parametrize(
    ("rule", "chosen", "rounds_run", "words"),
    [
        (AtRound(4), 4, 4, "fixed"),
        (AtRound(9), 8, 8, "beyond the budget"),
        (Threshold(0.8), 3, 3, "was met: "),
        (Threshold(0.8, every=2), 8, 8, "was met: "),
        (Threshold(0.2), 1, 1, "met at once"),
        (Threshold(0.95), 8, 8, "never reached"),
        (Plateau(3), 5, 6, "levelled off from round 3"),
        (Plateau(3, tolerance=0), 8, 8, "budget ended"),
        (Plateau(2, every=3), 3, 6, "levelled off from round 3"),
    ],
)
def test_choices_on_a_bumpy_curve(rule, chosen, rounds_run, words):
    switch = replay(rule, recording(BUMPY))
    assert (switch.round, switch.rounds_run) == (chosen, rounds_run)
    assert switch.threshold == BUMPY[chosen - 1]
    assert words in switch.reason


def test_errors_are_to_fall():
    errors = recording([900, 700, 500, 499, 498, 600], sign=-1)
    assert replay(Threshold(650), errors).round == 3
    switch = replay(Plateau(2, tolerance=0.01), errors)
    assert (switch.round, switch.rounds_run) == (5, 5)


def test_forecast_is_a_regression_on_the_log_round():
    rounds = np.arange(5, 65, 5)
    merits = 0.05 * np.log(rounds) + np.random.default_rng(0).normal(0, 0.01, len(rounds))
    fit = linregress(np.log(rounds[rounds >= 20]), merits[rounds >= 20])
    expected = (fit.slope + fit.stderr) * np.log(200 / 60)
    assert remaining_gain(list(rounds), list(merits), 200) == pytest.approx(expected)


@pytest.mark.parametrize("tolerance", [0.01, 0.02, 0.04])
def test_auto_stops_at_the_first_probe_with_less_than_the_tolerance_left(tolerance):
    # The gain left after round t is 0.03 log(200 / t), and a probe is affordable every 6 rounds.
    stalled, personal = np.full(200, 0.5), 0.6 + 0.03 * np.log(ROUNDS)
    switch = replay(Auto(tolerance), recording(stalled, personal))
    assert 0 <= switch.round - 200 * np.exp(-tolerance / 0.03) < 6


def test_auto_goes_back_to_the_peak():
    switch = replay(Auto(), recording(0.9 - 0.05 * np.abs(np.log(ROUNDS / 40))))
    assert switch.round == 40 < switch.rounds_run < 100


def test_auto_outlasts_a_slow_start():
    late = 0.4 + 0.002 * np.maximum(ROUNDS - 25, 0)
    assert replay(Auto(), recording(late)).round > 190


def test_auto_ignores_the_unit_of_an_error():
    errors = 1 + 3 / ROUNDS
    rounds = {replay(Auto(), recording(unit * errors, sign=-1)).round for unit in (1e-3, 1, 1e4)}
    assert len(rounds) == 1
    assert 1.0 < errors[rounds.pop() - 1] / errors[-1] < 1.01


@pytest.mark.parametrize("share", [0.05, 0.15, 0.5])
def test_probes_keep_to_their_share_of_any_budget(share):
    for budget in range(1, 70):
        switch = replay(Auto(probe_share=share), recording(np.arange(budget), clients=30))
        assert switch.round == budget
        assert switch.probe_share <= share + 1e-12


@pytest.mark.parametrize("rule", [Threshold(0.5), Plateau(), Auto()])
def test_an_undefined_metric_uses_the_budget_and_says_so(rule):
    switch = replay(rule, recording(np.full(50, np.nan)))
    assert (switch.round, switch.threshold) == (50, None)
    assert "never defined" in switch.reason


def test_replay_does_not_guess_beyond_the_recording():
    short = recording(BUMPY)
    assert (
        replay(Threshold(0.95), replace(short, situation=replace(short.situation, rounds=9)))
        is None
    )


def test_rules_can_be_rebuilt_from_their_name_and_fields():
    for rule in (AtRound(3), Threshold(0.9, every=2), Plateau(7), Auto(0.02)):
        assert RULES[rule.name](**asdict(rule)) == rule


@pytest.mark.parametrize(
    ("rule", "field", "value"),
    [
        (AtRound, "round", -1),
        (AtRound, "round", 2.5),
        (Threshold, "score", float("nan")),
        (Plateau, "patience", 0),
        (Plateau, "tolerance", -0.1),
        (Auto, "tolerance", 0),
        (Auto, "probe_share", 1),
    ],
)
def test_bad_settings_are_named(rule, field, value):
    with pytest.raises(FedgaugeError, match=f"{field} must be .* not {value}"):
        rule(**{field: value})


def test_a_threshold_is_not_missed_by_rounding():
    assert replay(Threshold(0.9), recording([0.5, (0.85 + 0.95) / 2, 1.0])).round == 2
