"""What a comparison found, before any statistics: settings, costs and test predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedgauge.data import Federation
from fedgauge.learners.learner import Role
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Repeats
from fedgauge.selection.attempts import Attempt, Protocol
from fedgauge.selection.choosing import Pick
from fedgauge.selection.folds import Design
from fedgauge.selection.tuning import Tuned


@dataclass(frozen=True)
class Contender:
    """How one candidate fared over all folds."""

    label: str
    role: Role
    personal: Repeats
    global_: Repeats
    pick: Pick | None
    """For its personal models. None if it had nothing to choose, or diverged."""
    tuned: Tuned | None
    """On the most typical fold."""
    skipped: str | None

    @property
    def runs(self) -> Sequence[Attempt]:
        return self.pick.runs if self.pick else ()

    @property
    def validation(self) -> float | None:
        return self.pick.validation if self.pick else None


@dataclass(frozen=True)
class Comparison:
    design: Design
    protocol: Protocol
    contenders: Mapping[str, Contender]
    references: Mapping[str, Contender]
    alone: Pick | None
    best_global: Pick | None
    federated: Pick | None
    """The best federated candidate, with its global or its personal models."""
    recommended: Pick | None
    federated_test: Repeats
    """What choosing so predicted for rows that had no part in the choice."""
    global_test: Repeats
    """The same when only global models may be chosen."""
    switch_curve: Mapping[str, Any] | None

    @property
    def federation(self) -> Federation:
        return self.design.federation

    @property
    def scorer(self) -> Scorer:
        return self.protocol.scorer
