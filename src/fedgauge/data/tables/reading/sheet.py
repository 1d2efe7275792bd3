"""Named columns of untyped cells, each row knowing where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from fedgauge._words import listed, quoted
from fedgauge.data.split import Array, Indices
from fedgauge.data.tables import limits
from fedgauge.data.tables.reading.text import TEXT, Cells, as_text, name_key
from fedgauge.data.tables.request import Request
from fedgauge.errors import FedgaugeError, unknown


@dataclass(frozen=True)
class File:
    name: str
    separator: str | None = None
    """None for formats that store numbers as numbers."""
    headerless: bool = False
    client: str = ""
    """The client that the file's name gives to its rows."""


@dataclass(frozen=True, eq=False)
class Sheet:
    columns: dict[str, Cells]
    """Cleaned text, or numbers where the source stored them as such."""
    files: tuple[File, ...]
    file_of_row: Indices
    lines: Indices
    declared_categorical: frozenset[str] = frozenset()
    is_folder: bool = False

    @classmethod
    def of(
        cls, file: File, names: Sequence[str], columns: Sequence[Cells], lines: Indices
    ) -> "Sheet":
        named: dict[str, Cells] = {}
        for position, (name, cells) in enumerate(zip(names, columns, strict=True)):
            if not name and cells.null_count == len(cells):
                continue
            name = name or f"unnamed_{position + 1}"
            if name in named:
                raise FedgaugeError(
                    f"column {position + 1} of {file.name} repeats the name {name!r}; rename it"
                )
            named[name] = cells
        return cls(named, (file,), np.zeros(len(lines), dtype=np.int64), lines)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(name_key(name), []).append(name)
        return names

    def lookup(self, name: str) -> str | None:
        """The column's name as the table spells it."""
        if name in self.columns:
            return name
        alike = self._names_by_key.get(name_key(name), [])
        return alike[0] if len(alike) == 1 else None

    def find(self, name: str, role: str) -> str:
        if (found := self.lookup(name)) is not None:
            return found
        file, names = self.files[0], list(self.columns)
        if file.headerless and names[0] == "column_1":
            raise FedgaugeError(
                f"unknown {role} column {name!r}: {file.name} has no header, so its columns are "
                f"{names[0]!r} to {names[-1]!r}; use one of those, or set names"
            )
        raise unknown(f"{role} column", name, names)

    def take(self, rows: Array) -> "Sheet":
        """The rows where this mask is true."""
        if rows.all():
            return self
        columns = {name: cells.filter(rows) for name, cells in self.columns.items()}
        file_of_row, lines = self.file_of_row[rows], self.lines[rows]
        return replace(self, columns=columns, file_of_row=file_of_row, lines=lines)

    def place(self, row: int) -> str:
        return f"row {self.lines[row]} of {self.files[self.file_of_row[row]].name}"

    def describe(self, name: str, where: Array) -> str:
        """The first of these cells of a column, as the subject of a message."""
        row = int(where.argmax())
        value = quoted(str(self.columns[name][row].as_py()))
        return f"{value} in {self.place(row)}, column {name!r},"


def stack(sheets: Sequence[Sheet], name: str, request: Request) -> Sheet:
    """The files of a folder as one sheet, their columns matched by name."""
    names: dict[str, str] = {}
    for sheet in sheets:
        for column in sheet.columns:
            distinct = len(sheet._names_by_key[name_key(column)]) > 1
            names.setdefault(column if distinct else name_key(column), column)
    limits.check_shape(name, sum(map(len, sheets)), len(names))
    columns = {}
    for column in dict.fromkeys(names.values()):
        found = [sheet.columns.get(sheet.lookup(column) or "") for sheet in sheets]
        if lacking := [s.files[0] for s, cells in zip(sheets, found, strict=True) if cells is None]:
            message = f"column {column!r} is absent from {listed([file.name for file in lacking])}"
            if any(file.headerless for file in lacking):
                raise FedgaugeError(f"{message}; files without a header need the same columns")
            request.warnings.append(f"{message}, and counts as missing there")
        if len({cells.type for cells in found if cells is not None}) > 1:
            found = [None if cells is None else as_text(cells) for cells in found]
        shared = next((cells.type for cells in found if cells is not None), TEXT)
        columns[column] = pa.concat_arrays(
            pa.nulls(len(sheet), shared) if cells is None else cells
            for sheet, cells in zip(sheets, found, strict=True)
        )
    return Sheet(
        columns,
        tuple(sheet.files[0] for sheet in sheets),
        np.repeat(np.arange(len(sheets)), [len(sheet) for sheet in sheets]),
        np.concatenate([sheet.lines for sheet in sheets]),
        frozenset().union(*(sheet.declared_categorical for sheet in sheets)),
        is_folder=True,
    )
