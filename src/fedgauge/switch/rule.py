"""What a rule is. It sees a run only through a `Watch`, so a recording can stand for a live one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from fedgauge.algorithms.core import Algorithm
from fedgauge.algorithms.core.checks import Checked
from fedgauge.data import Federation
from fedgauge.data.split import Array, Indices
from fedgauge.errors import FedgaugeError
from fedgauge.scoring.metrics import mean_score
from fedgauge.scoring.predictions import Model

Probe = Callable[[Model, Indices], tuple[Array, float]]
"""These clients' validation scores, NaN where undefined, and what measuring them cost."""
Scored = tuple[int, float]
"""A round and its score."""


@dataclass(frozen=True)
class Situation:
    """What a rule may know before training starts. Costs are forecasts, in gradient evaluations."""

    rounds: int
    metric: str
    sign: int
    """Multiplying a score by this makes higher better."""
    clients: Indices
    """The training clients that have validation rows, in an order shuffled by the seed."""
    round_cost: float
    probe_costs: dict[Model, Array]
    """Of scoring each training client with that model."""

    def margin(self, tolerance: float, score: float) -> float:
        """Errors come in the target's units, so their tolerance is a share of the error."""
        return tolerance if self.sign > 0 else tolerance * abs(score)


@dataclass(frozen=True)
class Choice:
    round: int
    reason: str
    is_suspect: bool = False
    """The rule's setting does not fit the run, so the user should be warned."""


@dataclass(frozen=True)
class Switch:
    """What a switch rule decided and what that cost, as `run.switch`.

    All fields are plain values, so `dataclasses.asdict` gives JSON.
    """

    rule: str
    round: int
    """The round whose checkpoint clients personalized."""
    rounds_run: int
    """Later than `round` if the rule went back to a better checkpoint."""
    reason: str
    probes: int
    """How often the rule scored models on validation rows."""
    probe_cost: float
    """In gradient evaluations, forward passes included."""
    probe_share: float
    """The probes' part of the cost of training and probing together."""
    threshold: float | None
    """The global model's validation score at `round`: this choice, put as a `Threshold`."""


class Rule(Checked, ABC):
    """A frozen dataclass of plain numbers. What it learns about a run stays in the `Watch`."""

    name: ClassVar[str]
    _reads: ClassVar[Model | None] = "global"
    """The model whose validation score it probes."""

    @property
    def _prefix(self) -> str:
        return f"{type(self).__name__}'s "

    def _clients(self, situation: Situation) -> Indices:
        """Whom to probe."""
        return situation.clients

    @abstractmethod
    def _decide(self, watch: "Watch") -> Choice | None:
        """None trains on, which is not allowed at the end of the budget.

        A choice names the latest round or the `best` one, since only those are kept.
        """


class Watch:
    """One rule following one run. Costs are in gradient evaluations."""

    def __init__(self, rule: Rule, situation: Situation) -> None:
        self.rule, self.situation, self.clients = rule, situation, rule._clients(situation)
        self.round = self.probes = self.probed_round = 0
        self.training_cost = self.probe_cost = 0.0
        self.scores: list[Scored] = []
        """Of the probes that had one."""
        self.best: Scored | None = None
        """The earliest wins a tie."""
        self.to_beat: Scored | None = None
        """The last that `Plateau` counted as an improvement."""

    def after(self, round_: int, training_cost: float, probe: Probe) -> Choice | None:
        self.round, self.training_cost, self._probe = round_, training_cost, probe
        try:
            return self.rule._decide(self)
        finally:
            del self._probe  # It holds that round's models, and a checkpoint could not hold it.

    def probe(self) -> float | None:
        scores, cost = self._probe(self.rule._reads or "global", self.clients)
        self.probes += 1
        self.probe_cost += cost
        self.probed_round, sign = self.round, self.situation.sign
        if (score := mean_score(scores)) is not None:
            self.scores.append((self.round, score))
            if self.best is None or sign * score > sign * self.best[1]:
                self.best = self.round, score
        return score

    @property
    def is_last(self) -> bool:
        return self.round >= self.situation.rounds

    def is_due(self, every: int) -> bool:
        return self.round - self.probed_round >= every or self.is_last

    def choose_best(self, reason: str) -> Choice:
        if self.best is not None:
            return Choice(self.best[0], f"{reason}; it was best after round {self.best[0]}.")
        return self.unscored()

    def unscored(self) -> Choice:
        reason = (
            f"The validation {self.situation.metric} was never defined, so training used the "
            "whole budget; choose another metric or give clients more validation rows."
        )
        return Choice(self.round, reason, is_suspect=True)

    def outcome(self, choice: Choice, threshold: float | None) -> Switch:
        total = self.probe_cost + self.training_cost
        return Switch(
            rule=self.rule.name,
            round=int(choice.round),
            rounds_run=int(self.round),
            reason=choice.reason,
            probes=self.probes,
            probe_cost=float(self.probe_cost),
            probe_share=float(self.probe_cost / total) if total else 0.0,
            threshold=threshold,
        )


def check_rule(rule: object, federation: Federation, algorithm: Algorithm) -> None:
    """Refuses a rule that cannot work on a run, before any training."""
    if not isinstance(rule, Rule):
        raise FedgaugeError(f"switch must be a rule such as fg.switch.Auto(), not {rule!r}")
    if not algorithm.has_global_model:
        raise FedgaugeError(
            f"{algorithm.name} has no global model to switch from, so switch={rule!r} does not "
            "apply; leave switch out and set rounds"
        )
    if rule._reads and not federation.validation.sizes.any():
        raise FedgaugeError(
            f"switch={rule!r} reads validation rows, but the training clients have none; "
            "give them some or use fg.switch.AtRound"
        )
