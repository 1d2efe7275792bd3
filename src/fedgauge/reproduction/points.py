"""A study's result, point by point, as arrays of scores."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fedgauge.data.split import Array
from fedgauge.reproduction.estimates import NOTHING
from fedgauge.results.result import Result
from fedgauge.studyfile.reading import dotted
from fedgauge.verdict.sentences import Summary
from fedgauge.verdict.sweep import as_column

Curve = tuple[Array, Array]
"""The evaluated rounds, and `[seeds, rounds]` of a mean over clients, times 100."""


@dataclass(frozen=True)
class Point:
    """One that the study did not run is empty, and gives missing scores."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key."""
    summary: Summary = field(default_factory=dict)
    rows: Mapping[tuple[str, str], pd.DataFrame] = field(default_factory=dict)
    """Those of the `clients` table, by algorithm and group. A diverged algorithm has none."""

    def values(
        self,
        algorithm: str,
        column: str,
        round: int | None = None,
        group: str = "training",
        named: str = "",
    ) -> Array:
        """`[seeds, clients]` in that round, by default the one that the study scores."""
        if (rows := self.rows.get((algorithm, group))) is None:
            return NOTHING
        model = "global" if column == "global_test" else "personal"
        is_wanted = rows[f"scores_{model}"] if round is None else rows["round"] == round
        rows = rows[is_wanted & rows.client.str.startswith(named)]
        table = rows.pivot(index="seed", columns="client", values=column)
        return table.to_numpy(dtype=float) if table.size else NOTHING

    def personal(self, algorithm: str, **where: Any) -> Array:
        """Test accuracy in percent."""
        return 100 * self.values(algorithm, "personal_test", **where)

    def global_(self, algorithm: str, **where: Any) -> Array:
        return 100 * self.values(algorithm, "global_test", **where)

    def lead(self, algorithm: str, over: str, **where: Any) -> Array:
        """Of the personal models, in points."""
        return self.personal(algorithm, **where) - self.personal(over, **where)

    def curve(self, algorithm: str, column: str, group: str = "training", named: str = "") -> Curve:
        if (rows := self.rows.get((algorithm, group))) is None:
            return np.zeros(0, dtype=int), np.zeros((1, 0))
        rows = rows[rows.client.str.startswith(named)]
        table = rows.groupby(["seed", "round"])[column].mean().unstack()
        return table.columns.to_numpy(), 100 * table.to_numpy(dtype=float)

    def curves(
        self, algorithms: Iterable[str], column: str = "personal_test", **where: str
    ) -> dict[str, Curve]:
        return {name: self.curve(name, column, **where) for name in algorithms}

    def favourite(self, algorithms: tuple[str, ...]) -> str:
        """The one that validation rows rank first."""
        entries = self.summary.get("algorithms", {})
        return max(algorithms, key=lambda name: entries.get(name, {}).get("validation") or 0)


class Points:
    def __init__(self, result: Result) -> None:
        shared = dotted(result.summary["study"])
        summaries = result.summary.get("points", [result.summary])
        swept = {
            key: as_column([summary["values"][key] for summary in summaries])
            for key in result.summary.get("sweep", {})
        }
        self._points = []
        for place, summary in enumerate(summaries):
            clients, rounds = result.tables["clients"], result.tables["rounds"]
            for key, column in swept.items():
                clients, rounds = (t[t[key] == column[place]] for t in (clients, rounds))
            settings = shared | dotted(summary.get("values", {}))
            self._points.append(Point(settings, summary, _rows(summary, clients, rounds)))

    def __iter__(self) -> Iterator[Point]:
        return iter(self._points)

    def at(self, **settings: Any) -> Point:
        """The one point with these settings, named without their tables."""
        found = [
            point
            for point in self._points
            if all(_setting(point, name) == value for name, value in settings.items())
        ]
        return found[0] if len(found) == 1 else Point()

    def by(self, *names: str) -> Callable[..., Point]:
        """`at`, as a function of the values of these settings."""
        return lambda *values: self.at(**dict(zip(names, values, strict=True)))

    def along(self, name: str, **fixed: Any) -> dict[Any, Point]:
        """By each value of a setting."""
        return {value: self.at(**{name: value}, **fixed) for value in self.tried(name)}

    def axis(self, name: str) -> tuple[str, list[Any]]:
        """A setting's name in words, and its values."""
        return name.replace("_", " ").capitalize(), self.tried(name)

    def tried(self, name: str) -> list[Any]:
        """The values of a setting, in the study's order."""
        values = dict.fromkeys(_setting(point, name) for point in self._points)
        return [value for value in values if value is not None]


def _rows(summary: Summary, clients: pd.DataFrame, rounds: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """Marks the round that scores each model, and adds distances relative to the global norm."""
    ran = [name for name, entry in summary["algorithms"].items() if entry["status"] == "ok"]
    if not ran:
        return {}
    keys = ["algorithm", "seed", "round"]
    facts, sign = rounds[[*keys, "global_norm"]].copy(), 1 if summary["higher_is_better"] else -1
    for model in ("personal", "global"):
        best = (sign * rounds[f"{model}_validation"]).fillna(-np.inf)
        merit = rounds["round"] if summary["method"]["round"] == "last" else best
        scored = merit.groupby([rounds.algorithm, rounds.seed]).idxmax()
        facts[f"scores_{model}"] = facts.index.isin(scored)
    rows = clients[clients.algorithm.isin(ran)].merge(facts, on=keys)
    rows["relative_distance"] = rows.distance / rows.global_norm
    return dict(tuple(rows.groupby(["algorithm", "group"])))


def _setting(point: Point, name: str) -> Any:
    keys = (f"{table}.{name}" for table in ("data", "model", "training"))
    return next((point.settings[key] for key in keys if key in point.settings), None)
