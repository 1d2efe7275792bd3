"""Switching when the global model is good enough."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, final

from fedgauge.algorithms.core.checks import checked
from fedgauge.switch.rule import Choice, Rule, Watch


@final
@dataclass(frozen=True)
class Threshold(Rule):
    """Switch once the global model's validation score reaches `score`, or its error falls to it
    (Liu, Wang and Pei, Algorithm 1). If it never does, switch at the end of the budget.
    """

    score: float = checked()
    _: KW_ONLY
    every: int = checked(1)
    """Rounds between checks."""

    name: ClassVar[str] = "threshold"

    def _decide(self, watch: Watch) -> Choice | None:
        if not watch.is_due(self.every):
            return None
        score, watched = watch.probe(), f"global validation {watch.situation.metric}"
        if score is not None and self._is_reached(score, watch.situation.sign):
            at_once = watch.probes == 1
            reason = (
                f"The threshold of {self.score:g} was met{' at once' if at_once else ''}: the "
                f"{watched} was {score:.4g} after round {watch.round}."
            )
            advice = " A stricter one would let federation run." if at_once else ""
            return Choice(watch.round, reason + advice, is_suspect=at_once)
        if not watch.is_last:
            return None
        if watch.best is None:
            return watch.unscored()
        reason = (
            f"The threshold of {self.score:g} was never reached, so training used the whole "
            f"budget: the best {watched} was {watch.best[1]:.4g}, after round {watch.best[0]}."
        )
        return Choice(watch.round, reason, is_suspect=True)

    def _is_reached(self, score: float, sign: int) -> bool:
        """Up to rounding: the mean of 0.85 and 0.95 falls short of 0.9."""
        return sign * (score - self.score) > 0 or math.isclose(score, self.score)
