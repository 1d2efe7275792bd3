"""What reading a table has to tell its user, collected on the way."""

from collections import Counter
from dataclasses import dataclass, field

from fedgauge.data.federation import Origin


@dataclass
class Findings:
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    checksums: dict[str, str] = field(default_factory=dict)

    def drop(self, reason: str, rows: int) -> None:
        if rows:
            self.dropped[reason] += int(rows)

    def origin(self, name: str) -> Origin:
        # The files of a folder tend to say the same thing.
        notes, warnings = (tuple(dict.fromkeys(said)) for said in (self.notes, self.warnings))
        return Origin(name, dict(self.dropped), notes, warnings, dict(self.checksums))
