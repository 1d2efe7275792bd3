"""What a comparison found, before any statistics: settings, costs and test predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from fedgauge.data import Federation
from fedgauge.data.split import Indices
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Model, Predictions
from fedgauge.selection.search import Role
from fedgauge.selection.tuning import Attempt, Tuned

Repeats = Sequence[Predictions]
"""Predictions for the same test rows, one for each seed; empty if there are none."""


@dataclass(frozen=True)
class Contender:
    label: str
    role: Role
    personal: Repeats = ()
    global_: Repeats = ()
    validation: float | None = None
    tuned: Tuned | None = None
    runs: Sequence[Attempt] = ()
    """The chosen setting, once for each seed. Empty if every setting diverged."""
    skipped: str | None = None
    """Why it was not run."""
    model: str | None = None
    """The kind of model, where that was chosen too."""


@dataclass(frozen=True)
class Pick:
    """What validation rows chose."""

    label: str
    model: Model
    attempt: Attempt
    validation: float | None
    model_for: Callable[[Federation], nn.Module] | None = None
    """Builds the chosen kind of model anew: preprocessing on more rows may give more inputs."""

    @property
    def rounds(self) -> int:
        return self.attempt.result.checkpoints[self.model].round


@dataclass(frozen=True)
class Comparison:
    federation: Federation
    scorer: Scorer
    contenders: Mapping[str, Contender]
    recommended: Pick | None
    federated: Pick | None
    """The best federated algorithm, with its global or its personal models."""
    best_global: Pick | None
    alone: Pick | None
    federated_test: Repeats
    """What choosing so predicted for rows that had no part in the choice."""
    global_test: Repeats
    """The same when only global models may be chosen."""
    switch_curve: Mapping[str, Any] | None
    method: Mapping[str, Any]
    references: Mapping[str, Contender] = field(default_factory=dict)
    units: Indices | None = None
    """For each test row, a number shared by rows that are not independent of one another."""
    overlap: float = 1.0
    """The factor on the test rows' variance; see `Design.overlap`."""
