"""The verdict in a few plain sentences, from the summary's figures."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fedgauge._words import counted, listed

Summary = Mapping[str, Any]

HEADLINES = {
    "train_alone": "Train alone.",
    "federate": "Federate.",
    "federate_and_personalize": "Federate, then personalize.",
    "too_close": "Too close to call.",
}
REFERENCE_NAMES = {
    "pooled": "pooled training",
    "pooled_with_id": "pooled training with the client id",
    "boosting_pooled": "pooled gradient boosting",
    "boosting_alone": "gradient boosting at each client",
    "guess": "each client's majority or mean guess",
}
_METRIC_NAMES = {"auc": "AUC", "f1": "F1", "mae": "MAE", "mse": "MSE", "r2": "R²", "rmse": "RMSE"}
_IN_POINTS = ("accuracy", "balanced_accuracy", "f1", "auc")
_CLIENTS_NAMED = 5


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))


def format_score(score: float | None) -> str:
    if score is None:
        return "n/a"
    if 0.01 <= abs(score) < 10 or score == 0:
        return f"{score:.3f}"
    return f"{score:,.0f}" if 1000 <= abs(score) < 1e12 else f"{score:.4g}"


def format_gain(gain: float | None, metric: str) -> str:
    """Signed; in points for metrics that run from 0 to 1."""
    if gain is None:
        return "n/a"
    if metric in _IN_POINTS:
        points = 100 * gain
        # An interval's end that rounds to zero would hide which side it is on.
        return f"{points:+.2f}" if 0 < abs(points) < 0.05 else f"{points:+.1f}"
    size = f"{abs(gain):.2g}" if 0 < abs(gain) < 0.01 else format_score(abs(gain))
    return ("-" if gain < 0 else "+") + size


def format_interval(interval: Sequence[float] | None, metric: str) -> str:
    return " to ".join(format_gain(end, metric) for end in interval) if interval else "n/a"


def gain_unit(metric: str) -> str:
    return "points" if metric in _IN_POINTS else metric_name(metric)


def explain(summary: Summary) -> list[str]:
    """The headline comes first."""
    federation = summary["federation"]
    if federation is None or federation["gain"] is None:
        return ["No verdict.", _why_no_gain(summary)]
    parts = (_gain, _what_to_do, _unfinished, _personalizing, _losers, _references)
    return [HEADLINES[summary["verdict"]], *filter(None, (part(summary) for part in parts))]


def _why_no_gain(summary: Summary) -> str:
    if summary["algorithms"]["separate"]["status"] != "ok":
        return "Training alone diverged at every setting, so there is nothing to compare with."
    if summary["federation"] is not None:
        return f"No client has a defined {metric_name(summary['metric'])} on its test rows."
    if any(each["role"] == "federated" for each in summary["algorithms"].values()):
        return "Every federated algorithm diverged; try lower learning rates."
    return "The comparison holds no federated algorithm."


def _amount(value: float, metric: str) -> str:
    size = format_gain(abs(value), metric).removeprefix("+")
    return f"{size} points" if metric in _IN_POINTS else size


def _with_interval(figures: Summary, metric: str) -> str:
    unit = " points" if metric in _IN_POINTS else ""
    spread = "too few test rows for an interval"
    if figures["interval"]:
        spread = f"95% interval {format_interval(figures['interval'], metric)}"
    return f"{format_gain(figures['gain'], metric)}{unit} ({spread})"


def _gain(summary: Summary) -> str:
    metric, federation = summary["metric"], summary["federation"]
    alone = summary["algorithms"]["separate"]["score"]
    return (
        f"Mean {metric_name(metric)} over clients is {format_score(federation['score'])} federated "
        f"and {format_score(alone)} alone, a gain of {_with_interval(federation, metric)}."
    )


def _what_to_do(summary: Summary) -> str:
    metric, federation, least = summary["metric"], summary["federation"], summary["min_gain"]
    plan = f"{federation['algorithm']} for {counted(federation['rounds'], 'round')}"
    chose_alone = summary["recommended"] == "separate"
    bar = f"the {_amount(least, metric)} that you asked for"
    if summary["verdict"] == "train_alone":
        shortfall = f"gains less than {bar}" if least else "does worse than training alone"
        aside = "" if chose_alone else " Validation rows had favoured it."
        return f"Federating, with {plan}, {shortfall}.{aside}"
    if summary["verdict"] != "too_close":
        aside = " Validation rows had favoured training alone." if chose_alone else ""
        return f"Use {plan}.{aside}"
    leaning = f"Validation rows favour {'training alone' if chose_alone else plan}."
    if federation["interval"] is None or federation["still_improving"]:
        return leaning
    low, high = federation["interval"]
    hidden = f"The data could hide a gain of up to {_amount(high, metric)}"
    if low < 0:
        return f"{hidden}, or a loss of up to {_amount(low, metric)}. {leaning}"
    return f"{hidden}, but it may be below {bar}. {leaning}" if least else f"{hidden}. {leaning}"


def _unfinished(summary: Summary) -> str | None:
    """The interval is for the rounds that were run, and sets no limit to what more could gain."""
    if summary["verdict"].startswith("federate") or not summary["federation"]["still_improving"]:
        return None
    return (
        "Federated training was still improving when its rounds ran out, so more rounds could gain "
        "more than this interval shows."
    )


def _personalizing(summary: Summary) -> str | None:
    figures, is_personal = summary["personalization"], summary["federation"]["model"] == "personal"
    if figures["gain"] is None:
        return None
    change = _with_interval(figures, summary["metric"])
    if figures["interval"] and figures["interval"][1] < 0:
        saved = " The global model is what is saved." * (summary["verdict"] == "federate")
        return f"Personalizing does harm: against the best global model it gains {change}.{saved}"
    if not summary["verdict"].startswith("federate"):
        return None
    if summary["verdict"] == "federate_and_personalize":
        return f"Personal models beat the best global model by {change}."
    if is_personal:
        return f"Personalizing is optional: against the best global model it gains {change}."
    return "One global model serves all clients; personalizing had no clear lead on validation."


def _losers(summary: Summary) -> str:
    names = summary["federation"]["harmed_clients"]
    if not names:
        return "No client is shown to lose by federating."
    some = listed(names, _CLIENTS_NAMED)
    return f"{len(names):,} of {summary['clients']:,} clients would lose by federating: {some}."


def _references(summary: Summary) -> str | None:
    """A reference is as good as the advice unless it is shown to be worse."""
    advises_alone = summary["verdict"] == "train_alone" or (
        summary["verdict"] == "too_close" and summary["recommended"] == "separate"
    )
    better: list[str] = []
    level: list[str] = []
    for label, entry in {**summary["algorithms"], **summary["references"]}.items():
        interval = (entry if advises_alone else entry["versus_federation"])["interval"]
        if entry["role"] == "reference" and interval and interval[1] >= 0:
            (better if interval[0] > 0 else level).append(REFERENCE_NAMES.get(label, label))
    groups = (("Better still", better), ("As good, within the noise", level))
    return " ".join(f"{lead}: {'; '.join(names)}." for lead, names in groups if names) or None


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def point_text(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value_text(value)}" for key, value in values.items())
