"""`Learner`, `Fitted` and `Outcome`: all that the selection procedure knows of a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import nn

from fedgauge import models
from fedgauge.data.split import Array, Split
from fedgauge.errors import FedgaugeError
from fedgauge.learners.plain import field_values, plain_fields
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import MODELS, Model, Predictions
from fedgauge.sites.questions import flat
from fedgauge.sites.sites import Sites
from fedgauge.training.loop import Runtime

Setting = Mapping[str, Any]
"""One value for each tuned name."""

Role = Literal["federated", "alone", "reference"]
"""A reference is a yardstick, such as training on pooled rows, and is never advised."""


@dataclass(frozen=True)
class ModelScore:
    """The global or the personal models, at the round chosen for them. None is not measured."""

    round: int
    gradient_evaluations: int | None
    bytes_sent: int | None
    validation: float | None
    test: Predictions | None
    """For the training clients, then the unseen ones."""
    merit: float | None = None
    """Of the validation rows, by `Scorer.merit`."""


@dataclass(frozen=True)
class Outcome:
    """What a comparison keeps of one fit: scores, test predictions and costs, but no weights."""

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
    merits: Mapping[Model, Array] = field(default_factory=dict)
    """At each of those rounds."""
    switch: Mapping[str, Any] | None = None
    """What the switch rule decided."""
    switch_curve: Mapping[str, Any] | None = None
    epsilon: float | None = None
    """What all its rounds spent; None without privacy."""
    refusal: str | None = None
    """Why real sites would not do the fit, which then has no models."""


class Fitted(ABC):
    """A personal model for each client, and perhaps a global one, which a newcomer gets."""

    has_global_model = True
    rounds = 1
    """How long the fit went on: round trips, or rounds of trees."""
    gradient_evaluations: int | None = None
    bytes_sent: int | None = None

    @abstractmethod
    def predict(self, rows: Split, model: Model) -> Array:
        """For each row, a logit for each class, or the targets as `Sites` stores them."""

    def module(self, client: str | None) -> nn.Module:
        """A client's model, or for None the global one, as a result folder saves it."""
        raise FedgaugeError(f"{type(self).__name__} has no module to save")

    def outcome(self, sites: Sites, scorer: Scorer) -> Outcome:
        scores, training = {}, len(sites.about.clients)
        for model in MODELS if self.has_global_model else MODELS[1:]:
            held, test = (sites.predict(self, model, part) for part in ("validation", "test"))
            if any(np.any(each.diverged[:training]) for each in (held, test) if each):
                return Outcome({}, diverged_round=self.rounds)
            held = held and held.clients(0, training)
            validation, merit = (scorer.overall(held), scorer.merit(held)) if held else (None, None)
            costs = self.rounds, self.gradient_evaluations, self.bytes_sent
            scores[model] = ModelScore(*costs, validation, test, merit)
        return Outcome(scores)


class Learner(ABC):
    """A frozen dataclass whose fields are its settings. Only `fit` is required.

    A field named `seed` is set for each repeat.
    """

    grid: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """Values to try for its fields. All those of the first are tried, and then refined."""

    @abstractmethod
    def fit(self, sites: Sites) -> Fitted: ...

    def fit_under(self, sites: Sites, runtime: Runtime) -> Fitted:
        """`fit`, for a learner that can also report its progress and resume."""
        return self.fit(sites)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def role(self) -> Role:
        return "federated"

    @property
    def round_budget(self) -> int | None:
        """The most rounds it takes, if the setting "rounds" can change that."""
        return None

    @property
    def reads_validation_rows(self) -> bool:
        """Whether it still needs them once it is tuned, and so cannot be refitted on them."""
        return False

    def with_setting(self, setting: Setting) -> Self:
        return replace(self, **setting) if setting else self  # type: ignore[type-var]

    def with_seed(self, seed: int) -> Self:
        return self.with_setting({"seed": seed} if "seed" in field_values(self) else {})

    def stopped_at(self, round_: int, model: Model) -> Self:
        """The same fit with the stopping round fixed, for rows that have no validation part."""
        return self

    def rehearse(self, sites: Sites) -> None:  # noqa: B027
        """Raise now what `fit` would raise, if that is cheap to find out."""

    def described(self) -> dict[str, Any]:
        """Its own settings, as a study file would give them."""
        return plain_fields(self)


@dataclass(frozen=True)
class Linear(Fitted):
    """One model for all, from its coefficients: `[inputs + 1, outputs]`, the intercepts last."""

    coefficients: Array

    def predict(self, rows: Split, model: Model) -> Array:
        outputs: Array = flat(rows.x) @ self.coefficients[:-1] + self.coefficients[-1]
        return outputs

    def module(self, client: str | None) -> nn.Module:
        coefficients = torch.tensor(self.coefficients)
        module = models.linear(len(coefficients) - 1, coefficients.shape[1])
        module[-1].load_state_dict({"weight": coefficients[:-1].T, "bias": coefficients[-1]})
        return module.eval()
