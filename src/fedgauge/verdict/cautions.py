"""Reasons to read a result with care."""

from collections.abc import Iterator

import numpy as np

from fedgauge._words import listed, quoted
from fedgauge.scoring.metrics import METRICS
from fedgauge.selection.procedure import Contender
from fedgauge.verdict.assessment import Assessment
from fedgauge.verdict.budgets import budget_cautions
from fedgauge.verdict.sentences import REFERENCE_NAMES, federates, gain_unit

_LOPSIDED = 0.8
_HIDDEN_GAP = 0.1


def cautions(assessment: Assessment) -> Iterator[str]:
    contenders = assessment.comparison.contenders.values()
    yield from _imbalance(assessment)
    if assessment.min_gain >= 1 and gain_unit(assessment.comparison.scorer.name) == "points":
        yield "No gain can reach this min_gain, which is a share: two points are 0.02."
    yield from _unscored(assessment)
    yield from _miscalibration(assessment)
    for contender in contenders:
        yield from _divergence(contender)
        yield from _idle_threshold(contender)
    yield from _weak_baseline(assessment)
    comparison = assessment.comparison
    yield from budget_cautions(assessment)
    sides = {pick.label for pick in (comparison.alone, comparison.federated) if pick}
    # The others' tuning matters only in a study, whose user sets their values and ranks them all.
    is_study = comparison.design.folds[0].refitting is None
    rivals = [each for each in contenders if each.runs and (is_study or each.label in sides)]
    yield from _edges(rivals, sides)
    is_improving = comparison.protocol.is_improving
    if unfinished := [each.label for each in rivals if is_improving(each.runs[0])]:
        yield f"Validation scores were still improving at the end for {', '.join(unfinished)}."


def _weak_baseline(assessment: Assessment) -> Iterator[str]:
    """Validation rows can mislead, above all when test rows lie further ahead in time."""
    comparison = assessment.comparison
    for label in ("guess", "boosting_alone") if federates(assessment.verdict) else ():
        own = comparison.references[label].personal if label in comparison.references else ()
        lead, gain = assessment.gain(own), assessment.gain(comparison.federated_test, own)
        if lead and gain and gain.interval and lead.mean > 0 >= gain.interval[0]:
            yield (
                f"Do not rely on this gain: {REFERENCE_NAMES[label]} scored better than the model "
                "that was chosen for training alone, and federating is not shown to beat it."
            )
            return


def _edges(rivals: list[Contender], sides: set[str]) -> Iterator[str]:
    """In full for the two sides of the verdict, and by name for the rest."""
    found, others = [], []
    for each in rivals:
        if each.tuned and (names := each.tuned.edges(setting := each.runs[0].setting)):
            values = ", ".join(f"{name} = {setting[name]:g}" for name in names)
            found += [f"{each.label} ({values})"] if each.label in sides else []
            others += [] if each.label in sides else [each.label]
    if found or others:
        yield (
            f"The best setting lies at the edge of the values tried for {', '.join(found + others)}"
            "; a value beyond it might do better."
        )


def _divergence(contender: Contender) -> Iterator[str]:
    if contender.refusal:
        did = "was left out" if contender.skipped else "ran only in part"
        yield f"{contender.label} {did}. {contender.refusal}"
    elif contender.tuned and not contender.personal:
        yield f"{contender.label} diverged at every setting tried and has no score; try a lower lr."
    if lost := max((int(each.diverged.sum()) for each in contender.personal), default=0):
        yield (
            f"{contender.label} diverged for {lost:,} of the unseen clients; its unseen scores "
            "leave them out."
        )


def _idle_threshold(contender: Contender) -> Iterator[str]:
    """A threshold that is met at once, or never, decided nothing."""
    for run in contender.runs:
        switch, budget = run.outcome.switch, run.learner.round_budget
        if switch and switch["rule"] == "threshold" and not 1 < switch["round"] < budget:
            yield f"{contender.label}, seed {run.seed}: {switch['reason']}"
            return


def _imbalance(assessment: Assessment) -> Iterator[str]:
    comparison = assessment.comparison
    repeats = comparison.federated_test or assessment.alone
    if comparison.scorer is not METRICS["classification"]["accuracy"] or not repeats:
        return
    counts = comparison.design.class_counts(repeats[0])
    commonest = counts.max() / counts.sum()
    accuracy = assessment.score(repeats)
    balanced = assessment.score(repeats, scorer=METRICS["classification"]["balanced_accuracy"])
    if accuracy and balanced and (commonest >= _LOPSIDED or accuracy - balanced >= _HIDDEN_GAP):
        yield (
            f"Accuracy hides a class imbalance: it is {accuracy:.3f}, while balanced accuracy, "
            f"which counts each of a client's classes equally, is {balanced:.3f}. Consider the "
            "metric balanced_accuracy or auc."
        )


def _miscalibration(assessment: Assessment) -> Iterator[str]:
    if (found := assessment.calibration) is None or not found.is_miscalibrated.any():
        return
    worst = int(np.where(found.is_miscalibrated, found.error, -1).argmax())
    name, slope = quoted(assessment.comparison.federation.clients[worst]), found.slope[worst]
    tilt = "" if np.isnan(slope) else f", with a slope of {slope:.2f} where 1 is right"
    yield (
        f"The advised model's probabilities are clearly off at {found.is_miscalibrated.sum():,} of "
        f"{len(found.rows):,} clients, most at {name}: {found.predicted[worst]:.1%} predicted and "
        f"{found.observed[worst]:.1%} observed{tilt}. Recalibrate before you read them as risks."
    )


def _unscored(assessment: Assessment) -> Iterator[str]:
    if not assessment.alone:
        return
    scores = assessment.by_client(assessment.alone)
    names, metric = assessment.comparison.federation.clients, assessment.comparison.scorer.name
    if missing := [names[at] for at in np.flatnonzero(np.isnan(scores))]:
        yield (
            f"{len(missing):,} of {len(scores):,} clients have no {metric}, "
            "because they have no test rows or it is undefined on them; the means leave them out: "
            f"{listed(missing, 3)}."
        )
