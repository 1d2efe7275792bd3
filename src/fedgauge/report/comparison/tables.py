"""A comparison's tables as text, for the page and for LaTeX alike."""

from collections.abc import Mapping, Sequence

import pandas as pd
from jinja2.filters import do_filesizeformat

from fedgauge._words import counted
from fedgauge.report.comparison import wording
from fedgauge.report.comparison.wording import Entry, basis, entries, gain_meaning, score_name
from fedgauge.report.text_table import Row, TextTable
from fedgauge.verdict.sentences import (
    HEADLINES,
    Summary,
    budget_points,
    format_gain,
    format_interval,
    format_score,
    metric_name,
    second_metric,
)

_GAINS = {"Gain": "gain", "95% interval": "interval"}
"""Columns: each heading, and the key of an entry that stands under it."""
_COSTS = {
    "Rounds": "rounds",
    "Gradient evaluations": "gradient_evaluations",
    "Bytes sent": "bytes_sent",
}


def gains_table(summary: Summary) -> TextTable:
    columns = _GAINS | {"Helped": "helped", "Harmed": "harmed"}
    caption = (
        f"{gain_meaning(summary)} They are client means ({basis(summary)}). "
        "Helped and harmed are shares of the scored clients."
    )
    return _table(summary, wording.challengers(summary), columns, caption, chosen="federation")


def scores_table(summary: Summary, *, with_gains: bool = False) -> TextTable:
    columns = {
        "Personal, client mean": "score",
        "Personal, row-weighted": "row_weighted_score",
        "Personal, worst tenth": "worst_tenth",
        "Global, client mean": "global_score",
    }
    better = "higher" if summary["higher_is_better"] else "lower"
    caption = f"Scores are {score_name(summary)} ({basis(summary)}); {better} is better."
    if second := second_metric(summary):
        columns[f"{_heading(second)}, personal"] = "second_metric"
        better = "lower" if second == "log_loss" else "higher"
        caption += f" For {metric_name(second)}, {better} is."
    if with_gains:
        columns |= _GAINS
        caption += f" {gain_meaning(summary)}"
    else:
        if summary["algorithms"]["separate"].get("validation_loss") is None:
            columns["Validation, client mean"] = "validation"
        else:
            columns[f"Validation, {metric_name(summary['method']['chosen_by'])}"] = (
                "validation_loss"
            )
        caption += (
            " The client mean counts every client once, and the row-weighted mean every scored row."
            " Validation scores are of personal models; they made the choices, so they flatter."
        )
    return _table(summary, entries(summary), columns, caption)


def unseen_table(summary: Summary) -> TextTable | None:
    if not summary["unseen_clients"]:
        return None
    columns = {"Personal": "score", "Global": "global_score", **_GAINS}
    caption = (
        f"Client mean of {score_name(summary)} ({basis(summary, 'unseen')}). These clients join "
        f"after training and adapt on their own rows. {gain_meaning(summary)} They are those of "
        "the personal models."
    )
    return _table(summary, entries(summary), columns, caption, "unseen")


def metrics_table(summary: Summary) -> TextTable | None:
    names = summary["algorithms"]["separate"]["metrics"]
    if not names:
        return None
    columns = {_heading(name): name for name in names}
    caption = (
        f"Personal models, client mean ({basis(summary)}). Only {metric_name(summary['metric'])} "
        "decides the verdict. A mean leaves out the clients on whose rows its metric is undefined."
    )
    is_dealt = summary["method"]["design"] == "nested_cv" and "chosen_by" in summary["method"]
    if is_dealt and summary["metric"] in ("accuracy", "log_loss", "perplexity"):
        caption += (
            " AUC, F1 and balanced accuracy come out too low here for a small client's own model, "
            "whose guess moves between folds. To judge by one, make it the metric."
        )
    choice = [each for each in wording.challengers(summary) if each.kind == "choice"]
    listed = [each for each in choice if "metrics" in each.figures] + entries(summary)
    return _table(summary, listed, columns, caption, "metrics")


def cost_table(summary: Summary) -> TextTable:
    columns = {f"{_heading(summary['metric'])}, personal": "score", **_COSTS}
    is_refitted = summary["method"].get("refit")
    runs = "from one tuning run" if is_refitted else "from the seed with the median round"
    caption = (
        "The cost of training up to the round chosen for the personal models, summed over the "
        f"training clients, {runs}. A gradient evaluation is one batch at one "
        "client. Bytes count both directions. Tuning, final fine-tuning and the rows that pooled "
        "training would have to move are left out. Scores are client means, as above."
    )
    return _table(summary, _trained(summary), columns, caption)


def settings_table(summary: Summary) -> TextTable:
    columns = {
        "Chosen settings": "settings",
        "Engine": "engine",
        "Trials": "trials",
        "Never sampled": "never_sampled",
    }
    caption = (
        "Settings are those chosen for the personal models. "
        "Trials are the runs made in tuning. Never sampled counts the clients that took part in no "
        "round of a run. They are scored all the same, with the personal model that the "
        "algorithm gives a client that has not trained."
    )
    if any(entry.figures["at_edge"] for entry in _trained(summary)):
        caption = f"† At the edge of the values tried. {caption}"
    return _table(summary, _trained(summary), columns, caption)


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


def _table(
    summary: Summary,
    listed: Sequence[Entry],
    columns: Mapping[str, str],
    caption: str,
    within: str | None = None,
    chosen: str | None = None,
) -> TextTable:
    """The figures are each entry's own, or those `within` one of its keys."""
    rows, chosen = [], chosen or summary["recommended"]
    for at, entry in enumerate(listed):
        figures = entry.figures[within] if within else entry.figures
        if "second_metric" in columns.values():
            figures = {**figures, "second_metric": figures["metrics"][second_metric(summary)]}
        keys = () if entry.excuse else columns.values()
        fixed = {"gain": "baseline", "interval": ""} if entry.label == "separate" else {}
        cells = [fixed.get(key, _cell(figures, key, summary["metric"])) for key in keys]
        starts_group = at > 0 and entry.kind != listed[at - 1].kind
        rows.append(Row(entry.name, cells, entry.excuse, entry.label == chosen, starts_group))
    return TextTable(["Algorithm", *columns], rows, caption, ("Chosen settings", "Engine"))


def _trained(summary: Summary) -> list[Entry]:
    """References such as gradient boosting have no rounds, and so no cost or settings."""
    everyone = entries(summary)
    return [each for each in everyone if each.kind == "algorithm" or each.figures["trials"]]


def _cell(figures: Summary, key: str, metric: str) -> str:
    if (value := figures[key]) is None:
        return "n/a"
    match key:
        case "gain":
            return format_gain(value, metric)
        case "interval":
            return format_interval(value, metric)
        case "helped" | "harmed":
            # Rounding must not turn a few clients among thousands into none, or most into all.
            return "<1%" if 0 < value < 0.01 else ">99%" if 0.99 < value < 1 else f"{value:.0%}"
        case "rounds" | "gradient_evaluations" | "trials" | "never_sampled":
            return f"{value:,}"
        case "bytes_sent":
            return do_filesizeformat(value).replace("Bytes", "B")
        case "settings":
            return _settings(figures)
    return value if key == "engine" else format_score(value)


def _settings(entry: Summary) -> str:
    listed = [
        f"{name}={f'{value:g}' if isinstance(value, float) else value}"
        + "†" * (name in entry["at_edge"])
        for name, value in entry["settings"].items()
    ]
    kind = [f"{entry['model']} model"] if entry.get("model") else []
    return ", ".join([*kind, *listed]) or "none"


def _heading(metric: str) -> str:
    name = metric_name(metric)
    return name[0].upper() + name[1:]


def budgets_table(summary: Summary) -> TextTable:
    metric = summary["metric"]
    rows = [
        Row(
            f"{each['epsilon']:g}",
            [
                HEADLINES[each["verdict"]].rstrip("."),
                each["algorithm"] or "n/a",
                *map(format_score, (each["score"], each["global_score"])),
                format_gain(each["gain"], metric),
                format_interval(each["interval"], metric),
            ],
            is_chosen=each["epsilon"] == summary["privacy"]["epsilon"],
        )
        for each in budget_points(summary)
    ]
    headings = ("ε", "Verdict", "Algorithm", "Federated", "Global", "Gain", "95% interval")
    caption = (
        f"{gain_meaning(summary)} Scores are of each fold’s own choice, and the algorithm is the "
        "commonest. The rest of this report is for the budget in bold."
    )
    return TextTable(headings, rows, caption, text_columns=headings[1:3])
