"""Joins the comparisons at a sweep's points into one summary and one set of tidy tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fedgauge._files import FORMAT
from fedgauge._version import __version__
from fedgauge._words import counted
from fedgauge.verdict.assessment import Assessment
from fedgauge.verdict.budgets import what_epsilon_covers
from fedgauge.verdict.sentences import Summary, is_numeric, point_text, value_text
from fedgauge.verdict.summary import summarize
from fedgauge.verdict.tables import TABLES, tabulate

_ADVICE = {
    "federate_and_personalize": "federate and personalize",
    "federate": "federate",
    "too_close": "too close to call",
    "train_alone": "train alone",
}

PointResult = tuple[dict[str, Any], dict[str, pd.DataFrame]]
"""A summary and its tables."""


def assess_point(values: Mapping[str, Any], assessment: Assessment) -> PointResult:
    assessment = replace(assessment, with_calibration=False)
    own = summarize(assessment, {"name": point_text(values)})
    winner, tied = _leaders(assessment)
    tables = tabulate(assessment, own)
    labels = tables["algorithms"]["algorithm"]
    tables["algorithms"].insert(1, "winner", labels == winner)
    tables["algorithms"].insert(2, "tied", labels.isin(tied))
    del own["format"], own["version"]
    return {"values": dict(values), "winner": winner, "tied": tied, **own}, tables


def _leaders(assessment: Assessment) -> tuple[str | None, list[str]]:
    """Whose personal models validation rows rank first, and who is not shown to be worse."""
    comparison = assessment.comparison
    rivals = [
        each
        for each in comparison.contenders.values()
        if each.personal and each.validation is not None and each.role != "reference"
    ]
    # The simpler wins an exact tie, whatever the order in which a study lists them.
    rivals.sort(key=lambda each: (each.label != "separate", each.label != "fedavg", each.label))
    rivals.sort(key=lambda each: -comparison.scorer.sign * (each.validation or 0))
    if not rivals:
        return None, []
    gains = {each.label: assessment.gain(each.personal, rivals[0].personal) for each in rivals[1:]}
    tied = [name for name, g in gains.items() if not (g and g.interval) or g.interval[1] >= 0]
    return rivals[0].label, tied


def join_points(
    keys: Mapping[str, list[Any]], results: Sequence[PointResult], about: Mapping[str, Any]
) -> PointResult:
    """The tables are a comparison's, with a column for each swept key in front."""
    points, tables = [summary for summary, _ in results], {}
    swept = pd.DataFrame({key: as_column([each["values"][key] for each in points]) for key in keys})
    for name in TABLES:
        parts = [own[name] for _, own in results]
        front = swept.loc[swept.index.repeat([len(part) for part in parts])]
        body = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
        tables[name] = pd.concat([front.reset_index(drop=True), body], axis="columns")

    def if_shared(name: str) -> Any:
        return points[0][name] if all(each[name] == points[0][name] for each in points) else None

    summary = {
        "format": FORMAT,
        "version": __version__,
        "name": about["name"],
        "metric": if_shared("metric"),
        "verdict": if_shared("verdict") or "varies",
        "recommended": if_shared("recommended"),
        "explanation": _explain(points),
        "warnings": list(_warnings(points)),
        "sweep": dict(keys),
        "points": points,
        **about,
    }
    return summary, tables


def _explain(points: Sequence[Summary]) -> list[str]:
    verdicts = Counter(point["verdict"] for point in points).most_common()
    advice = "; ".join(f"{_ADVICE[verdict]} at {count:,}" for verdict, count in verdicts)
    sentences = [f"Of {counted(len(points), 'point')}: {advice}."]
    if winners := Counter(point["winner"] for point in points if point["winner"]).most_common():
        leads = ", ".join(f"{label} at {count:,}" for label, count in winners)
        clear = sum(1 for point in points if point["winner"] and not point["tied"])
        sentences += [
            f"Best on validation rows: {leads}.",
            f"Test rows show the winner to be ahead of all others at {counted(clear, 'point')}.",
        ]
    return sentences + list(filter(None, [what_epsilon_covers(*points)]))


def _warnings(points: Sequence[Summary]) -> Iterator[str]:
    """Each once, with where it applies."""
    places: dict[str, list[str]] = {}
    for point in points:
        for warning in point["warnings"]:
            places.setdefault(warning, []).append(point["name"])
    for warning, names in places.items():
        where = names[0] if len(names) == 1 else counted(len(names), "point")
        yield warning if len(names) == len(points) else f"At {where}: {warning}"


def as_column(values: list[Any]) -> list[Any]:
    is_plain = is_numeric(values) or all(isinstance(value, bool) for value in values)
    return values if is_plain else [value_text(value) for value in values]
