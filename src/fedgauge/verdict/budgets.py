"""The verdict under privacy budgets: its figures for the summary, and its sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from fedgauge.verdict.assessment import Assessment, gain_figures
from fedgauge.verdict.sentences import Summary, budget_points, federates

_FEWEST_DRAWS = 3
_WEAK = 10


def at_smallest_budget(by_budget: Sequence[Assessment]) -> Assessment:
    """At the smallest budget from which on federating wins, or else at the largest.

    Going down from the largest and stopping at the first miss keeps the chance of a false win
    that of a single verdict, however many budgets are tried.
    """
    winning = list(takewhile(lambda each: federates(each.verdict), reversed(by_budget)))
    return replace((winning or by_budget)[-1], by_budget=by_budget)


def privacy_figures(assessment: Assessment) -> dict[str, Any] | None:
    comparison = assessment.comparison
    if (privacy := comparison.protocol.privacy) is None:
        return None
    has_groups = privacy.unit == "row" and comparison.federation.train.groups is not None
    points = [_point(each) for each in assessment.by_budget or [assessment]]
    return {
        "epsilon": (epsilon := _epsilon(assessment)),
        "delta": privacy.delta,
        "unit": "group" if has_groups else privacy.unit,
        "by_epsilon": points,
        "smallest_winning_epsilon": epsilon if federates(assessment.verdict) else None,
    }


def _epsilon(assessment: Assessment) -> float:
    """The budget or, where the noise was given, the most that any run spent."""
    comparison = assessment.comparison
    if (privacy := comparison.protocol.privacy) and privacy.epsilon:
        return float(privacy.epsilon)
    tuned = (each for fold in comparison.by_fold for each in fold.tuned.values())
    return max(run.outcome.epsilon or 0.0 for each in tuned for run in each.attempts)


def _point(assessment: Assessment) -> dict[str, Any]:
    comparison = assessment.comparison
    return {
        "epsilon": _epsilon(assessment),
        "verdict": assessment.verdict,
        "algorithm": comparison.federated and comparison.federated.label,
        "score": assessment.score(comparison.federated_test),
        "global_score": assessment.score(comparison.global_test),
        **gain_figures(assessment.federation_gain),
    }


def budget_cautions(assessment: Assessment) -> Iterator[str]:
    design = assessment.comparison.design
    if assessment.comparison.protocol.privacy is None:
        return
    if (epsilon := _epsilon(assessment)) > _WEAK:
        yield f"{epsilon_text(epsilon)} is a weak guarantee, as is any above {_WEAK}."
    if max(design.folds_per_seed, len(design.seeds)) < _FEWEST_DRAWS:
        yield "The interval misses the luck of privacy's noise; test 3 folds or 3 seeds at least."
    for other in assessment.by_budget:
        lost = [k for k, c in other.comparison.contenders.items() if c.tuned and not c.personal]
        if lost and other.comparison is not assessment.comparison:
            yield f"At {epsilon_text(_epsilon(other))}, {', '.join(lost)} always diverged."


def epsilon_text(epsilon: float) -> str:
    return f"ε = {epsilon:.4g}"


def smallest_budget(summary: Summary) -> str | None:
    if len(points := budget_points(summary)) < 2:
        return None
    smallest = summary["privacy"]["smallest_winning_epsilon"]
    if smallest is None:
        found = f"Federating is not shown to win even at {epsilon_text(points[-1]['epsilon'])}."
    else:
        found = f"The smallest budget tried at which federating wins is {epsilon_text(smallest)}."
    lone = [
        p
        for p in points
        if federates(p["verdict"]) and p["epsilon"] < summary["privacy"]["epsilon"]
    ]
    if lone:
        found += (
            f" The interval clears the bar at {epsilon_text(lone[0]['epsilon'])} but not at a "
            "larger budget, so that is not counted."
        )
    return found


def under_budget(summary: Summary) -> str:
    return f" at {epsilon_text(summary['privacy']['epsilon'])}" if summary["privacy"] else ""


def what_epsilon_covers(*summaries: Summary) -> str | None:
    """Of one comparison, or of a sweep's points."""
    if not (budgets := [each["privacy"] for each in summaries if each["privacy"]]):
        return None
    deltas, units = (sorted({each[key] for each in budgets}) for key in ("delta", "unit"))
    seen = "the global models of a trusted server" if "client" in units else "the clients' updates"
    return (
        f"ε (at δ = {', '.join(f'{each:g}' for each in deltas)}) bounds what {seen} reveal "
        f"about any one {' or '.join(units)} in one training run. Row counts, scaling, tuning, "
        "scores and personal models are outside it, and the noise follows from the seed, so the "
        "saved models are not private. Training alone and the references take no noise."
    )
