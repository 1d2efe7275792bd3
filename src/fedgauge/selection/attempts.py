"""One try of one setting, under the rules that all candidates share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from fedgauge.algorithms import FedAvg
from fedgauge.execution.plan import Plan
from fedgauge.execution.trial import Trial
from fedgauge.learners import Learner, NetworkLearner
from fedgauge.learners.learner import Outcome, Setting
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Model
from fedgauge.selection.candidate import Candidate
from fedgauge.sites.sites import Sites

HALVING_FACTOR = 3
"""Each stage of halving keeps a third of the settings, and trains them three times as long."""
_EXTRA_TRIALS = 4
_PROBE_ROUNDS = 10
_STILL_IMPROVING = 0.005


@dataclass(frozen=True, eq=False)
class Attempt:
    setting: Setting
    seed: int
    learner: Learner
    outcome: Outcome

    def validation(self, model: Model = "personal") -> float | None:
        scored = self.outcome.models.get(model)
        return scored.validation if scored else None

    @property
    def resolved(self) -> Setting:
        """The tuned values with the learner's other settings."""
        return {**self.setting, **self.learner.described()}


@dataclass(frozen=True)
class Protocol:
    scorer: Scorer
    search: Literal["stepwise", "grid", "halving"] = "stepwise"
    trials: int | None = None
    best_round: bool = True
    match: Literal["rounds", "gradients", "bytes"] = "rounds"
    """What all get the same amount of."""

    def settings_for(self, candidate: Candidate) -> int:
        """How many are tried at most. Halving tries more, for about the same training."""
        if self.search == "grid" or not candidate.options:
            return math.prod(map(len, candidate.options.values()))
        scale = HALVING_FACTOR if self.search == "halving" else 1
        return self.trials or scale * (len(candidate.openings) + _EXTRA_TRIALS)

    def merit(self, score: float | None) -> float:
        """Higher is better."""
        return -math.inf if score is None else self.scorer.sign * score

    def ranked(self, attempts: Iterable[Attempt], model: Model) -> list[Attempt]:
        """Best first, without the diverged. The earlier attempt wins a tie."""
        usable = [attempt for attempt in attempts if model in attempt.outcome.models]
        return sorted(usable, key=lambda attempt: -self.merit(attempt.validation(model)))

    def is_improving(self, attempt: Attempt, model: Model = "personal") -> bool:
        """Whether the last third of the run beat all before it, by over half a percent."""
        curve = attempt.outcome.by_round.get(f"{model}_validation", np.zeros(0))
        if len(scores := self.scorer.sign * curve[~np.isnan(curve)]) < 3:
            return False
        earlier = scores[: 2 * len(scores) // 3].max()
        return bool(scores.max() - earlier > _STILL_IMPROVING * abs(earlier))


@dataclass(frozen=True)
class Entrant:
    """A candidate in one form, on one set of sites, with one seed."""

    candidate: Candidate
    form: str | None
    sites: Sites
    seed: int
    protocol: Protocol

    def learner(self, setting: Setting) -> Learner:
        return self.candidate.learner(self.form, self.sites.about, self.seed, setting)

    def attempt(self, setting: Setting) -> Plan[Attempt]:
        learner, is_matched = self.learner(setting), self.protocol.match != "rounds"
        if is_matched and isinstance(learner, NetworkLearner) and not self.candidate.is_baseline:
            learner = self.learner({**setting, "rounds": (yield from self._fair_rounds(learner))})
        (outcome,) = yield [self._trial(learner)]
        return Attempt(setting, self.seed, learner, outcome)

    def _trial(self, learner: Learner) -> Trial:
        return Trial(self.candidate.label, self.sites, learner, self.protocol.scorer)

    def _fair_rounds(self, learner: NetworkLearner) -> Plan[int]:
        """As many as cost what FedAvg's do, judged by a short run of both."""
        untuned, rounds = cast(NetworkLearner, self.learner({})), learner.round_budget
        # Cost does not depend on the rate, and at this one nothing diverges before it is counted.
        probes = [
            self._trial(each.changed(lr=1e-6).stopped_at(min(rounds, _PROBE_ROUNDS), "personal"))
            for each in (learner, replace(untuned, algorithm=FedAvg()))
        ]
        name = "gradient_evaluations" if self.protocol.match == "gradients" else "bytes_sent"
        cost, yardstick = (getattr(o.models.get("personal"), name, None) for o in (yield probes))
        return max(1, int(rounds * yardstick / cost)) if cost and yardstick else rounds
