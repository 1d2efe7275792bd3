"""How a comparison's figures, tables and page name and order things, so that they do it alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from fedgauge._words import counted, printable
from fedgauge.verdict.sentences import REFERENCE_NAMES, Summary, gain_unit, metric_name

Tables = Mapping[str, pd.DataFrame]
MODELS = {"personal": "personal models", "global": "global model"}


@dataclass(frozen=True)
class Entry:
    label: str
    kind: Literal["choice", "algorithm", "reference"]
    figures: Summary

    @property
    def name(self) -> str:
        if self.kind == "choice":
            return "federated choice"
        names = REFERENCE_NAMES if self.kind == "reference" else {"separate": "separate (alone)"}
        return printable(names.get(self.label, self.label))

    @property
    def status(self) -> str:
        return "ok" if self.kind == "choice" else str(self.figures["status"])

    @property
    def excuse(self) -> str | None:
        """Why it has no score."""
        if self.status == "ok":
            return None
        if note := self.figures["note"]:
            return f"{self.status}: {note}"
        last = self.figures["diverged_round"]
        return f"{self.status} by round {last:,}" if last else self.status


def entries(summary: Summary) -> list[Entry]:
    """Training alone, the algorithms, then the references.

    Each group is ranked on validation rows: an order by test score would suggest a choice by it.
    """
    sign = -1 if summary["higher_is_better"] else 1

    def place(entry: Entry) -> tuple[bool, bool, bool, float]:
        score = entry.figures["validation"] if entry.kind == "algorithm" else 0
        rank = float("inf") if score is None else sign * score
        rank = (entry.kind == "algorithm" and entry.figures.get("validation_loss")) or rank
        return entry.label != "separate", entry.kind == "reference", entry.status != "ok", rank

    everyone = [
        Entry(label, "reference" if figures["role"] == "reference" else "algorithm", figures)
        for label, figures in {**summary["algorithms"], **summary["references"]}.items()
    ]
    return sorted(everyone, key=place)


def challengers(summary: Summary) -> list[Entry]:
    """All that is measured against training alone, with the verdict's own choice first."""
    others = [entry for entry in entries(summary) if entry.label != "separate"]
    if summary["federation"] is None:
        return others
    return [Entry("federation", "choice", summary["federation"]), *others]


def verdict_gains(tables: Tables) -> pd.DataFrame:
    """Each training client's gain under the federated choice, largest first, unscored last."""
    gains = tables["gains"]
    if gains.empty:
        return gains
    # The choice's rows come first, should a user also have labelled an algorithm "federation".
    own = gains[gains["algorithm"] == "federation"].drop_duplicates("client")
    return own.sort_values("gain", ascending=False, kind="stable", ignore_index=True)


def is_cross_validated(summary: Summary) -> bool:
    """If so, scores come from all folds, while curves and costs come from a typical one."""
    return bool(summary["method"]["design"] != "split")


def score_name(summary: Summary) -> str:
    rows = "held-out" if is_cross_validated(summary) else "test"
    return f"{rows} {metric_name(summary['metric'])}"


def gain_label(summary: Summary, than: str = "than alone") -> str:
    """For an axis. An error that falls is a positive gain."""
    change = "gain" if summary["higher_is_better"] else "fall"
    unit = ", points" * in_points(summary)
    return f"{change} in {score_name(summary)}{unit}\nright of 0 is better {than}"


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
