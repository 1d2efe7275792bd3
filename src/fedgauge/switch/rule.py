"""What a rule is. It sees a run only as `Moment`s, so a recorded run can stand for a live one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from fedgauge.data.split import Array, Indices
from fedgauge.scoring.metrics import mean_score
from fedgauge.scoring.predictions import Model
from fedgauge.switch.situation import Situation


@dataclass(frozen=True)
class Moment:
    """A run after some round."""

    round: int
    training_cost: float
    """Gradient evaluations so far."""
    probe: Callable[[Model, Indices], tuple[Array, float]]
    """These clients' validation scores, NaN where undefined, and what measuring them cost."""


@dataclass(frozen=True)
class Choice:
    round: int
    reason: str
    is_suspect: bool = False
    """The rule's setting does not fit the run, so the user should be warned."""


class Watch(ABC):
    """One rule following one run."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.probes = 0
        self.probe_cost = 0.0
        self.probed_round = 0
        self.best: tuple[int, float] | None = None
        """The round with the best score probed, and that score. The earliest wins a tie."""

    @abstractmethod
    def after(self, moment: Moment) -> Choice | None:
        """None trains on, which is not allowed at the end of the budget.

        A choice names this round or the `best` one, since only those are kept.
        """

    def _probe(self, moment: Moment, model: Model, clients: Indices) -> float | None:
        scores, cost = moment.probe(model, clients)
        self.probes += 1
        self.probe_cost += cost
        self.probed_round = moment.round
        score, sign = mean_score(scores), self.situation.sign
        if score is not None and (self.best is None or sign * score > sign * self.best[1]):
            self.best = moment.round, score
        return score

    def _is_last(self, moment: Moment) -> bool:
        return moment.round >= self.situation.rounds

    def _is_due(self, moment: Moment, every: int) -> bool:
        return moment.round - self.probed_round >= every or self._is_last(moment)

    def _unscored(self, moment: Moment) -> Choice:
        reason = (
            f"The validation {self.situation.metric} was never defined, so training used the "
            "whole budget; choose another metric or give clients more validation rows."
        )
        return Choice(moment.round, reason, is_suspect=True)


class Rule(ABC):
    """A frozen dataclass of plain numbers."""

    name: ClassVar[str]
    reads_validation: ClassVar[bool] = True

    @abstractmethod
    def _watch(self, situation: Situation) -> Watch: ...
