"""What a comparison keeps of one fit: scores, test predictions and costs, but no weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedgauge.data.split import Array
from fedgauge.scoring.predictions import Model, Predictions


@dataclass(frozen=True)
class ModelScore:
    """The global or the personal models, at the round chosen for them. None is not measured."""

    round: int
    gradient_evaluations: int | None
    bytes_sent: int | None
    validation: float | None
    test: Predictions | None
    """For the training clients, then the unseen ones."""


@dataclass(frozen=True)
class Outcome:
    models: Mapping[Model, ModelScore]
    """Empty if the fit diverged."""
    seconds: float = 0.0
    diverged_round: int | None = None
    engine: str | None = None
    never_sampled: int = 0
    by_round: Mapping[str, Array] = field(default_factory=dict)
    """The columns of `Run.history`, if the learner trains in rounds."""
    by_client: Mapping[str, Array] = field(default_factory=dict)
    """Likewise the measured columns of `Run.client_history`."""
    switch: Mapping[str, Any] | None = None
    """What the switch rule decided."""
    switch_curve: Mapping[str, Any] | None = None
