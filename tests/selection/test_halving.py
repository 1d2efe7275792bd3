import math
from collections import Counter
from types import SimpleNamespace

import pytest
from execution import cases

import fedgauge as fg
from fedgauge.execution.trial import carry_out
from fedgauge.learners.learner import ModelScore, Outcome
from fedgauge.scoring.metrics import METRICS
from fedgauge.selection.candidate import network_candidate
from fedgauge.selection.tuning import Entrant, Protocol, tune
from fedgauge.settings import Settings

RATES = (0.01, 0.03, 0.1, 0.3)


def halve(score, options=None, sign=1):
    """Tunes FedProx in a world where `score(lr, mu, rounds)` is the validation score."""

    def outcome(learner):
        rounds = learner.settings.rounds
        found = score(learner.settings.lr, learner.algorithm.mu, rounds)
        if found is None:
            return Outcome({})
        return Outcome({"personal": ModelScore(rounds, 0, 0, found, None, sign * found)})

    options = {"lr": RATES} | ({"mu": (0.1, 0.001, 0.01, 1.0)} if options is None else options)
    models, fedprox = {"none": lambda about, seed: None}, fg.algorithms.FedProx()
    candidate = network_candidate("fedprox", fedprox, Settings(rounds=90), models, options)
    scorer = METRICS["classification"]["accuracy" if sign > 0 else "log_loss"]
    entrant = Entrant(
        candidate, "none", SimpleNamespace(about=None), 0, Protocol(scorer, "halving")
    )
    return carry_out(tune(entrant), lambda trials: [outcome(trial.learner) for trial in trials])


def closeness(lr, mu, rounds):
    return -abs(math.log(lr / 0.03)) - abs(math.log(mu))


@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_the_best_setting_for_a_third_of_the_rounds(sign):
    tuned = halve(lambda *setting: sign * closeness(*setting), sign=sign)
    assert tuned.ranked()[0].setting == {"lr": 0.03, "mu": 1.0}
    assert Counter(each.learner.round_budget for each in tuned.attempts) == {
        10: 24,
        30: 8,
        90: 3,
    }


def test_an_algorithm_without_settings_gets_as_many_trials():
    assert len(halve(closeness, options={}).attempts) == len(halve(closeness).attempts)


def test_a_short_run_is_never_chosen_however_well_it_scores():
    tuned = halve(lambda lr, mu, rounds: closeness(lr, mu, rounds) - rounds)
    assert {each.learner.round_budget for each in tuned.ranked()} == {90}


def test_others_step_in_when_the_finalists_diverge_late():
    tuned = halve(lambda lr, mu, rounds: None if lr > 0.1 and rounds == 90 else lr)
    assert tuned.ranked()[0].setting["lr"] == 0.1
    assert not halve(lambda *setting: None).ranked()


def test_a_study_halves_with_a_switch_rule_and_matched_budgets(tmp_path):
    overrides = ["tuning.search=halving", "tuning.trials=7", "training.rounds=9", "seeds=1"]
    overrides += ['switch={rule = "at_round", round = 8}', "training.match=gradients"]
    result = fg.run_study(cases.write_study(tmp_path), overrides=overrides, threads=1)
    assert {entry["trials"] for entry in result.summary["algorithms"].values()} == {7 + 3 + 2}
    assert result.summary["algorithms"]["fedavg"]["rounds"] == 8


@pytest.mark.parametrize("search", ["stepwise", "halving"])
@pytest.mark.parametrize("rates", [[0.0125], [0.0125, 0.0126]])
def test_no_rate_outside_those_given_is_tried(search, rates, tmp_path):
    overrides = [f"tuning={{search = '{search}'}}", f"training.lr={rates}", "training.rounds=1"]
    tried = set()

    def note(trial):
        tried.add(trial["settings"]["lr"])

    fg.run_study(cases.write_study(tmp_path), overrides=overrides, threads=1, on_trial=note)
    assert tried == set(rates)
