"""Chooses among tuned algorithms, on validation scores alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedgauge.data import Federation
from fedgauge.execution.plan import Plan
from fedgauge.execution.trial import Trial
from fedgauge.scoring.predictions import Model
from fedgauge.selection.comparison import Pick
from fedgauge.selection.tuning import Attempt, Protocol, Tuned, merit
from fedgauge.switch import Auto, Plateau


def best(picks: Iterable[Pick | None], protocol: Protocol) -> Pick | None:
    """The first wins a tie, so list the simpler choices first."""
    given = [pick for pick in picks if pick is not None]
    return max(given, key=lambda pick: merit(pick.validation, protocol), default=None)


def noise(score: float, rows: int) -> float:
    """Roughly the standard error of the difference between two good models' scores."""
    return 0.3 * abs(score) / math.sqrt(rows)


def simpler_unless_beaten(
    simple: Pick | None, other: Pick | None, protocol: Protocol, rows: int
) -> Pick | None:
    """`other` is the best of many, so a lead within the noise of `rows` rows is mostly luck."""
    if simple is None or other is None or simple.validation is None:
        return simple or other
    lead = merit(other.validation, protocol) - merit(simple.validation, protocol)
    return other if lead > noise(simple.validation, rows) else simple


def typical(runs: Sequence[Attempt], model: Model) -> Attempt:
    """The seed whose chosen round is the median."""
    return sorted(runs, key=lambda run: run.result.checkpoints[model].round)[len(runs) // 2]


def pick_from(tuned: Tuned, model: Model) -> Pick | None:
    top = next(iter(tuned.ranked(model)), None)
    return Pick(tuned.search.label, model, top, top.validation(model)) if top else None


def federated(all_tuned: Iterable[Tuned]) -> list[Tuned]:
    """By name, so that ties do not depend on the order in which a study lists them."""
    chosen = [tuned for tuned in all_tuned if tuned.search.role == "federated"]
    return sorted(chosen, key=lambda tuned: (tuned.search.label != "fedavg", tuned.search.label))


def curve_interval(trial: Trial) -> int:
    """Rounds between the points of its switch curve."""
    return int(max(1, min(trial.settings["evaluate_every"], trial.settings["rounds"] // 15)))


def switch_curve(
    picks: Iterable[Pick | None], federation: Federation
) -> Plan[Mapping[str, Any] | None]:
    """Of the first pick with a global model: its own, or from one more run of the whole budget."""
    for pick in picks:
        if pick and (own := pick.attempt.result.switch_curve):
            if len(own["rounds"]) > 1:  # One point is no curve.
                return {**own, "algorithm": pick.label}
        elif pick and (trial := pick.attempt.trial).algorithm.has_global_model:
            rule = trial.settings.get("switch")
            settings = {**trial.settings, "switch": None, "evaluate_every": curve_interval(trial)}
            usual = [each for each in (Auto(), Plateau()) if type(each) is not type(rule)]
            rules = (rule, *usual) if rule else ()
            (result,) = yield [
                replace(trial, federation=federation, settings=settings, curve_rules=rules)
            ]
            if result.switch_curve:
                return {**result.switch_curve, "algorithm": pick.label}
    return None
