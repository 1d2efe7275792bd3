"""The report's tables as text, for the page and for LaTeX alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from jinja2.filters import do_filesizeformat

from fedgauge._words import counted
from fedgauge.report.comparison.entries import Entry, challengers, entries
from fedgauge.report.comparison.phrases import basis, gain_meaning, score_name
from fedgauge.report.text_table import Row, TextTable
from fedgauge.verdict.sentences import (
    Summary,
    format_gain,
    format_interval,
    format_score,
    metric_name,
)

Cell = Callable[[Mapping[str, Any]], str]


def gains_table(summary: Summary) -> TextTable:
    columns = _gain_columns(summary) | {
        "Helped": lambda entry: _share(entry["helped"]),
        "Harmed": lambda entry: _share(entry["harmed"]),
    }
    caption = (
        f"{gain_meaning(summary)} They are client means ({basis(summary)}). "
        "Helped and harmed are shares of the scored clients."
    )
    return _by_entry(challengers(summary), "federation", columns, caption)


def scores_table(summary: Summary, *, with_gains: bool = False) -> TextTable:
    columns = {
        "Personal, client mean": _score("score"),
        "Personal, row-weighted": _score("row_weighted_score"),
        "Personal, worst tenth": _score("worst_tenth"),
        "Global, client mean": _score("global_score"),
    }
    better = "higher" if summary["higher_is_better"] else "lower"
    caption = f"Scores are {score_name(summary)} ({basis(summary)}); {better} is better."
    if with_gains:
        columns |= _gain_columns(summary)
        caption += f" {gain_meaning(summary)}"
    else:
        columns["Validation, client mean"] = _score("validation")
        caption += (
            " The client mean counts every client once, and the row-weighted mean every scored row."
            " Validation scores are of personal models; they made the choices, so they flatter."
        )
    return _by_entry(entries(summary), summary["recommended"], columns, caption)


def unseen_table(summary: Summary) -> TextTable | None:
    if not summary["unseen_clients"]:
        return None
    columns = {"Personal": _score("score"), "Global": _score("global_score")}
    caption = (
        f"Client mean of {score_name(summary)} ({basis(summary, 'unseen')}). These clients join "
        f"after training and adapt on their own rows. {gain_meaning(summary)} They are those of "
        "the personal models."
    )
    columns |= _gain_columns(summary)
    return _by_entry(entries(summary), summary["recommended"], columns, caption, "unseen")


def metrics_table(summary: Summary) -> TextTable | None:
    names = summary["algorithms"]["separate"]["metrics"]
    if not names:
        return None
    columns = {_sentence_case(metric_name(name)): _score(name) for name in names}
    caption = (
        f"Personal models, client mean ({basis(summary)}). Only {metric_name(summary['metric'])} "
        "was tuned for. A mean leaves out the clients on whose rows its metric is undefined."
    )
    return _by_entry(entries(summary), summary["recommended"], columns, caption, "metrics")


def cost_table(summary: Summary) -> TextTable:
    columns: dict[str, Cell] = {
        f"{_sentence_case(metric_name(summary['metric']))}, personal": _score("score"),
        "Rounds": _count("rounds"),
        "Gradient evaluations": _count("gradient_evaluations"),
        "Bytes sent": lambda entry: _size(entry["bytes_sent"]),
    }
    runs = (
        "from one tuning run"
        if summary["method"].get("refit")
        else "from the seed with the median round"
    )
    caption = (
        "The cost of training up to the round chosen for the personal models, summed over the "
        f"training clients, {runs}. A gradient evaluation is one batch at one "
        "client. Bytes count both directions. Tuning, final fine-tuning and the rows that pooled "
        "training would have to move are left out. Scores are client means, as above."
    )
    return _by_entry(_trained(summary), summary["recommended"], columns, caption)


def settings_table(summary: Summary) -> TextTable:
    columns: dict[str, Cell] = {
        "Chosen settings": _settings,
        "Engine": lambda entry: entry["engine"] or "n/a",
        "Trials": _count("trials"),
        "Never sampled": _count("never_sampled"),
    }
    caption = (
        "Settings are those chosen for the personal models. "
        "Trials are the runs made in tuning. Never sampled counts the clients that took part in no "
        "round of a run. They are scored all the same, with the personal model that the "
        "algorithm gives a client that has not trained."
    )
    if any(entry.figures["at_edge"] for entry in _trained(summary)):
        caption = f"† At the edge of the values tried. {caption}"
    table = _by_entry(_trained(summary), summary["recommended"], columns, caption)
    return replace(table, text_columns=("Chosen settings", "Engine"))


def clients_table(
    summary: Summary, gains: pd.DataFrame, limit: int | None = None
) -> TextTable | None:
    """Beyond `limit` clients, only those at the two ends of the ranking."""
    if gains.empty:
        return None
    metric, rows = summary["metric"], []
    shown, left_out = gains, 0
    if limit is not None and len(gains) > limit:
        shown = gains.dropna(subset="gain")
        if (left_out := max(len(shown) - limit, 0)) > 0:
            shown = pd.concat([shown.head(limit // 2), shown.tail(limit - limit // 2)])
    for client in shown.itertuples():
        if client.outcome == "unscored":
            rows.append(Row(client.client, remark="n/a: no score on its rows"))
            continue
        interval = format_interval((client.gain_low, client.gain_high), metric)
        cells = (client.outcome, format_gain(client.gain, metric), interval)
        scores = map(format_score, (client.alone, client.score))
        rows.append(Row(client.client, (*cells, *scores, f"{client.test_rows:,}")))
    if left_out:
        rows.insert(len(rows) // 2, Row("…", remark=counted(left_out, "more client")))
    caption = (
        f"Each training client's {score_name(summary)}, on the rows counted. "
        f"{gain_meaning(summary)} Being shrunk, they need not be the difference of the two scores."
    )
    headings = ("Client", "Outcome", "Gain", "95% interval", "Alone", "Federated", "Rows")
    return TextTable(headings, rows, caption, ("Outcome",))


def _by_entry(
    listed: Sequence[Entry],
    chosen: str | None,
    columns: Mapping[str, Cell],
    caption: str,
    within: str | None = None,
) -> TextTable:
    rows = []
    for at, entry in enumerate(listed):
        figures = entry.figures[within] if within else entry.figures
        if entry.label == "separate":
            figures = {**figures, "is_baseline": True}
        cells = () if entry.excuse else [cell(figures) for cell in columns.values()]
        starts_group = at > 0 and entry.kind != listed[at - 1].kind
        rows.append(Row(entry.name, cells, entry.excuse, entry.label == chosen, starts_group))
    return TextTable(["Algorithm", *columns], rows, caption)


def _trained(summary: Summary) -> list[Entry]:
    """References such as gradient boosting have no rounds, and so no cost or settings."""
    everyone = entries(summary)
    return [each for each in everyone if each.kind == "algorithm" or each.figures["trials"]]


def _gain_columns(summary: Summary) -> dict[str, Cell]:
    def gain(entry: Mapping[str, Any]) -> str:
        return "baseline" if "is_baseline" in entry else format_gain(entry["gain"], metric)

    def interval(entry: Mapping[str, Any]) -> str:
        return "" if "is_baseline" in entry else format_interval(entry["interval"], metric)

    metric = summary["metric"]
    return {"Gain": gain, "95% interval": interval}


def _score(key: str) -> Cell:
    return lambda entry: format_score(entry.get(key))


def _count(key: str) -> Cell:
    return lambda entry: "n/a" if entry[key] is None else f"{entry[key]:,}"


def _share(share: float | None) -> str:
    """Rounding must not turn a few clients among thousands into none, or most into all."""
    if share is None:
        return "n/a"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _size(size: int | None) -> str:
    return "n/a" if size is None else do_filesizeformat(size).replace("Bytes", "B")


def _settings(entry: Mapping[str, Any]) -> str:
    listed = [
        f"{name}={f'{value:g}' if isinstance(value, float) else value}"
        + "†" * (name in entry["at_edge"])
        for name, value in entry["settings"].items()
    ]
    kind = [f"{entry['model']} model"] if entry.get("model") else []
    return ", ".join([*kind, *listed]) or "none"


def _sentence_case(name: str) -> str:
    return name[0].upper() + name[1:]
