"""Runs the selection procedure on every fold, and joins the folds into one comparison."""

import json
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

import numpy as np

from fedgauge.execution.plan import Plan, together
from fedgauge.scoring.metrics import Scorer
from fedgauge.selection.comparison import Comparison, Contender, Pick, Repeats
from fedgauge.selection.designs import Design
from fedgauge.selection.out_of_fold import OutOfFold
from fedgauge.selection.procedure import FoldResult, Procedure, Scored, select
from fedgauge.selection.selection import best, federated, simpler_unless_beaten, switch_curve


def compare_nested(
    design: Design, procedure: Procedure, references: Container[str], scorer: Scorer
) -> Plan[Comparison]:
    """The searches labelled in `references` are trained like the others, but shown apart."""
    protocol = procedure.protocol
    by_seed = yield from together(
        lambda seed: together(lambda fold: select(procedure, fold, seed), design.folds[seed]),
        design.folds,
    )
    results = dict(zip(design.folds, by_seed, strict=True))
    every = [result for of_seed in by_seed for result in of_seed]
    rows = OutOfFold(design)

    def tests(which: Callable[[FoldResult], Scored | None], field: str = "test") -> Repeats:
        return rows.join(lambda seed, fold: getattr(which(results[seed][fold]), field, None))

    picks, contenders = {}, {}
    for search in procedure.searches:

        def own(result: FoldResult, label: str = search.label) -> Scored | None:
            return result.scored[label]

        pick, source = _consensus(every, own)
        picks[search.label] = pick
        contenders[search.label] = Contender(
            label=search.label,
            role=search.role,
            personal=tests(own, "personal"),
            global_=tests(own, "global_"),
            validation=pick.validation if pick else None,
            tuned=source.tuned[search.label],
            runs=[pick.attempt] if pick else [],
            model=source.kinds[search.label],
        )

    rivals = [picks[tuned.search.label] for tuned in federated(every[0].tuned.values())]
    global_pick, global_source = _consensus(every, lambda result: result.best_global)
    validated = sum(len(fold.choosing.validation.y) for fold in next(iter(design.folds.values())))
    chosen = simpler_unless_beaten(global_pick, best(rivals, protocol), protocol, validated)
    kind = None
    if chosen:
        is_global = chosen is global_pick
        kind = global_source.kinds[chosen.label] if is_global else contenders[chosen.label].model
    first_fold, first = next(iter(design.folds.values()))[0], every[0]
    leaders = [each.pick for each in (first.best_federated, first.best_global) if each]
    return Comparison(
        federation=design.everything,
        scorer=scorer,
        contenders={label: each for label, each in contenders.items() if label not in references},
        references={label: each for label, each in contenders.items() if label in references},
        recommended=simpler_unless_beaten(picks["separate"], chosen, protocol, validated),
        federated=chosen,
        best_global=global_pick,
        alone=picks["separate"],
        federated_test=tests(lambda result: result.best_federated),
        global_test=tests(lambda result: result.best_global),
        switch_curve=(yield from switch_curve(leaders, first_fold.choosing)),
        method={
            "design": design.name,
            "folds": len(by_seed[0]),
            "seeds": list(design.folds),
            "refit": True,
            "model": {"federated": kind, "alone": contenders["separate"].model},
        },
        units=None if design.units is None else design.units[rows.rows],
        overlap=design.overlap,
    )


def _consensus(
    results: Sequence[FoldResult], which: Callable[[FoldResult], Scored | None]
) -> tuple[Pick | None, FoldResult]:
    """What most folds chose, with the median of their rounds and the mean of all their scores."""
    chosen = [(scored.pick, result) for result in results if (scored := which(result))]
    if len(chosen) < len(results):
        return None, next(result for result in results if which(result) is None)

    def ballot(pick: Pick, result: FoldResult) -> list[str]:
        setting = [json.dumps(item) for item in sorted(pick.attempt.setting.items())]
        return [pick.label, result.kinds[pick.label], *setting]

    votes = Counter(item for each in chosen for item in ballot(*each))

    def support(each: tuple[Pick, FoldResult]) -> tuple[int, int, float]:
        label, kind, *setting = (votes[item] for item in ballot(*each))
        return label, kind, sum(setting) / len(setting)

    most = max(map(support, chosen))
    favourites = sorted(
        (each for each in chosen if support(each) == most), key=lambda e: e[0].rounds
    )
    pick, source = favourites[len(favourites) // 2]
    scores = [each.validation for each, _ in chosen if each.validation is not None]
    return replace(pick, validation=float(np.mean(scores)) if scores else None), source
