"""The candidates that `compare` tries, and their settings where it is told nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from fedgauge import models
from fedgauge.algorithms import IFCA, Algorithm, FedAvg, Pooled, Separate
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.errors import FedgaugeError, check_choice, check_count
from fedgauge.learners import Learner
from fedgauge.learners.additive.mixed import Mixed
from fedgauge.learners.boosting.alone import BoostingAlone
from fedgauge.learners.boosting.together import Boosting
from fedgauge.learners.network import role_of
from fedgauge.learners.references import WithClientIds
from fedgauge.learners.registry import ALONE, TOGETHER
from fedgauge.learners.table_learner import TableLearner
from fedgauge.scoring.metrics import METRICS
from fedgauge.selection.candidate import (
    Candidate,
    ModelMaker,
    Options,
    best_alone,
    default_options,
    learner_candidate,
    network_candidate,
)
from fedgauge.selection.folds import Design
from fedgauge.selection.procedure import Procedure
from fedgauge.selection.tuning import Protocol
from fedgauge.settings import Privacy, Settings
from fedgauge.sites.sites import Overview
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

PRIVATE_LIST: dict[str, Options] = {
    "fedavg": {"fine_tune_lr": (0.05, 0.01)},
    "ditto": SHORT_LIST["ditto"],
    "mr_mtl": {"pull": (1.0, 0.1)},
    "fedper": {},
}
"""Those that federate under privacy. The first two personalize without noise."""

_STEPS, _BATCH = 16, 32
_PRIVATE = {"batch_size": 256, "switch": None}  # Large batches lose least to the noise.
_CLIPS = (1.0, 0.3, 3.0)
_RATES = (0.01, 0.05, 0.25)
_LOW_RATES = tuple(rate / 10 for rate in _RATES)
# A client's own rows are neither centred nor scaled, so converging on them takes longer.
_ALONE = {"momentum": 0.9, "local_steps": 48, "lr": _LOW_RATES}
_EXTRA_TRIALS = 2
_MOST_SAMPLED = 200
_ALONE_FOR_MANY_ROWS = {name: ALONE[name] for name in ("guess", "linear", "curves")} | {
    "boosting": BoostingAlone(rate=0.2)
}
_FOR_MANY_ROWS: dict[str, Algorithm | Learner] = {
    "boosting": Boosting(rate=0.2),
    "ifca": IFCA(sample=256),
}
_UNTUNED = {
    "boosting_pooled": Boosting(depth=5, rate=0.15, smallest_leaf=20, by_site=False, trees=40),
    "boosting_alone": BoostingAlone(depth=5, rate=0.15, smallest_leaf=20, trees=30),
    "guess": ALONE["guess"],
}


class Shortlist:
    """`given` has the user's own values for fields of `Settings`, which are then not tuned."""

    def __init__(
        self,
        design: Design,
        model: nn.Module | None,
        given: Mapping[str, Any],
        budget: Privacy | None = None,
    ) -> None:
        """The `clip` of a `budget` is tuned, unlike that of a given `privacy`."""
        sites, self._budget = design.folds[0].choosing(), budget
        given = {**given, "privacy": budget} if budget else given
        self._design, self._about, self._given = design, sites.about, given
        self._models = self._built_in = {"linear": _shared(_linear), "mlp": _shared(_mlp)}
        if model is None and design.federation.fields:
            raise FedgaugeError(
                "the built-in models take no mapping of inputs; pass your own model"
            )
        if model is not None:
            self._models = {"given": lambda about, seed: model}
        self.settings, self.rates = self._settings(_PRIVATE if given.get("privacy") else {})
        largest = list(self._models.values())[-1](sites.about, 0)
        probe = sites.enrol(largest, Pooled(), replace(self.settings, switch=None))
        self._scorer, self._has_body = probe.evaluator.scorer, len(probe.setup.layout.layers) > 1
        self._traits, self._form = probe.setup.engine.network.traits, probe.setup.form
        self._has_own_model, self._misfit = model is not None, self._why_only_networks()
        # Training alone chooses its own form, and FedAvg that of all who federate or pool.
        self._alone = self._network("separate", Separate(), is_tuned=True)
        self._fedavg = self._network("fedavg", FedAvg(), is_tuned=True)

    def procedure(
        self, asked: Sequence[Asked] | None, *, with_references: bool = True
    ) -> Procedure:
        privacy = self.settings.privacy
        if asked is None:
            is_adam = self.settings.optimizer != "sgd"
            names = [name for name in self._list if self._has_body or name != "fedper"]
            asked = [name for name in names if BUILT_IN[name].allows_adam or not is_adam]
            if not (self._has_own_model or self._misfit or privacy):
                asked = [*TOGETHER, *asked]
        found: dict[str, Asked] = {}
        for each in ["separate", *asked]:
            label = (method := _resolved(each)).name
            while label in found and _resolved(found[label]) != method:
                label += "'"
            found[label] = each
        candidates = [self._candidate(label, each) for label, each in found.items()]
        has_rival = any(isinstance(_resolved(each), TableLearner) for each in asked)
        if not self._misfit and (has_rival or not self._has_own_model):
            families = _ALONE_FOR_MANY_ROWS if self._design.is_large_table else ALONE
            rest = self._about, self._scorer.name, bool(privacy)
            candidates[0] = best_alone(candidates[0], families, *rest)
        if with_references:
            references = [each for each in self._references() if each.label not in found]
            candidates += [replace(each, is_shown_apart=True) for each in references]
        trials = len(self.rates) + _EXTRA_TRIALS
        protocol = Protocol(
            self._scorer, trials=trials, is_smooth=not self._misfit_loss, privacy=privacy
        )
        return Procedure(self._design, candidates, protocol)

    @property
    def _list(self) -> dict[str, Options]:
        if (privacy := self.settings.privacy) is None:
            return SHORT_LIST
        return {k: v for k, v in PRIVATE_LIST.items() if privacy.unit in BUILT_IN[k].private_units}

    @property
    def _misfit_loss(self) -> bool:
        return callable(self.settings.loss) or self.settings.class_weights is not None

    def _why_only_networks(self) -> str | None:
        """Why the learners for tables cannot stand beside the networks here, if they cannot."""
        if not self._about.has_plain_targets or self._form.ignored is not None:
            return "It needs one target a row."
        if self._design.federation.drift:
            return "It cannot follow a drift from round to round."
        if not self._scores_any_model:
            return "The metric is for your model's outputs."
        return "It cannot take your loss or class weights." if self._misfit_loss else None

    @property
    def _scores_any_model(self) -> bool:
        """The user's metric is written for the outputs of the user's model."""
        about, shape = self._about, self._traits.outputs.shape[1:]
        is_standard = about.task == "regression" or shape == (about.outputs,)
        is_built_in = self._scorer in METRICS[about.task].values()
        return is_built_in or (is_standard and not callable(self.settings.loss))

    @property
    def _default_rounds(self) -> int:
        rows = self._about.training_rows
        if self._design.is_large_table:  # About ten passes over the rows.
            a_round = min(len(rows), _MOST_SAMPLED) * _STEPS * _BATCH
            return int(np.clip(round(10 * rows.sum() / a_round, -1), 20, 100))
        return 20 if np.median(rows) < 1000 and len(self._about.features) < 200 else 100

    def _settings(self, special: Mapping[str, Any]) -> tuple[Settings, tuple[float, ...]]:
        """And the rates to try. All clients take equal steps, so that small ones converge."""
        about, given = self._about, self._given
        check_count("rounds", rounds := given.get("rounds", self._default_rounds))
        values: dict[str, Any] = {
            "rounds": rounds,
            "lr": _RATES,
            "local_steps": _STEPS,
            "batch_size": _BATCH,
            "momentum": 0.5,
            "weight_decay": 0.001,
            "clip": 2.0,
            "participation": min(1.0, _MOST_SAMPLED / len(about.clients)),
            "evaluate_every": max(1, rounds // 4),
            "switch": Auto(tolerance=0.002, probe_share=0.3),
        }
        values |= special
        values |= {"local_steps": None} if "local_epochs" in given else {}
        values |= (
            {"momentum": 0.0, "lr": _LOW_RATES} if given.get("optimizer", "sgd") != "sgd" else {}
        )
        values |= given
        if not (rates := tuple(np.ravel(values.pop("lr")).tolist())):
            raise FedgaugeError("lr is an empty list")
        return Settings(**values), rates

    def _candidate(self, label: str, asked: Asked) -> Candidate:
        method = _resolved(asked)
        if isinstance(asked, str) and self._design.is_large_table:
            method = _FOR_MANY_ROWS.get(asked, method)
        if isinstance(method, Learner):
            if isinstance(method, TableLearner) and self._misfit:
                raise FedgaugeError(f"{label} cannot be compared here. {self._misfit}")
            return self._learner(label, method)
        candidate = self._network(label, method, is_tuned=isinstance(asked, str))
        return replace(candidate, scout=self._alone if candidate.role == "alone" else self._fedavg)

    def _learner(self, label: str, learner: Learner) -> Candidate:
        options = default_options(learner, self.settings)
        if isinstance(learner, Mixed) and self._design.federation.train.units is not None:
            options = {"dependence": tuple(dict.fromkeys([learner.dependence, 4]))}
        candidate = learner_candidate(label, learner, self.settings, options)
        skipped = learner.obstacle(self._about) if isinstance(learner, TableLearner) else None
        return replace(candidate, extensible=tuple(options), skipped=skipped)

    def _network(self, label: str, algorithm: Algorithm, *, is_tuned: bool) -> Candidate:
        is_alone, forms = algorithm == Separate(), self._models
        settings, rates = self._settings(_ALONE) if is_alone else (self.settings, self.rates)
        options: Options = {}
        if is_tuned or is_alone:
            listed = SHORT_LIST if is_alone else self._list
            options = listed.get(algorithm.name) or default_options(algorithm, settings)
        if "personalization" in self._given:
            options = {name: each for name, each in options.items() if name != "fine_tune_lr"}
        if self._budget and role_of(algorithm) == "federated":
            options = {"privacy_clip": _CLIPS, **options}
        free = {name: values for name, values in options.items() if name not in self._given}
        if algorithm._needs_body:
            forms = dict(list(forms.items())[-1:])
        candidate = network_candidate(label, algorithm, settings, forms, {"lr": rates, **free})
        trials = len(rates) if self._design.is_large_table else None
        if "privacy_clip" in free and not trials:
            trials = len(rates) + len(_CLIPS) - 1 + _EXTRA_TRIALS
        extensible = (*free, *["lr"] * ("lr" not in self._given))
        return replace(candidate, extensible=extensible, trials=trials)

    def _references(self) -> Iterator[Candidate]:
        about, train, scout = self._about, self._design.federation.train, self._fedavg
        has_own_loss, is_regression = callable(self.settings.loss), about.task == "regression"
        scores_any_model, (settings, _) = self._scores_any_model, self._settings({})
        options = {"lr": self.rates} if settings.privacy else scout.options

        def pooled(label: str, forms: Mapping[str, ModelMaker], **kind: Any) -> Candidate:
            made = network_candidate(label, Pooled(), settings, forms, options, **kind)
            return replace(made, scout=scout, extensible=scout.extensible, trials=scout.trials)

        yield pooled("pooled", self._models)
        takes_ids = self._traits.inputs.is_floating_point() and (is_regression or train.y.ndim == 1)
        # These are written for the user's model, or the inputs as that takes them.
        is_tailored = (
            self._design.federation.fields or self.settings.frozen or self.settings.augment
        )
        if takes_ids and scores_any_model and not (has_own_loss or is_tailored):
            forms = {form: partial(_with_ids, make) for form, make in self._built_in.items()}
            yield pooled("pooled_with_id", forms, learner=WithClientIds)

        # They are only shown, so class weights or a loss of the user's own need not keep them out.
        misfit = None if scores_any_model and self._form.ignored is None else self._misfit
        for label, learner in _UNTUNED.items():
            candidate = learner_candidate(label, learner, Settings(), {})
            yield replace(candidate, role="reference", skipped=misfit or learner.obstacle(about))


def _resolved(asked: Asked) -> Algorithm | Learner:
    if isinstance(asked, str):
        check_choice("algorithm", asked, [*TOGETHER, *BUILT_IN])
        return TOGETHER.get(asked) or BUILT_IN[asked]
    if not isinstance(asked, Algorithm | Learner):
        raise FedgaugeError(f"expected an algorithm or its name, not {asked!r}")
    return asked


def _shared(make: ModelMaker) -> ModelMaker:
    """Trials train copies, so one model serves them all, and is checked only once."""
    made: dict[object, nn.Module] = {}

    def shared(about: Overview, seed: int) -> nn.Module:
        if (key := (about.input_shape, about.outputs, seed)) not in made:
            made[key] = make(about, seed)
        return made[key]

    return shared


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


def _with_ids(make: ModelMaker, about: Overview, seed: int) -> nn.Module:
    return make(replace(about, input_shape=WithClientIds.input_shape(about)), seed)
