"""Words that figures, tables and the page share, so that they name things alike."""

from fedgauge._words import counted
from fedgauge.verdict.sentences import Summary, gain_unit, metric_name

MODELS = {"personal": "personal models", "global": "global model"}


def is_cross_validated(summary: Summary) -> bool:
    """If so, scores come from all folds, while curves and costs come from a typical one."""
    return bool(summary["method"]["design"] != "split")


def score_name(summary: Summary) -> str:
    rows = "held-out" if is_cross_validated(summary) else "test"
    return f"{rows} {metric_name(summary['metric'])}"


def gain_label(summary: Summary) -> str:
    """For an axis. An error that falls is a positive gain."""
    change = "gain" if summary["higher_is_better"] else "fall"
    unit = ", points" * in_points(summary)
    return f"{change} in {score_name(summary)}{unit}\nright of 0 is better than alone"


def gain_meaning(summary: Summary) -> str:
    change = "rises" if summary["higher_is_better"] else "falls"
    unit = ", in points" * in_points(summary)
    return f"Gains are {change} in {score_name(summary)} against training alone{unit}."


def in_points(summary: Summary) -> bool:
    return gain_unit(summary["metric"]) == "points"


def gain_scale(summary: Summary) -> int:
    return 100 if in_points(summary) else 1


def basis(summary: Summary, group: str = "training") -> str:
    clients = summary["clients" if group == "training" else "unseen_clients"]
    seeds = counted(len(summary["method"]["seeds"]), "seed")
    return f"{counted(clients, f'{group} client')}, {seeds}"


def choice(summary: Summary) -> str:
    federation = summary["federation"]
    return f"{federation['algorithm']}, {MODELS[federation['model']]}"
