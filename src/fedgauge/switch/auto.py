"""Switching when more rounds would no longer help the personal models."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, final

import numpy as np

from fedgauge.algorithms.core.checks import checked
from fedgauge.data.split import Indices
from fedgauge.switch.rule import Choice, Rule, Situation, Watch

_PROBES_IN_BUDGET = 20
"""The sample is as large as still allows this many probes."""
_FEWEST_CLIENTS = 8
_WARM_UP = 0.15
"""The share of the budget that always runs, since networks often learn slowly at first."""
_WINDOW = 3.0
"""The forecast covers the rounds since the run was this many times shorter."""
_FEWEST_POINTS = 4
_CAUTION = 1.0
"""Standard errors added to the slope, so that noise delays a stop more often than it causes one."""


@final
@dataclass(frozen=True)
class Auto(Rule):
    """Now and then personalize copies on a sample of clients, and stop when their validation score
    is forecast to gain less than `tolerance` in the rest of the budget. The best checkpoint probed
    is the one that clients personalize.
    """

    tolerance: float = checked(0.01, above=0)
    """In the metric's units; for an error metric, a share of the error."""
    _: KW_ONLY
    probe_share: float = checked(0.15, above=0, below=1)
    """The most that probes may take of the cost of training and probing together."""

    name: ClassVar[str] = "auto"
    _reads = "personal"

    @property
    def _allowance(self) -> float:
        """Probing allowed for each unit of training."""
        return self.probe_share / (1 - self.probe_share)

    def _clients(self, situation: Situation) -> Indices:
        """The same ones every time, so that who was sampled cancels out of the trend."""
        costs = np.cumsum(situation.probe_costs["personal"][situation.clients])
        affordable = self._allowance * situation.round_cost * situation.rounds / _PROBES_IN_BUDGET
        return situation.clients[: max(_FEWEST_CLIENTS, int(np.sum(costs <= affordable)))]

    def _decide(self, watch: Watch) -> Choice | None:
        situation = watch.situation
        if watch.is_last:
            return self._at_end_of_budget(watch)
        score = watch.probe() if watch.round and self._can_afford_probe(watch) else None
        if score is None or watch.round < _WARM_UP * situation.rounds:
            return None
        rounds, merits = zip(*((at, situation.sign * s) for at, s in watch.scores), strict=True)
        margin = situation.margin(self.tolerance, score)
        if remaining_gain(rounds, merits, situation.rounds) > margin:
            return None
        return watch.choose_best(
            f"After round {watch.round}, the personal validation {situation.metric} was "
            f"forecast to improve by less than {margin:.2g} in the rest of the budget"
        )

    def _can_afford_probe(self, watch: Watch) -> bool:
        """The share must hold if the run stops now, and also after a probe in the last round."""
        expected = float(watch.situation.probe_costs["personal"][watch.clients].sum())
        # Some algorithms personalize for longer than was expected.
        each = max(expected, watch.probe_cost / max(watch.probes, 1))
        allowed_now = self._allowance * watch.training_cost
        allowed_at_end = allowed_now * watch.situation.rounds / watch.round
        return (watch.probes + 1) * each <= min(allowed_now, allowed_at_end - each)

    def _at_end_of_budget(self, watch: Watch) -> Choice:
        can_pay_twice = 2 * watch.probe_cost <= self._allowance * watch.training_cost
        if not watch.probes or (watch.probes == 1 and not can_pay_twice):
            return Choice(watch.round, "The budget was too short to pay for probes.")
        watch.probe()
        return watch.choose_best(
            f"The budget ended before the personal validation {watch.situation.metric} was seen to "
            "level off"
        )


def remaining_gain(rounds: Sequence[int], merits: Sequence[float], budget: int) -> float:
    """The rise from the last of `rounds` to `budget`, along a line in the logarithm of the round.

    Once under way, learning gains less with each doubling of the rounds, so this errs high.
    """
    if len(rounds) < _FEWEST_POINTS:
        return math.inf
    recent = max(_FEWEST_POINTS, sum(at * _WINDOW >= rounds[-1] for at in rounds))
    x, y = [math.log(at) for at in rounds[-recent:]], merits[-recent:]
    if not all(map(math.isfinite, y)):
        return math.inf
    slope, intercept = statistics.linear_regression(x, y)
    misfit = math.dist(y, [intercept + slope * at for at in x]) / math.sqrt(len(x) - 2)
    error = misfit / math.dist(x, [statistics.fmean(x)] * len(x))
    return (slope + _CAUTION * error) * math.log(budget / rounds[-1])
