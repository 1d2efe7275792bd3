"""A study's result, point by point, as arrays of scores."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fedgauge.data.split import Array
from fedgauge.reproduction.estimates import NOTHING
from fedgauge.results.result import Result
from fedgauge.studyfile.sweep import dotted
from fedgauge.verdict.sweep import as_column


@dataclass(frozen=True)
class Point:
    """One that the study did not run is empty, and gives missing scores."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """By dotted key."""
    summary: Mapping[str, Any] = field(default_factory=dict)
    clients: pd.DataFrame | None = None
    rounds: pd.DataFrame | None = None

    def rows(self, algorithm: str, group: str = "training") -> pd.DataFrame | None:
        """Those of the `clients` table, with each distance also as a share of the global norm."""
        status = self.summary.get("algorithms", {}).get(algorithm, {}).get("status")
        if self.clients is None or self.rounds is None or status != "ok":
            return None
        own = self.clients[(self.clients.algorithm == algorithm) & (self.clients.group == group)]
        keys = ["algorithm", "seed", "round"]
        rows = own.merge(self.rounds[[*keys, "global_norm"]], on=keys)
        return rows.assign(relative_distance=rows.distance / rows.global_norm) if len(own) else None

    def values(
        self,
        algorithm: str,
        column: str,
        *,
        round: int | None = None,
        group: str = "training",
        named: str = "",
    ) -> Array:
        """`[seeds, clients]` in that round, by default the one that the study scores."""
        if (rows := self.rows(algorithm, group)) is None:
            return NOTHING
        chosen = self._scored_rounds(algorithm, column) if round is None else None
        is_wanted = rows["round"] == (round if chosen is None else rows.seed.map(chosen))
        rows = rows[is_wanted & rows.client.str.startswith(named)]
        table = rows.pivot(index="seed", columns="client", values=column)
        return table.to_numpy(dtype=float) if table.size else NOTHING

    def _scored_rounds(self, algorithm: str, column: str) -> pd.Series:
        assert self.rounds is not None
        own = self.rounds[self.rounds.algorithm == algorithm].set_index("round")
        if self.summary["method"]["round"] == "last":
            return own.index.to_series().groupby(own.seed.to_numpy()).max()
        validation = "global_validation" if column == "global_test" else "personal_validation"
        sign = 1 if self.summary["higher_is_better"] else -1
        return (sign * own[validation]).fillna(-np.inf).groupby(own.seed).idxmax()

    def personal(self, algorithm: str, **where: Any) -> Array:
        """Test accuracy in percent."""
        return 100 * self.values(algorithm, "personal_test", **where)

    def global_(self, algorithm: str, **where: Any) -> Array:
        return 100 * self.values(algorithm, "global_test", **where)

    def lead(self, algorithm: str, over: str, **where: Any) -> Array:
        """Of the personal models, in points."""
        return self.personal(algorithm, **where) - self.personal(over, **where)

    def curve(
        self, algorithm: str, column: str, *, group: str = "training", named: str = ""
    ) -> tuple[Array, Array]:
        """The evaluated rounds, and `[seeds, rounds]` of the mean over clients, times 100."""
        if (rows := self.rows(algorithm, group)) is None:
            return np.zeros(0, dtype=int), np.zeros((1, 0))
        rows = rows[rows.client.str.startswith(named)]
        table = rows.groupby(["seed", "round"])[column].mean().unstack()
        return table.columns.to_numpy(), 100 * table.to_numpy(dtype=float)

    def curves(
        self, algorithms: Iterable[str], column: str = "personal_test", **where: str
    ) -> dict[str, tuple[Array, Array]]:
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

        def own(name: str, place: int) -> pd.DataFrame:
            table = result.tables[name]
            for key, column in swept.items():
                table = table[table[key] == column[place]]
            return table

        self._points = [
            Point(
                shared | dotted(summary.get("values", {})),
                summary,
                own("clients", place),
                own("rounds", place),
            )
            for place, summary in enumerate(summaries)
        ]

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

    def axis(self, name: str) -> tuple[str, list[Any]]:
        """A setting's name in words, and its values."""
        return name.replace("_", " ").capitalize(), self.tried(name)

    def tried(self, name: str) -> list[Any]:
        """The values of a setting, in the study's order."""
        values = dict.fromkeys(_setting(point, name) for point in self._points)
        return [value for value in values if value is not None]


def _setting(point: Point, name: str) -> Any:
    keys = (f"{table}.{name}" for table in ("data", "model", "training"))
    return next((point.settings[key] for key in keys if key in point.settings), None)
