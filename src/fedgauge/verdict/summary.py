"""The content of `summary.json`. It holds no timings, so a repeated study gives the same file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedgauge._files import FORMAT
from fedgauge._version import __version__
from fedgauge.scoring.metrics import METRICS
from fedgauge.scoring.predictions import Repeats
from fedgauge.selection.choosing import Pick
from fedgauge.selection.procedure import Comparison, Contender
from fedgauge.verdict import by_client
from fedgauge.verdict.assessment import Assessment, gain_figures
from fedgauge.verdict.budgets import privacy_figures
from fedgauge.verdict.cautions import cautions
from fedgauge.verdict.explanation import explain, next_step
from fedgauge.verdict.outlook import outlook


def summarize(assessment: Assessment, about: Mapping[str, Any]) -> dict[str, Any]:
    """`about` holds the name, the command and the resolved settings."""
    comparison = assessment.comparison
    federation, origin = comparison.federation, comparison.federation.origin
    recommended, advice = comparison.recommended, _pick(assessment.advice)
    summary = {
        "format": FORMAT,
        "version": __version__,
        "name": about["name"],
        "task": federation.task,
        "metric": comparison.scorer.name,
        "higher_is_better": comparison.scorer.higher_is_better,
        "clients": len(federation.clients),
        "unseen_clients": len(federation.unseen.clients) if federation.unseen else 0,
        "rows": {"read": federation.rows + sum(origin.dropped.values()), "used": federation.rows},
        "verdict": assessment.verdict,
        "explanation": [],
        "next_step": "",
        "min_gain": assessment.min_gain,
        "recommended": recommended.label if recommended else None,
        "recommendation": _pick(recommended),
        "advice": advice and advice | {"score": assessment.score(assessment.advised_test)},
        "federation": _federation(assessment),
        "personalization": {
            "global_score": assessment.score(comparison.global_test),
            **gain_figures(assessment.personalization_gain),
        },
        "privacy": privacy_figures(assessment),
        "outlook": outlook(assessment),
        "new_client": by_client.new_client(assessment),
        "calibration": by_client.calibration(assessment),
        "algorithms": {name: _entry(c, assessment) for name, c in comparison.contenders.items()},
        "references": {name: _entry(c, assessment) for name, c in comparison.references.items()},
        "warnings": [*origin.warnings, *cautions(assessment)],
        "data": {
            "name": origin.name,
            "fingerprint": federation.fingerprint,
            "checksums": dict(origin.checksums),
            "dropped": dict(origin.dropped),
            "notes": list(origin.notes),
        },
        "method": _method(comparison),
        "switch_curve": comparison.switch_curve,
        **about,
    }
    summary |= {"explanation": explain(summary), "next_step": next_step(summary)}
    return summary


def _method(comparison: Comparison) -> dict[str, Any]:
    design, protocol = comparison.design, comparison.protocol
    sides = {"federated": comparison.federated, "alone": comparison.alone}
    return {
        "design": design.name,
        "folds": design.folds_per_seed,
        "seeds": design.seeds,
        "rows_at": "one_place" if design.has_rows else "sites",
        "refit": design.folds[0].refitting is not None,
        "match": protocol.match,
        "round": "best" if protocol.best_round else "last",
        "chosen_by": (protocol.chooser.smooth or protocol.scorer).name,
        "model": {side: pick.tuned.form if pick else None for side, pick in sides.items()},
    }


def _in_rounds(pick: Pick | None) -> bool:
    return pick is not None and pick.attempt.learner.round_budget is not None


def _pick(pick: Pick | None) -> dict[str, Any] | None:
    if pick is None:
        return None
    return {
        "algorithm": pick.label,
        "model": pick.model,
        "rounds": pick.rounds,
        "in_rounds": _in_rounds(pick),
        "settings": pick.attempt.resolved,
    }


def _scores(repeats: Repeats, assessment: Assessment) -> dict[str, Any]:
    clients = None if repeats is assessment.alone else assessment.client_gains(repeats)
    unscored = None if not repeats or not assessment.alone else 0.0
    outcomes = ("helped", "harmed", "undetermined")
    by_seed = [score for each in repeats if (score := assessment.score([each])) is not None]
    built_in = METRICS[assessment.comparison.federation.task]
    own = assessment.comparison.scorer
    metrics = dict(built_in) if own in built_in.values() else {}
    if own.name != "perplexity":  # It would only repeat the log loss.
        metrics.pop("perplexity", None)
    return {
        "score": assessment.score(repeats),
        "seed_deviation": float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None,
        **gain_figures(assessment.gain(repeats)),
        **{outcome: clients.share(outcome) if clients else unscored for outcome in outcomes},
        "row_weighted_score": assessment.score(repeats, weighting="rows"),
        "worst_tenth": assessment.score(repeats, weighting="worst_tenth"),
        "metrics": {name: assessment.score(repeats, scorer=each) for name, each in metrics.items()},
        "unseen": {
            "score": assessment.score(repeats, "unseen"),
            **gain_figures(assessment.gain(repeats, group="unseen")),
        },
    }


def _federation(assessment: Assessment) -> dict[str, Any] | None:
    """The figures behind the verdict."""
    comparison = assessment.comparison
    if (chosen := comparison.federated) is None:
        return None
    clients = assessment.client_gains(comparison.federated_test)
    names = comparison.federation.clients
    harmed = [] if clients is None else list(np.argsort(clients.estimate))
    return {
        **(_pick(chosen) or {}),
        **_scores(comparison.federated_test, assessment),
        "still_improving": chosen.rounds == chosen.attempt.learner.round_budget
        and comparison.protocol.is_improving(chosen.attempt, chosen.model),
        "harmed_clients": [names[at] for at in harmed if clients and clients.high[at] < 0],
    }


def _entry(contender: Contender, assessment: Assessment) -> dict[str, Any]:
    comparison, runs, tuned = assessment.comparison, contender.runs, contender.tuned
    pick = contender.pick
    status = "skipped" if contender.skipped else "ok" if contender.personal else "diverged"
    entry = {
        "role": contender.role,
        "status": status,
        **_scores(contender.personal, assessment),
        "global_score": assessment.score(contender.global_),
        "validation": contender.validation,
        "validation_loss": -pick.merit if pick and comparison.protocol.chooser.smooth else None,
        "versus_federation": gain_figures(
            assessment.gain(contender.personal, comparison.federated_test)
        ),
        "settings": dict(runs[0].resolved) if runs else {},
        "trials": len(tuned.attempts) if tuned else None,
        "at_edge": tuned.edges(runs[0].setting) if tuned and runs else [],
        "engine": tuned.attempts[0].outcome.engine if tuned else None,
        "never_sampled": runs[0].outcome.never_sampled if runs else None,
        "switch": runs[0].outcome.switch if runs else None,
        "epsilon": runs[0].outcome.epsilon if runs else None,
        "diverged_round": None,
        "note": contender.skipped,
        "model": tuned.form if tuned else None,
        "in_rounds": _in_rounds(pick),
    }
    entry["unseen"]["global_score"] = assessment.score(contender.global_, "unseen")
    scored = pick.attempt.outcome.models["personal"] if pick else None
    for name, field in (("rounds", "round"), ("gradient_evaluations",) * 2, ("bytes_sent",) * 2):
        count = getattr(scored, field, None)
        entry[name] = None if count is None else int(count)
    if status == "diverged" and tuned:
        entry["diverged_round"] = max(each.outcome.diverged_round or 0 for each in tuned.attempts)
    return entry
