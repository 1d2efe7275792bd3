"""The candidates that `compare` tries, and their settings where it is told nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from fedgauge import models
from fedgauge.algorithms import Algorithm, FedPer, Pooled, Separate
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.errors import FedgaugeError, check_choice, check_count
from fedgauge.learners import Learner
from fedgauge.learners.references import Classic, WithClientIds
from fedgauge.scoring.metrics import METRICS
from fedgauge.selection.attempts import Protocol
from fedgauge.selection.candidate import (
    Candidate,
    ModelMaker,
    Options,
    default_options,
    learner_candidate,
    network_candidate,
)
from fedgauge.selection.folds import Design
from fedgauge.selection.procedure import Procedure
from fedgauge.settings import Settings
from fedgauge.sites.sites import Overview, Sites
from fedgauge.sites.trainees import Trainees
from fedgauge.switch import Auto

Asked = str | Algorithm | Learner

SHORT_LIST: dict[str, Options] = {
    "separate": {"weight_decay": (0.01, 0.1, 0.001)},
    "fedavg": {"weight_decay": (0.001, 0.03)},
    "scaffold": {"weight_decay": (0.001, 0.03)},
    "ditto": {"pull": (0.1, 1.0, 0.01)},
    "fedper": {"weight_decay": (0.001, 0.03)},
    "fomaml": {"inner_lr": (0.05, 0.2, 0.01)},
    "ifca": {"clusters": (2, 4)},
}
"""After training alone, one from each family: averaging with fine-tuning, drift correction,
regularized, partly shared, meta-learning and clustered."""

_RATES = (0.01, 0.05, 0.25)
_LOW_RATES = tuple(rate / 10 for rate in _RATES)
# A client's own rows are neither centred nor scaled, so converging on them takes longer.
_ALONE = {"momentum": 0.9, "local_steps": 48, "lr": _LOW_RATES}
_EXTRA_TRIALS = 2
_MOST_SAMPLED = 200
_MOST_BOOSTED_VALUES = 30_000_000
"""Rows times inputs times classes, beyond which boosting would take longer than all the rest."""


@dataclass(frozen=True)
class Shortlist:
    design: Design
    sites: Sites
    """Those of the first fold."""
    model: nn.Module | None
    given: Mapping[str, Any]
    """The user's own values for fields of `Settings`, which are then not tuned."""

    def procedure(
        self, asked: Sequence[Asked] | None, *, with_references: bool = True
    ) -> Procedure:
        found: dict[str, Asked] = {}
        for each in ["separate", *(self._usual_names() if asked is None else asked)]:
            method = _resolved(each)
            label = method.name
            while label in found and _resolved(found[label]) != method:
                label += "'"
            found[label] = each
        candidates = [self._candidate(label, each) for label, each in found.items()]
        if with_references:
            candidates += [each for each in self._references() if each.label not in found]
        trials = len(self.settings()[1]) + _EXTRA_TRIALS
        return Procedure(
            self.design, candidates, Protocol(self._probe.evaluator.scorer, trials=trials)
        )

    def settings(self, *, is_alone: bool = False) -> tuple[Settings, tuple[float, ...]]:
        """And the rates to try. All clients take equal steps, so that small ones converge."""
        about, given = self.sites.about, self.given
        is_small = np.median(about.training_rows) < 1000 and np.prod(about.input_shape) < 200
        check_count("rounds", rounds := given.get("rounds", 20 if is_small else 100))
        values: dict[str, Any] = {
            "rounds": rounds,
            "lr": _RATES,
            "local_steps": 16,
            "batch_size": 32,
            "momentum": 0.5,
            "weight_decay": 0.001,
            "clip": 2.0,
            "participation": min(1.0, _MOST_SAMPLED / len(about.clients)),
            "evaluate_every": max(1, rounds // 4),
            "switch": Auto(tolerance=0.002, probe_share=0.3),
        }
        values |= _ALONE if is_alone else {}
        values |= {"local_steps": None} if "local_epochs" in given else {}
        values |= {"momentum": 0.0, "lr": _LOW_RATES} if given.get("optimizer") == "adam" else {}
        values |= given
        if not (rates := tuple(np.ravel(values.pop("lr")).tolist())):
            raise FedgaugeError("lr is an empty list")
        return Settings(**values), rates

    @property
    def _models(self) -> dict[str, ModelMaker]:
        if (model := self.model) is not None:
            return {"given": lambda about, seed: model}
        return {"linear": _linear, "mlp": _mlp}

    @cached_property
    def _probe(self) -> Trainees:
        """Tells what the model is like, and how its outputs are scored."""
        model = list(self._models.values())[-1](self.sites.about, 0)
        settings = replace(self.settings()[0], switch=None)
        return self.sites.enrol(model, Pooled(), settings)

    def _usual_names(self) -> list[str]:
        has_body = len(self._probe.setup.layout.layers) > 1
        is_adam = self.given.get("optimizer") == "adam"
        names = [name for name in SHORT_LIST if has_body or name != "fedper"]
        return [name for name in names if BUILT_IN[name].allows_adam or not is_adam]

    def _candidate(self, label: str, asked: Asked) -> Candidate:
        """Training alone chooses its own form, and FedAvg that of all who federate or pool."""
        if isinstance(method := _resolved(asked), Learner):
            settings = self.settings()[0]
            return learner_candidate(label, method, settings, default_options(method, settings))
        candidate = self._network(label, method, is_tuned=isinstance(asked, str))
        return replace(
            candidate, scout=self._scouts["separate" if candidate.role == "alone" else "fedavg"]
        )

    @cached_property
    def _scouts(self) -> dict[str, Candidate]:
        return {name: self._network(name, BUILT_IN[name]) for name in ("separate", "fedavg")}

    def _network(self, label: str, algorithm: Algorithm, *, is_tuned: bool = True) -> Candidate:
        is_alone, forms = algorithm == Separate(), self._models
        settings, rates = self.settings(is_alone=is_alone)
        options: Options = {}
        if is_tuned or is_alone:
            options = SHORT_LIST.get(algorithm.name) or default_options(algorithm, settings)
        free = {name: values for name, values in options.items() if name not in self.given}
        if isinstance(algorithm, FedPer):  # A linear model has no body to share.
            forms = dict(list(forms.items())[-1:])
        return network_candidate(label, algorithm, settings, forms, {"lr": rates, **free})

    def _references(self) -> list[Candidate]:
        setup, about, scout = self._probe.setup, self.sites.about, self._scouts["fedavg"]
        traits, settings = setup.engine.network.traits, self.settings()[0]
        train = self.design.federation.train
        has_own_loss, is_regression = callable(settings.loss), about.task == "regression"
        # The user's metric is written for the outputs of the user's model.
        scores_any_model = self._probe.evaluator.scorer in METRICS[about.task].values() or (
            not has_own_loss and (is_regression or traits.outputs.shape[1:] == (about.outputs,))
        )
        found = [network_candidate("pooled", Pooled(), settings, self._models, scout.options)]
        takes_ids = traits.inputs.is_floating_point() and (is_regression or train.y.ndim == 1)
        if takes_ids and scores_any_model and not has_own_loss:
            forms = {"linear": _with_ids(_linear), "mlp": _with_ids(_mlp)}
            found += [
                network_candidate(
                    "pooled_with_id", Pooled(), settings, forms, scout.options, WithClientIds
                )
            ]
        found = [replace(each, scout=scout) for each in found]

        unfit = None
        if train.y.size > len(train.y) or setup.form.ignored is not None:
            unfit = "It needs one target a row."
        elif not scores_any_model:
            unfit = "The metric is for your model's outputs."
        is_large = train.x.size * (about.outputs if about.outputs > 2 else 1) > _MOST_BOOSTED_VALUES
        slow = "The data is too large to boost quickly." if is_large else None
        for label, learner, skipped in (
            ("boosting_pooled", Classic(is_boosted=True, is_pooled=True), unfit or slow),
            ("boosting_alone", Classic(is_boosted=True), unfit or slow),
            ("guess", Classic(is_boosted=False), unfit),
        ):
            found.append(
                replace(learner_candidate(label, learner, Settings(), {}), skipped=skipped)
            )
        return [replace(each, is_shown_apart=True) for each in found]


def _resolved(asked: Asked) -> Algorithm | Learner:
    if isinstance(asked, str):
        check_choice("algorithm", asked, BUILT_IN)
        return BUILT_IN[asked]
    if not isinstance(asked, Algorithm | Learner):
        raise FedgaugeError(f"expected an algorithm or its name, not {asked!r}")
    return asked


def _linear(about: Overview, seed: int) -> nn.Module:
    linear = models.linear(about.input_shape, about.outputs)
    with torch.no_grad():
        # The loss is convex, and random weights would only linger in directions the data lacks.
        for parameter in linear.parameters():
            parameter.zero_()
    return linear


def _mlp(about: Overview, seed: int) -> nn.Module:
    width = 32 if np.prod(about.input_shape) <= 50 else 64
    return models.mlp(about.input_shape, (width,), about.outputs, seed=seed)


def _with_ids(make: ModelMaker) -> ModelMaker:
    return lambda about, seed: make(
        replace(about, input_shape=WithClientIds.input_shape(about)), seed
    )
