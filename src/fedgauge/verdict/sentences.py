"""How sentences, tables and figures name things and write numbers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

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
    "boosting_pooled": "untuned pooled boosting",
    "boosting_alone": "gradient boosting at each client",
    "guess": "each client's majority or mean guess",
}
POOLED_BOOSTING_IS = (
    "untuned and does not see the client, so it is not the best that pooling can do"
)
FAMILY_NAMES = {
    "guess": "majority or mean guess",
    "linear": "linear model",
    "scaled": "linear model",
    "curves": "additive model",
    "boosting": "boosted trees",
    "mlp": "neural network",
}
LEAD = 3
"""So many sentences of an explanation come first: the verdict, the gain and the next step."""
_METRIC_NAMES = {"auc": "AUC", "f1": "F1", "mae": "MAE", "mse": "MSE", "r2": "R²", "rmse": "RMSE"}
_IN_POINTS = ("accuracy", "balanced_accuracy", "f1", "auc")


def federates(verdict: str) -> bool:
    return verdict.startswith("federate")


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


def format_amount(value: float, metric: str) -> str:
    size = format_gain(abs(value), metric).removeprefix("+")
    return f"{size} points" if metric in _IN_POINTS else size


def with_interval(figures: Summary, metric: str) -> str:
    unit = " points" if metric in _IN_POINTS else ""
    spread = "too few test rows for an interval"
    if figures["interval"]:
        spread = f"95% interval {format_interval(figures['interval'], metric)}"
    return f"{format_gain(figures['gain'], metric)}{unit} ({spread})"


def second_metric(summary: Summary) -> str | None:
    """Log loss stands beside a classifier's score, since it also judges the probabilities."""
    if "log_loss" not in summary["algorithms"]["separate"]["metrics"]:
        return None
    return "accuracy" if summary["metric"] == "log_loss" else "log_loss"


def family_alone(summary: Summary) -> str | None:
    """What each client fits when it trains alone, unless that is the user's own model."""
    kinds = summary["method"].get("model")
    return FAMILY_NAMES.get(kinds["alone"]) if isinstance(kinds, Mapping) else None


def budget_points(summary: Summary) -> list[Summary]:
    """Summaries of earlier releases have no such key."""
    return list((summary.get("privacy") or {}).get("by_epsilon", []))


def is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def point_text(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value_text(value)}" for key, value in values.items())
