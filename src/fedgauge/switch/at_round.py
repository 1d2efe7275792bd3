"""Switching at a round chosen by hand."""

from dataclasses import dataclass
from typing import ClassVar, final

from fedgauge.algorithms.core.checks import checked
from fedgauge.switch.rule import Choice, Rule, Watch


@final
@dataclass(frozen=True)
class AtRound(Rule):
    """Switch after `round`, as Liu, Wang and Pei do in their experiment.

    Unlike a smaller `rounds`, this leaves the learning rate's schedule as it is.
    """

    round: int = checked(at_least=0)

    name: ClassVar[str] = "at_round"
    _reads = None

    def _decide(self, watch: Watch) -> Choice | None:
        if watch.round >= self.round:
            return Choice(watch.round, f"Round {self.round} was fixed beforehand.")
        reason = (
            f"Round {self.round} lies beyond the budget, so the switch came after round "
            f"{watch.round}; raise rounds to reach it."
        )
        return Choice(watch.round, reason, is_suspect=True) if watch.is_last else None
