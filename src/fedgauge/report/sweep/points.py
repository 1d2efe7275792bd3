"""A sweep's points, arranged and worded for figures and tables."""

from typing import Any

from fedgauge.report.grid import Grid, Row
from fedgauge.report.inspection.names import printable
from fedgauge.verdict.sentences import (
    HEADLINES,
    Summary,
    format_gain,
    format_interval,
    format_score,
    gain_unit,
    metric_name,
    value_text,
)

_TIES_NAMED = 4
WINNERS = (
    "The winner is the algorithm whose personal models validation rows rank first. Another ties "
    "with it unless a paired 95% interval on test rows shows it to be worse."
)


def varied(summary: Summary) -> dict[str, list[Any]]:
    """The keys with more than one value, or else the first."""
    keys = summary["sweep"].items()
    return {key: values for key, values in keys if len(values) > 1} or dict(list(keys)[:1])


def challengers(summary: Summary) -> list[str]:
    labels = (label for point in summary["points"] for label in point["algorithms"])
    return [label for label in dict.fromkeys(labels) if label != "separate"]


def is_clear(entry: Summary) -> bool:
    """Whether the gain's interval leaves out zero."""
    return bool(entry["interval"]) and (entry["interval"][0] > 0 or entry["interval"][1] < 0)


def _row(point: Summary, keys: list[str], cells: list[str]) -> Row:
    first, *others = (printable(value_text(point["values"][key])) for key in keys)
    return Row(first, [*others, *map(printable, cells)])


def _unit(summary: Summary) -> str:
    return gain_unit(summary["metric"]) if summary["metric"] else "each point's own metric"


def winners_grid(summary: Summary) -> Grid:
    keys, rows = list(varied(summary)), []
    for point in summary["points"]:
        entry = point["algorithms"].get(point["winner"], {})
        gain = format_gain(entry.get("gain"), point["metric"])
        more = len(point["tied"]) - _TIES_NAMED
        tied = ", ".join(point["tied"][:_TIES_NAMED]) + f" and {more} more" * (more > 0)
        verdict = HEADLINES[point["verdict"]].removesuffix(".")
        if point["verdict"] == "federate" and point["federation"]["model"] == "global":
            # The other columns show personal models, which may gain nothing where this one does.
            verdict += f" (global {point['federation']['algorithm']})"
        cells = [verdict, point["winner"] or "none", format_score(entry.get("score")), gain, tied]
        rows.append(_row(point, keys, cells))
    metric = metric_name(summary["metric"]) if summary["metric"] else "score"
    caption = (
        "The verdict on federating, as a single study gives it. Then the winner's test "
        f"{metric}, and its gain over training alone in {_unit(summary)}."
    )
    headings = [*map(printable, keys), "Verdict", "Winner", "Score", "Gain", "Tied with"]
    return Grid(headings, rows, caption, [*headings[: len(keys) + 2], "Tied with"])


def gains_grid(summary: Summary) -> Grid:
    keys, labels = list(varied(summary)), challengers(summary)
    rows = []
    for point in summary["points"]:
        entries = point["algorithms"]
        gains = [_gain_text(entries.get(label), point["metric"]) for label in labels]
        rows.append(_row(point, keys, [format_score(entries["separate"]["score"]), *gains]))
    caption = (
        f"Test score alone, then each algorithm's gain over that in {_unit(summary)}, with its "
        "95% interval. Personal models, mean over training clients and seeds; positive is better."
    )
    headings = [printable(text) for text in (*keys, "Score alone", *labels)]
    return Grid(headings, rows, caption, headings[: len(keys)])


def _gain_text(entry: Summary | None, metric: str) -> str:
    if entry is None or entry["status"] != "ok":
        return entry["status"] if entry else "not run"
    return f"{format_gain(entry['gain'], metric)} ({format_interval(entry['interval'], metric)})"
