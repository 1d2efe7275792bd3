"""Plans the comparison that `compare` makes of a table or a federation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from fedgauge._explaining import explained
from fedgauge.algorithms import Algorithm, FedPer, Pooled
from fedgauge.data import Federation
from fedgauge.execution.plan import Plan
from fedgauge.scoring.metrics import METRICS, Scorer, resolve_metric
from fedgauge.selection.comparison import Comparison
from fedgauge.selection.designs import Design
from fedgauge.selection.nested import compare_nested
from fedgauge.selection.procedure import WITH_ID, Procedure
from fedgauge.selection.references import classic_references
from fedgauge.selection.search import Problem, Search
from fedgauge.selection.shortlist import (
    EXTRA_TRIALS,
    averaging_search,
    default_models,
    default_searches,
    default_settings,
)
from fedgauge.selection.tuning import Protocol
from fedgauge.settings import Settings
from fedgauge.sites.fit_checks import form_of, try_on_sample

_MODEL_TRIALS = 4


def plan_comparison(
    design: Design,
    model: nn.Module | None,
    algorithms: Sequence[str | Algorithm] | None,
    given: Mapping[str, Any],
    *,
    with_references: bool = True,
) -> tuple[Plan[Comparison], int]:
    """The plan and about how many trials it takes. `given` holds arguments of `train`."""

    def models(federation: Federation, seed: int) -> Mapping[str, nn.Module]:
        return default_models(federation, seed) if model is None else {"given": model}

    seed, folds = next(iter(design.folds.items()))
    federation = folds[0].choosing
    problem = Problem(federation, list(models(federation, seed).values())[-1], seed)
    settings = default_settings(federation)
    searches = default_searches(algorithms, settings, given)
    averaging = averaging_search(settings, given)
    network, _ = try_on_sample(federation, problem.model, torch.device("cpu"))
    if algorithms is None and len(network.layout.layers) < 2:
        searches = [search for search in searches if not isinstance(search.algorithm, FedPer)]
    if algorithms is None and given.get("optimizer") == "adam":
        searches = [search for search in searches if search.algorithm.allows_adam]
    scorer = scorer_for(problem, searches[0])
    for search in searches:
        with explained(f"{search.label}: "):
            rehearse(search, problem)
    has_own_loss, is_regression = callable(given.get("loss")), federation.task == "regression"
    # The user's metric is written for the outputs of the user's model.
    scores_any_model = scorer in METRICS[federation.task].values() or (
        not has_own_loss
        and (is_regression or network.traits.outputs.shape[1:] == (federation.outputs,))
    )
    labels = ["pooled"]
    if (
        network.traits.inputs.is_floating_point()
        and scores_any_model
        and not has_own_loss
        and (is_regression or federation.train.y.ndim == 1)
    ):
        labels.append(WITH_ID)
    taken = {search.label for search in searches}
    extra = [
        replace(averaging, label=label, algorithm=Pooled())
        for label in labels
        if with_references and label not in taken
    ]
    protocol = Protocol(scorer.sign, trials=len(searches[0].rates) + EXTRA_TRIALS)

    procedure = Procedure([*searches, *extra], averaging, models, protocol)

    def plan() -> Plan[Comparison]:
        comparison = yield from compare_nested(
            design, procedure, {search.label for search in extra}, scorer
        )
        classic = classic_references(design, scores_any_model) if with_references else {}
        return replace(comparison, references={**comparison.references, **classic})

    each_fold = (len(searches) + len(extra)) * (protocol.budget(searches[0]) + 1) + 1
    each_fold += 2 * _MODEL_TRIALS * (model is None)
    return plan(), each_fold * len(folds) * len(design.folds) + 1


def scorer_for(problem: Problem, search: Search) -> Scorer:
    network, sample = try_on_sample(problem.federation, problem.model, torch.device("cpu"))
    task, metric = problem.federation.task, search.settings.get("metric")
    form = form_of(problem.federation, network, Settings(**search.settings))
    return resolve_metric(metric, task, network.traits.outputs, sample.y, form)


class _RehearsedError(Exception):
    """Stops a rehearsal after its first round."""


def rehearse(search: Search, problem: Problem) -> None:
    """Start a run, so that a refusal comes before hours of other algorithms' trials."""

    def stop(_: int) -> None:
        raise _RehearsedError

    trial = search.trial(problem, {"lr": min(search.rates)}, best_round=True)
    with suppress(_RehearsedError):
        trial.train(on_round=stop, local_steps=1, switch=None)
