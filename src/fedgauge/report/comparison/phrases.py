"""Words that figures, tables and the page share, so that they name things alike."""

from fedgauge.report.inspection.names import printable
from fedgauge.verdict.sentences import Summary, gain_unit, metric_name

MODELS = {"personal": "personal models", "global": "global model"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def is_cross_validated(summary: Summary) -> bool:
    """If so, scores come from all folds, while curves and costs come from a typical one."""
    return bool(summary["method"]["design"] != "split")


def scored_rows(summary: Summary) -> str:
    return "held-out" if is_cross_validated(summary) else "test"


def score_name(summary: Summary) -> str:
    return f"{scored_rows(summary)} {metric_name(summary['metric'])}"


def gain_name(summary: Summary) -> str:
    """An error that falls is a positive gain."""
    change = "gain" if summary["higher_is_better"] else "fall"
    return f"{change} in {score_name(summary)}" + ", points" * in_points(summary)


def gain_meaning(summary: Summary) -> str:
    change = "rises" if summary["higher_is_better"] else "falls"
    unit = ", in points" * in_points(summary)
    return f"Gains are {change} in {score_name(summary)} against training alone{unit}."


def in_points(summary: Summary) -> bool:
    return gain_unit(summary["metric"]) == "points"


def basis(summary: Summary, group: str = "training") -> str:
    clients = summary["clients" if group == "training" else "unseen_clients"]
    seeds = counted(len(summary["method"]["seeds"]), "seed")
    return f"{counted(clients, f'{group} client')}, {seeds}"


def choice(summary: Summary) -> str:
    federation = summary["federation"]
    return f"{printable(federation['algorithm'])}, {MODELS[federation['model']]}"
