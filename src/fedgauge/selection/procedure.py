"""The whole selection procedure on one fold: choose a model, tune, choose an algorithm, refit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from fedgauge.algorithms import FedPer
from fedgauge.data import Federation
from fedgauge.execution.plan import Plan, together
from fedgauge.execution.trial import Trial
from fedgauge.scoring.predictions import Model, Predictions
from fedgauge.selection.comparison import Pick
from fedgauge.selection.designs import Fold
from fedgauge.selection.references import with_client_ids
from fedgauge.selection.search import Problem, Search
from fedgauge.selection.selection import best, federated, noise, pick_from, simpler_unless_beaten
from fedgauge.selection.shortlist import default_models
from fedgauge.selection.tuning import Attempt, Protocol, Tuned, attempt, merit, tune
from fedgauge.training.schedules import CutShort

WITH_ID = "pooled_with_id"

Models = Callable[[Federation, int], Mapping[str, nn.Module]]
"""The models to choose from for a federation and a seed, the simplest first."""


@dataclass(frozen=True)
class Procedure:
    searches: Sequence[Search]
    """Training alone comes first, and chooses its own model."""
    averaging: Search
    """FedAvg, which chooses the model for all the others."""
    models: Models
    protocol: Protocol


@dataclass(frozen=True)
class Scored:
    pick: Pick
    personal: Predictions | None
    global_: Predictions | None

    @property
    def test(self) -> Predictions | None:
        return self.personal if self.pick.model == "personal" else self.global_


@dataclass(frozen=True)
class FoldResult:
    kinds: dict[str, str]
    """The model that each algorithm got."""
    tuned: dict[str, Tuned]
    scored: dict[str, Scored | None]
    best_global: Scored | None
    best_federated: Scored | None


def needs_validation_rows(chosen: Attempt) -> bool:
    """Clients that choose their own fine-tuning length cannot give those rows up for a refit."""
    return bool(getattr(chosen.trial.settings.get("personalization"), "per_client", False))


def refit(pick: Pick, federation: Federation) -> Trial:
    """The chosen settings and number of rounds, on more rows."""
    trial = pick.attempt.trial
    settings: dict[str, Any] = {**trial.settings, "switch": None, "evaluate_every": None}
    if (schedule := settings.get("lr_schedule", "constant")) != "constant":
        settings["lr_schedule"] = CutShort(schedule, settings["rounds"])
    settings["rounds"] = pick.rounds
    if pick.model == "global" and needs_validation_rows(pick.attempt):
        settings["personalization"] = None
    model = pick.model_for(federation) if pick.model_for else trial.model
    return replace(trial, federation=federation, model=model, settings=settings, best_round=False)


def select(procedure: Procedure, fold: Fold, seed: int) -> Plan[FoldResult]:
    searches, models, protocol = procedure.searches, procedure.models, procedure.protocol
    choosing = _without_test_rows(fold.choosing)
    problems = {
        kind: Problem(choosing, model, seed) for kind, model in models(choosing, seed).items()
    }
    own_kind, shared_kind = yield from together(
        lambda search: _choose_model(search, problems, protocol), (searches[0], procedure.averaging)
    )

    def kind_for(search: Search) -> str:
        if isinstance(search.algorithm, FedPer):
            return list(problems)[-1]  # A linear model has no body to share.
        if search.label == WITH_ID and shared_kind != "linear":
            return "mlp"  # The user's own model has no inputs for the ids.
        return own_kind if search.role == "alone" else shared_kind

    def model_for(search: Search) -> Callable[[Federation], nn.Module]:
        choices = default_models if search.label == WITH_ID else models
        return lambda federation: choices(federation, seed)[kind_for(search)]

    def follow(search: Search) -> Plan[tuple[Tuned, Scored | None]]:
        if search.label == WITH_ID:
            own = Fold(with_client_ids(fold.choosing), with_client_ids(fold.refitting), fold.tested)
            problem = Problem(
                _without_test_rows(own.choosing), model_for(search)(own.choosing), seed
            )
        else:
            own, problem = fold, problems[kind_for(search)]
        tuned = yield from tune(search, problem, protocol)
        return tuned, (yield from _score(tuned, "personal", own, model_for(search)))

    followed = yield from together(follow, searches)
    tuned = {each.search.label: each for each, _ in followed}
    scored = {each.search.label: result for each, result in followed}
    rivals = federated(tuned.values())
    best_global = None
    if leader := best((pick_from(each, "global") for each in rivals), protocol):
        own = tuned[leader.label]
        best_global = yield from _score(own, "global", fold, model_for(own.search))
    personal = [scored[each.search.label] for each in rivals]
    winner = simpler_unless_beaten(
        best_global.pick if best_global else None,
        best((each.pick for each in personal if each), protocol),
        protocol,
        len(choosing.validation.y),
    )
    finalists = [best_global, *personal]
    best_federated = next((each for each in finalists if each and each.pick is winner), None)
    kinds = {search.label: kind_for(search) for search in searches}
    return FoldResult(kinds, tuned, scored, best_global, best_federated)


def _without_test_rows(federation: Federation) -> Federation:
    return replace(federation, test=federation.test.where(False), unseen=None)


def _choose_model(search: Search, problems: Mapping[str, Problem], protocol: Protocol) -> Plan[str]:
    """The simplest model whose validation score is within the noise of the best one's."""
    if len(problems) == 1:
        return next(iter(problems))
    first = {name: values[0] for name, values in search.options.items()}
    settings = [{"lr": rate, **first} for rate in search.rates[-2:]]
    tried = yield from together(
        lambda problem: together(lambda s: attempt(search, problem, s, protocol), settings),
        problems.values(),
    )
    merits = [
        max(
            merit(each.validation(model), protocol)
            for each in attempts
            for model in ("global", "personal")
        )
        for attempts in tried
    ]
    rows = len(next(iter(problems.values())).federation.validation.y)
    enough = max(merits) - noise(max(merits), rows)
    return next((kind for kind, score in zip(problems, merits, strict=True) if score >= enough))


def _score(
    tuned: Tuned, model: Model, fold: Fold, model_for: Callable[[Federation], nn.Module]
) -> Plan[Scored | None]:
    """Refit the best setting that does not then diverge."""
    for each in tuned.ranked(model):
        pick = Pick(tuned.search.label, model, each, each.validation(model), model_for)
        (result,) = yield [
            refit(pick, fold.choosing if needs_validation_rows(each) else fold.refitting)
        ]
        if result.diverged_round is None:
            shared = result.checkpoints.get("global")
            return Scored(
                pick, result.checkpoints["personal"].test, shared.test if shared else None
            )
    return None
