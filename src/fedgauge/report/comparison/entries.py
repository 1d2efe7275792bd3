"""The summary's algorithms and references, named and ordered as the whole report shows them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from fedgauge._words import printable
from fedgauge.verdict.sentences import REFERENCE_NAMES, Summary

Tables = Mapping[str, pd.DataFrame]
Kind = Literal["choice", "algorithm", "reference"]


@dataclass(frozen=True)
class Entry:
    label: str
    name: str
    kind: Kind
    figures: Mapping[str, Any]

    @property
    def status(self) -> str:
        return str(self.figures.get("status", "ok"))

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
        return entry.label != "separate", entry.kind == "reference", entry.status != "ok", rank

    everyone = {**summary["algorithms"], **summary["references"]}
    return sorted((_entry(label, figures) for label, figures in everyone.items()), key=place)


def challengers(summary: Summary) -> list[Entry]:
    """All that is measured against training alone, with the verdict's own choice first."""
    others = [entry for entry in entries(summary) if entry.label != "separate"]
    if summary["federation"] is None:
        return others
    return [Entry("federation", "federated choice", "choice", summary["federation"]), *others]


def verdict_gains(tables: Tables) -> pd.DataFrame:
    """Each training client's gain under the federated choice, largest first, unscored last."""
    gains = tables["gains"]
    if gains.empty:
        return gains
    # The choice's rows come first, should a user also have labelled an algorithm "federation".
    own = gains[gains["algorithm"] == "federation"].drop_duplicates("client")
    return own.sort_values("gain", ascending=False, kind="stable", ignore_index=True)


def _entry(label: str, figures: Mapping[str, Any]) -> Entry:
    if figures["role"] == "reference":
        return Entry(label, printable(REFERENCE_NAMES.get(label, label)), "reference", figures)
    name = "separate (alone)" if label == "separate" else printable(label)
    return Entry(label, name, "algorithm", figures)
