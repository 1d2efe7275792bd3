"""Typed columns: what is left of a table's cells once they are understood."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedgauge.data.split import Array, Indices

Kind = Literal["number", "date", "category"]


@dataclass(frozen=True, eq=False)
class Measured:
    """Numbers, or dates as days since 1970. NaN is missing."""

    name: str
    kind: Literal["number", "date"]
    values: Array
    unit: str = ""

    @property
    def present(self) -> Array:
        return ~np.isnan(self.values)

    def take(self, rows: Array) -> "Measured":
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class Labelled:
    """Each value is a position in `labels`, or -1 for missing."""

    name: str
    values: Indices
    labels: tuple[str, ...]
    kind: Literal["category"] = "category"

    @property
    def present(self) -> Array:
        return self.values >= 0

    def take(self, rows: Array) -> "Labelled":
        """These rows, and only the labels that they use."""
        values = self.values[rows]
        used = np.unique(values[values >= 0])
        renumber = np.full(len(self.labels) + 1, -1, dtype=np.int64)
        renumber[used] = np.arange(len(used))
        return Labelled(self.name, renumber[values], tuple(self.labels[at] for at in used))


Column = Measured | Labelled
