"""What is known about a table before it is read, and what is found out on the way."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from fedgauge.data.federation import Origin
from fedgauge.data.tables.options import Dialect
from fedgauge.data.tables.reading.text import name_key


@dataclass
class Request:
    asked: Collection[str]
    """The columns that the caller will ask for. They show where the header is."""
    dialect: Dialect
    optional: str | None = None
    """One of the dialect's `names` that a file without a header may lack."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    checksums: dict[str, str] = field(default_factory=dict)

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(name_key, self.asked))

    def count_asked(self, row: list[str]) -> int:
        return len(self.keys.intersection(map(name_key, row)))

    def drop(self, reason: str, rows: int) -> None:
        if rows:
            self.dropped[reason] += int(rows)

    def origin(self, name: str) -> Origin:
        # The files of a folder tend to say the same thing.
        notes, warnings = (tuple(dict.fromkeys(said)) for said in (self.notes, self.warnings))
        return Origin(name, dict(self.dropped), notes, warnings, dict(self.checksums))
