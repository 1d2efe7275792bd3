"""`[sweep]`: one study for each combination of values."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedgauge.errors import FedgaugeError
from fedgauge.studyfile.spec import Study
from fedgauge.verdict.sentences import point_text, value_text

_NOT_SETTINGS = ("format", "name", "folder", "sweep")


@dataclass(frozen=True)
class Point:
    values: Mapping[str, Any]
    """One for each swept key."""
    study: Study


@dataclass(frozen=True)
class Sweep:
    """A study without `[sweep]` has no keys and one point."""

    keys: Mapping[str, list[Any]]
    points: Sequence[Point]

    def resolved(self) -> dict[str, Any]:
        """Every setting that the points share, and the sweep: a study that gives them again."""
        shared = _shared([point.study.resolved() for point in self.points])
        return shared | {"sweep": dict(self.keys)} if self.keys else shared


def _shared(tables: list[dict[str, Any]]) -> dict[str, Any]:
    shared = {}
    for key, first in tables[0].items():
        values = [table.get(key) for table in tables]
        if all(isinstance(value, dict) for value in values):
            shared[key] = _shared([table[key] for table in tables])
        elif all(value == first for value in values):
            shared[key] = first
    return shared


def dotted(table: Any) -> dict[str, Any]:
    """TOML reads `data.clients = ...` as nested tables, and `"data.clients" = ...` as one key."""
    if not isinstance(table, dict):
        raise FedgaugeError("sweep must be a table, with lines such as data.clients = [10, 30]")
    flat = {}
    for key, value in table.items():
        inner = dotted(value) if isinstance(value, dict) else {"": value}
        for rest, values in inner.items():
            if (name := f"{key}.{rest}" if rest else key) in flat:
                raise FedgaugeError(f"sweep.{name} is given twice")
            flat[name] = values
    return flat


def check_keys(keys: Mapping[str, Any]) -> None:
    for key, values in keys.items():
        if key.partition(".")[0] in _NOT_SETTINGS:
            raise FedgaugeError(f"sweep.{key}: this is no setting of a run, so it cannot be swept")
        if not isinstance(values, list) or not values:
            raise FedgaugeError(f"sweep.{key} must be a list of values to try, not {values!r}")
        try:
            json.dumps(values, allow_nan=False)
        except (TypeError, ValueError):
            raise FedgaugeError(
                f"sweep.{key} may hold finite numbers, text, lists and tables, not {values!r}"
            ) from None
        for place, value in enumerate(values):
            if value in values[:place]:
                raise FedgaugeError(f"sweep.{key} lists {value_text(value)} twice")


def place_of(values: Mapping[str, Any]) -> str:
    """The start of a message about this point."""
    return f"at {point_text(values)}: " if values else ""
