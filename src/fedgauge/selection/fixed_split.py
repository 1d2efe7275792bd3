"""A comparison on the federation's own split: tune on the first seed, then repeat on the rest.

Seeds change the starting weights, the batches and the sampled clients, but never the split, so no
row that helped to choose a setting is ever a test row.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fedgauge.data import Federation
from fedgauge.errors import FedgaugeError
from fedgauge.execution.plan import Plan, together
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Model
from fedgauge.selection.comparison import Comparison, Contender, Pick, Repeats
from fedgauge.selection.designs import shared_test_rows
from fedgauge.selection.search import Problem, Search
from fedgauge.selection.selection import best, federated, pick_from, switch_curve, typical
from fedgauge.selection.tuning import Attempt, Protocol, Tuned, attempt, tune


def expected_trials(searches: Sequence[Search], seeds: int, protocol: Protocol) -> int:
    with_probes = 1 if protocol.match == "rounds" else 3
    return with_probes * (
        sum(protocol.budget(search) + seeds - 1 for search in searches) + seeds - 1
    )


def check_split(federation: Federation) -> None:
    if not federation.test.sizes.any():
        raise FedgaugeError("the data has no test rows, so there is nothing to score")
    if not federation.validation.sizes.any():
        raise FedgaugeError("the data has no validation rows, which tuning and choosing need")


def compare_on_split(
    searches: Sequence[Search], problems: Sequence[Problem], protocol: Protocol, scorer: Scorer
) -> Plan[Comparison]:
    federation = problems[0].federation
    all_tuned = yield from together(lambda search: tune(search, problems[0], protocol), searches)
    all_runs = yield from together(lambda tuned: _repeat(tuned, "personal", problems), all_tuned)
    contenders = {
        tuned.search.label: Contender(
            label=tuned.search.label,
            role=tuned.search.role,
            personal=_tests(runs, "personal"),
            global_=_tests(runs, "global"),
            validation=_validation(runs, "personal"),
            tuned=tuned,
            runs=runs,
        )
        for tuned, runs in zip(all_tuned, all_runs, strict=True)
    }

    def as_pick(label: str, model: Model, runs: Sequence[Attempt]) -> Pick | None:
        return Pick(label, model, typical(runs, model), _validation(runs, model)) if runs else None

    rivals = {tuned.search.label: tuned for tuned in federated(all_tuned)}
    global_pick, global_runs = None, []
    if leader := best((pick_from(tuned, "global") for tuned in rivals.values()), protocol):
        global_runs = yield from _repeat(rivals[leader.label], "global", problems)
        global_pick = as_pick(leader.label, "global", global_runs)
    personal = [as_pick(label, "personal", contenders[label].runs) for label in rivals]
    chosen = best([global_pick, *personal], protocol)
    global_test = _tests(global_runs, "global")
    is_personal = chosen is not None and chosen.model == "personal"
    alone = as_pick("separate", "personal", contenders["separate"].runs)
    return Comparison(
        federation=federation,
        scorer=scorer,
        contenders=contenders,
        recommended=best([alone, chosen], protocol),
        federated=chosen,
        best_global=global_pick,
        alone=alone,
        switch_curve=(yield from switch_curve([chosen, global_pick, *personal], federation)),
        federated_test=contenders[chosen.label].personal if chosen and is_personal else global_test,
        global_test=global_test,
        method={
            "design": "split",
            "seeds": [problem.seed for problem in problems],
            "match": protocol.match,
            "round": "best" if protocol.best_round else "last",
        },
        units=shared_test_rows(federation),
    )


def _repeat(tuned: Tuned, model: Model, problems: Sequence[Problem]) -> Plan[list[Attempt]]:
    """The best setting that diverges on no seed."""
    for first in tuned.ranked(model):
        others = yield from together(
            partial(attempt, tuned.search, setting=first.setting, protocol=tuned.protocol),
            problems[1:],
        )
        if all(other.result.diverged_round is None for other in others):
            return [first, *others]
        tuned.attempts.extend(other for other in others if other.result.diverged_round is not None)
    return []


def _tests(runs: Sequence[Attempt], model: Model) -> Repeats:
    checkpoints = [run.result.checkpoints.get(model) for run in runs]
    return [each.test for each in checkpoints if each and each.test]


def _validation(runs: Sequence[Attempt], model: Model) -> float | None:
    scores = [score for run in runs if (score := run.validation(model)) is not None]
    return float(np.mean(scores)) if scores else None
