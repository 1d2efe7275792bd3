"""Runs the tests on one sample, and words what they find."""

from fedgauge import _random
from fedgauge.data.federation import Federation
from fedgauge.data.heterogeneity import Diagnosis, Measure, Scenario
from fedgauge.data.heterogeneity.disagreement import MIN_CLIENT_ROWS, Comparison, compare_rules
from fedgauge.data.heterogeneity.sample import draw_sample, leading_axes
from fedgauge.data.heterogeneity.statistics import Evidence, between_clients

# The kernel's later components are mostly noise, and each one slows every permutation.
_COMPONENTS = 32
_AMPLE_OVERLAP = 0.5
_TOO_FEW = "This takes at least two clients, one of them with several rows."


def diagnose(federation: Federation, seed: int) -> Diagnosis:
    sample, rng = draw_sample(federation, seed), _random.generator(seed, "heterogeneity tests")
    inputs = leading_axes(sample.features, _COMPONENTS, rng)
    skew = _label_skew(between_clients(sample.target, sample.client, rng))
    shift = _input_shift(
        between_clients(inputs, sample.client, rng),
        between_clients(inputs, sample.client, rng, within=sample.stratum),
    )
    comparison = compare_rules(sample, rng)
    rates = _base_rates(comparison, skew, shift)
    rules = _disagreement(comparison)
    notes = sample.notes
    if skew.status == shift.status == rules.status == "found":
        notes += (
            "Label skew and disagreement together can look like input shift, and these data "
            "cannot rule that out.",
        )
    return Diagnosis(
        *_scenario(federation, skew, shift, rates, rules),
        label_skew=skew,
        input_shift=shift,
        base_rates=rates,
        disagreement=rules,
        overlap=comparison.overlap,
        clients_measured=sample.clients,
        rows_measured=len(sample.client),
        notes=notes,
    )


def _label_skew(labels: Evidence | None) -> Measure:
    if labels is None:
        return _unknown(_TOO_FEW)
    return _judge(
        labels,
        f"Labels differ by client: the client explains {labels.effect:.1%} of their variance.",
        "The clients' labels differ no more than chance would have them.",
    )


def _input_shift(overall: Evidence | None, within_labels: Evidence | None) -> Measure:
    """Label skew shifts inputs overall, disagreement shifts them within labels; this does both."""
    if overall is None:
        return _unknown(_TOO_FEW)
    if within_labels is None and overall.significant:
        return _unknown(
            "Inputs differ, but no two clients share a label, so this cannot be told from label "
            "skew."
        )
    tests = [overall] if within_labels is None else [overall, within_labels]
    both = Evidence(min(test.effect for test in tests), max(test.p_value for test in tests))
    return _judge(
        both,
        f"Clients see different inputs, even for the same label: the client explains "
        f"{both.effect:.1%} of their variance.",
        "Inputs differ, but no more than the clients' labels explain."
        if overall.significant
        else "The clients' inputs differ no more than chance would have them.",
    )


def _base_rates(comparison: Comparison, skew: Measure, shift: Measure) -> Measure:
    if comparison.base_rates is None:
        return _unknown("Without rows to compare, label skew cannot be told from input shift.")
    absent = "At near inputs, no sign that clients favour different labels."
    if skew.status == shift.status == "found":
        absent += " The label skew may be only a result of the input shift."
    return _judge(
        comparison.base_rates,
        "Even at near inputs, clients favour different labels: an offset for each may help.",
        absent,
    )


def _disagreement(comparison: Comparison) -> Measure:
    if comparison.overlap is None:
        return _unknown(
            f"Too few rows lie with clients that have {MIN_CLIENT_ROWS} rows and two labels, or "
            "there is no second client to compare them with."
        )
    near = f"{comparison.overlap:.0%} of a client's rows lie near another client's"
    if comparison.rules is None:
        return _unknown(
            f"Only {near}. Without overlap, different rules cannot be told from different inputs."
        )
    weak = ", so the test is weak" if comparison.overlap < _AMPLE_OVERLAP else ""
    return _judge(
        comparison.rules,
        f"Clients label near inputs differently, beyond their base rates; {near}.",
        f"Base rates aside, no sign that clients label near inputs differently; {near}{weak}.",
    )


def _scenario(
    federation: Federation, skew: Measure, shift: Measure, rates: Measure, rules: Measure
) -> tuple[Scenario | None, str]:
    """The scenario in the terms of Behrens, Section 5, and what it means."""
    kinds = {"labels": "found" in (skew.status, rates.status), "inputs": shift.status == "found"}
    differing = " and ".join(kind for kind, found in kinds.items() if found)
    if federation.drift is not None and federation.drift.phases > 1:
        return "C", (
            "Training rows change over the rounds (scenario C), so no round sees what a client is "
            "scored on. The measures take all phases together."
        )
    if rules.status == "found":
        also = f" Their {differing} differ too." if differing else ""
        return "B.2", (
            "The clients disagree (scenario B.2): they label similar inputs differently, so no "
            f"single model suits them all.{also}"
        )
    if rules.status == "not identifiable":
        known = f"The clients' {differing} differ. " if differing else ""
        return None, f"{known}Whether one model can suit all clients is not identifiable here."
    if not differing:
        return "iid", "The clients look alike: no difference in labels, inputs or rule was found."
    common = f"The clients' {differing} differ, but no disagreement was found"
    offset = ", given an offset for each" if rates.status == "found" else ""
    test = federation.test  # Only where its rows lie is read.
    if test.sizes.all() and (test.starts == test.starts[0]).all():
        same = "all are scored on the same rows"
        return "A", f"{common}, and {same} (scenario A): one model is the aim."
    return "B.1", f"{common} (scenario B.1): one model may suit them all{offset}."


def _judge(evidence: Evidence, found: str, absent: str) -> Measure:
    if evidence.significant:
        return Measure("found", evidence.effect, evidence.p_value, found)
    return Measure("not found", evidence.effect, evidence.p_value, absent)


def _unknown(reason: str) -> Measure:
    return Measure("not identifiable", None, None, reason)
