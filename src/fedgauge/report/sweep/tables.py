"""A sweep's points, arranged for its figures and worded as tables."""

from typing import Any

from fedgauge.report.text_table import Row, TextTable
from fedgauge.verdict.sentences import (
    HEADLINES,
    Summary,
    format_gain,
    format_interval,
    format_score,
    gain_unit,
    is_numeric,
    metric_name,
    value_text,
)

_TIES_NAMED = 4


def varied(summary: Summary) -> dict[str, list[Any]]:
    """The keys with more than one value, or else the first. Numbers are sorted."""
    keys = [(key, sorted(v) if is_numeric(v) else v) for key, v in summary["sweep"].items()]
    return {key: values for key, values in keys if len(values) > 1} or dict(keys[:1])


def challengers(summary: Summary) -> list[str]:
    labels = (label for point in summary["points"] for label in point["algorithms"])
    return [label for label in dict.fromkeys(labels) if label != "separate"]


def winners_table(summary: Summary, *, brief: bool = False) -> TextTable:
    """A `brief` one fits a terminal: it has no intervals, and its keys can fold between words."""
    keys, rows = list(varied(summary)), []
    for point in summary["points"]:
        choice = point["federation"] or {"gain": None, "interval": None}
        more = len(point["tied"]) - _TIES_NAMED
        cells = [
            HEADLINES[point["verdict"]].removesuffix("."),
            f"{choice['model']} {choice['algorithm']}" if point["federation"] else "none",
            _gain_text(choice, point["metric"], with_interval=not brief),
            point["winner"] or "none",
            format_score(point["algorithms"].get(point["winner"], {}).get("score")),
            ", ".join(point["tied"][:_TIES_NAMED]) + f" and {more} more" * (more > 0),
        ]
        rows.append(_row(point, keys, cells))
    metric = metric_name(summary["metric"]) if summary["metric"] else "score"
    caption = (
        "The verdict is that of a single study. It rests on the federated choice, and on its gain "
        f"over training alone in {_unit(summary)}. The winner, shown with its test {metric}, is "
        "the algorithm whose personal models validation rows rank first. Another ties with it "
        "unless a paired 95% interval on test rows shows it to be worse."
    )
    keys = [key.replace(".", " ").replace("_", " ") for key in keys] if brief else keys
    headings = [*keys, "Verdict", "Federated choice", "Gain", "Winner", "Score", "Tied with"]
    return TextTable(headings, rows, caption, [h for h in headings if h not in ("Gain", "Score")])


def gains_table(summary: Summary) -> TextTable:
    keys, labels, rows = list(varied(summary)), challengers(summary), []
    for point in summary["points"]:
        entries = (point["algorithms"].get(label, {"status": "not run"}) for label in labels)
        gains = [
            _gain_text(entry, point["metric"]) if entry["status"] == "ok" else entry["status"]
            for entry in entries
        ]
        alone = format_score(point["algorithms"]["separate"]["score"])
        rows.append(_row(point, keys, [alone, *gains]))
    caption = (
        f"Test score alone, then each algorithm's gain over that in {_unit(summary)}, with its "
        "95% interval. Personal models, mean over training clients and seeds; positive is better."
    )
    return TextTable([*keys, "Score alone", *labels], rows, caption, keys)


def _row(point: Summary, keys: list[str], cells: list[str]) -> Row:
    first, *others = (value_text(point["values"][key]) for key in keys)
    return Row(first, [*others, *cells])


def _unit(summary: Summary) -> str:
    return gain_unit(summary["metric"]) if summary["metric"] else "each point's own metric"


def _gain_text(entry: Summary, metric: str, with_interval: bool = True) -> str:
    gain, interval = format_gain(entry["gain"], metric), format_interval(entry["interval"], metric)
    return f"{gain} ({interval})" if with_interval and entry["gain"] is not None else gain
