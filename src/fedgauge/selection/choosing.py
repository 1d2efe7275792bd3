"""Chooses among tuned candidates, on validation scores alone."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedgauge.learners import Learner
from fedgauge.learners.additive.mixed import Mixed
from fedgauge.scoring.predictions import Model
from fedgauge.selection.folds import Fold
from fedgauge.selection.tuning import Attempt, Tuned
from fedgauge.sites.sites import Overview

_FLEXIBILITY: dict[str | None, float] = {"guess": 0, "linear": 0.25, "scaled": 0.4, "curves": 0.6}
"""Shares of a clear lead. The first step is small, or a plain baseline would flatter federating."""


@dataclass(frozen=True, eq=False)
class Pick:
    """A candidate's best setting for its global or for its personal models."""

    tuned: Tuned
    model: Model
    runs: Sequence[Attempt]
    """That setting, once for each seed that has a validation score."""
    validation: float | None
    merit: float
    fold: Fold

    @property
    def label(self) -> str:
        return self.tuned.candidate.label

    @property
    def attempt(self) -> Attempt:
        """The run whose chosen round is the median."""
        by_round = sorted(self.runs, key=lambda run: run.outcome.models[self.model].round)
        return by_round[len(by_round) // 2]

    @property
    def is_mixed(self) -> bool:
        return isinstance(self.runs[0].learner, Mixed)

    @property
    def rounds(self) -> int:
        return self.attempt.outcome.models[self.model].round

    def learner_for(self, about: Overview, seed: int) -> Learner:
        """The chosen settings and number of rounds, for more rows."""
        setting = dict(self.attempt.setting)
        if budget := self.attempt.learner.round_budget:
            setting["rounds"] = budget
        learner = self.tuned.candidate.learner(self.tuned.form, about, seed, setting)
        return learner.stopped_at(self.rounds, self.model)


def mean_of(scores: Iterable[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return float(np.mean(known)) if known else None


def noise(score: float, units: float) -> float:
    """Roughly the standard error of the difference between two good models' scores."""
    return 0.3 * abs(score) / math.sqrt(units)


def clear_lead(score: float, units: float) -> float:
    """What a model that was tuned on the same rows must gain over one with little to tune.

    On a few dozen rows, the best of many tries leads by luck far more than `noise` allows for.
    """
    return abs(score) * (0.1 / math.sqrt(units) + 10 / units)


def mean_merit(merits: Iterable[float]) -> float:
    mean = mean_of(merit for merit in merits if merit > -math.inf)
    return -math.inf if mean is None else mean


def best(picks: Iterable[Pick | None], units: float) -> Pick | None:
    """Of the federated ones. Ties go to FedAvg and then by name, never by the order given."""
    rivals = [pick for pick in picks if pick and pick.tuned.candidate.role == "federated"]
    rivals.sort(key=lambda pick: (pick.label != "fedavg", pick.label))
    leader = max(rivals, key=lambda pick: pick.merit, default=None)
    mixed = next((pick for pick in rivals if pick.is_mixed), None)
    return simpler_unless_beaten(mixed, leader, units, clear_lead)


def global_or_personal(global_: Pick | None, personal: Pick | None, units: float) -> Pick | None:
    """The mixed model has itself estimated how far to personalize, down to not at all."""
    if personal and personal.is_mixed:
        return simpler_unless_beaten(personal, global_, units, clear_lead)
    return simpler_unless_beaten(global_, personal, units)


def best_family(families: Sequence[Tuned], units: float) -> Tuned:
    """The more a family can fit by luck, the more it must lead by."""
    merits = {tuned: max(each.merit() for each in tuned.attempts) for tuned in families}
    if (most := max(merits.values())) == -math.inf:
        return families[-1]
    lead = clear_lead(most, units)
    return max(families, key=lambda each: merits[each] - lead * _FLEXIBILITY.get(each.form, 1))


def simpler_unless_beaten(
    simple: Pick | None,
    other: Pick | None,
    units: float,
    margin: Callable[[float, float], float] = noise,
) -> Pick | None:
    """`other` is the best of many, so a lead within the noise of `units` rows is mostly luck."""
    if simple is None or other is None or simple.validation is None:
        return simple or other
    return other if other.merit - simple.merit > margin(simple.merit, units) else simple


def consensus(by_fold: Sequence[Pick | None]) -> Pick | None:
    """What most folds chose, with the median of their rounds and the mean of all their scores."""
    if len(picks := [pick for pick in by_fold if pick]) < len(by_fold):
        return None

    def ballot(pick: Pick) -> list[tuple[str | None, ...]]:
        details = [pick.tuned.form, *map(repr, pick.attempt.setting.items())]
        return [
            (pick.label,),
            (pick.label, pick.model),
            *((pick.label, "", each) for each in details),
        ]

    votes = Counter(item for pick in picks for item in ballot(pick))

    def support(pick: Pick) -> tuple[int, bool, int, int, float]:
        label, model, form, *setting = (votes[item] for item in ballot(pick))
        return label, pick.is_mixed, model, form, sum(setting) / max(len(setting), 1)

    most = max(map(support, picks))
    favourites = sorted((p for p in picks if support(p) == most), key=lambda pick: pick.rounds)
    validation = mean_of(pick.validation for pick in picks)
    merit = mean_merit(pick.merit for pick in picks)
    return replace(favourites[len(favourites) // 2], validation=validation, merit=merit)
