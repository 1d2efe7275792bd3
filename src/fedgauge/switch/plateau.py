"""Switching when the global model stops improving."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, final

from fedgauge.algorithms.core.checks import checked
from fedgauge.switch.rule import Choice, Rule, Watch


@final
@dataclass(frozen=True)
class Plateau(Rule):
    """Early stopping: once `patience` rounds have not improved the global model's validation
    score by more than `tolerance`, go back to its best round.
    """

    patience: int = checked(20)
    _: KW_ONLY
    tolerance: float = checked(0.001, at_least=0)
    """In the metric's units; for an error metric, a share of the error."""
    every: int = checked(1)
    """Rounds between checks."""

    name: ClassVar[str] = "plateau"

    def _decide(self, watch: Watch) -> Choice | None:
        if not watch.is_due(self.every):
            return None
        if (score := watch.probe()) is not None and self._improves(watch, score):
            watch.to_beat = watch.round, score
        watched = f"global validation {watch.situation.metric}"
        if watch.to_beat and watch.round - watch.to_beat[0] >= self.patience:
            return watch.choose_best(f"The {watched} levelled off from round {watch.to_beat[0]}")
        if watch.is_last:
            return watch.choose_best(f"The budget ended before the {watched} levelled off")
        return None

    def _improves(self, watch: Watch, score: float) -> bool:
        if watch.to_beat is None:
            return True
        gain = watch.situation.sign * (score - watch.to_beat[1])
        return gain > watch.situation.margin(self.tolerance, watch.to_beat[1])
