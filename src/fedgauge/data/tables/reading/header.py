"""Finds the table among a file's rows: its header, and the titles, units and totals around it."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge._words import counted
from fedgauge.data.split import Indices, starts_of
from fedgauge.data.tables import limits
from fedgauge.data.tables.reading import text
from fedgauge.data.tables.reading.sheet import File, Sheet
from fedgauge.data.tables.request import Request
from fedgauge.errors import FedgaugeError

_TOP_ROWS = 50
# Python's strings take ten times the memory of Arrow's, so few exist at a time.
_CELLS_PER_BLOCK = 10_000
_NUMBER = re.compile(r"[-+$€£]?[.,]?\d[\d.,:/ eE+%-]*")
_TOTAL = re.compile(r"(grand )?(totals?|totale?|sum|summe|gesamt|average|mean)\b[:.]?", re.I)
# The lines that database clients and Markdown draw around a header.
_RULE = re.compile(r"[-+: ]+")


@dataclass(frozen=True)
class RawRows:
    """The rows of a text file or worksheet that are not empty, laid end to end."""

    cells: text.Cells
    starts: Indices
    lengths: Indices
    """Each row's number of cells, without the empty ones at its end."""
    written_lengths: Indices
    lines: Indices
    """The number that an editor or spreadsheet shows beside each row."""

    @classmethod
    def of(cls, name: str, numbered_rows: Iterable[tuple[int, list[str]]]) -> "RawRows":
        blocks, block, shapes = [], [], []
        for line, row in numbered_rows:
            written_length = len(row)
            while row and not row[-1].strip():
                row.pop()
            if row and not ("--" in row[-1] and _RULE.fullmatch("".join(row))):
                block += row
                shapes += [len(row), written_length, line]
            if len(block) > _CELLS_PER_BLOCK:
                blocks.append(pa.array(block, text.TEXT))
                limits.check(name, len(blocks) * _CELLS_PER_BLOCK, "cells")
                block = []
        if not shapes:
            raise FedgaugeError(f"{name} is empty; export it again")
        lengths, written_lengths, lines = np.reshape(shapes, (-1, 3)).T
        cells = pa.concat_arrays([*blocks, pa.array(block, text.TEXT)])
        return cls(cells, starts_of(lengths), lengths, written_lengths, lines)

    def row(self, index: int) -> list[str]:
        cells = self.cells.slice(self.starts[index], self.lengths[index])
        return [text.clean(cell) for cell in cells.to_pylist()]

    def column(self, position: int, rows: Indices) -> text.Cells:
        absent = self.lengths[rows] <= position
        return text.cleaned(self.cells.take(pa.array(self.starts[rows] + position, mask=absent)))


def find_table(raw: RawRows, file: File, request: Request) -> Sheet:
    top = [raw.row(index) for index in range(min(len(raw.lines), _TOP_ROWS))]
    start, has_header = _find_start(top, request)
    if start:
        request.notes.append(f"skipped {counted(start, 'row')} above the table")
    rows = np.arange(start + has_header, len(raw.lines))
    if len(top[start]) > 1:
        rows = _without_remarks(raw, rows, request)
    names = header = _header(raw, start, rows, file) if has_header else []
    if not header or (request.dialect.names and request.count_asked(header) < len(request.keys)):
        names = _supplied_names(len(header) or _usual_width(raw, rows, request), file, request)
        file = replace(file, headerless=True)
        if header:
            request.notes.append("the given names replace the header")
        elif not request.dialect.names:
            request.notes.append(f"no header: the columns are {names[0]!r} to {names[-1]!r}")
    limits.check_shape(file.name, len(rows), len(names))
    if header and len(rows) and _is_units_row(top[start + 1 :]):
        request.drop("units below the header", 1)
        rows = rows[1:]
    _check_widths(raw, rows, len(names), file)
    columns = [raw.column(position, rows) for position in range(len(names))]
    # Joining files leaves their headers among the rows.
    repeated = np.full(len(rows), has_header)
    for name, cells in zip(header, columns, strict=False):
        if name and repeated.any():
            repeated &= text.flags(pc.equal(cells, name))
    request.drop("repeated header", int(repeated.sum()))
    sheet = Sheet.of(file, names, columns, raw.lines[rows])
    return _without_totals(sheet.take(~repeated), request)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return bool(cell) and not _is_number(cell) and cell.lower() not in text.MISSING_AMONG_NUMBERS


def _find_start(top: list[list[str]], request: Request) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    filled = [sum(map(bool, row)) for row in top]
    merits = [(_count_names(row, top, request), len(row)) for row in top]
    best = merits.index(max(merits))
    if merits[best][0] and filled[best] * 2 >= max(filled):
        return best, True
    usual = Counter(map(len, top)).most_common(1)[0][0]
    start = next(
        at for at, row in enumerate(top) if filled[at] * 2 > max(filled) or len(row) == usual
    )
    first = top[start]
    if heads := _cells_above_numbers(first, top[start + 1 :]):
        return start, any(map(_is_word, first)) and all(map(_is_word, filter(None, heads)))
    numbered = any(re.fullmatch(r"column_\d+", key) for key in request.keys)
    return start, not (request.dialect.names or numbered or any(map(_is_number, first)))


def _count_names(row: list[str], top: list[list[str]], request: Request) -> int:
    """A name that recurs in its column is a value, as "spam" is in a column called spam."""
    if not (count := request.count_asked(row)) or not any(map(_is_number, row)):
        return count
    others = [other for other in top if other != row]
    once = [cell for at, cell in enumerate(row) if not _recurs(cell, at, others)]
    return request.count_asked(once)


def _recurs(cell: str, position: int, rows: list[list[str]]) -> bool:
    return any(row[position : position + 1] == [cell] for row in rows)


def _cells_above_numbers(first: list[str], below: list[list[str]]) -> list[str]:
    lead: Counter[int] = Counter()
    for row in below[:20]:
        for position, cell in enumerate(row):
            lead[position] += _is_number(cell) - 3 * _is_word(cell)
    return [first[position] if position < len(first) else "" for position in +lead]


def _is_units_row(rows: list[list[str]]) -> bool:
    if not rows or any(map(_is_number, rows[0])):
        return False
    first, below = rows[0], rows[1:]
    # One word among numbers could be a slip in a real row, whose other cells would recur.
    recurs = any(_is_word(cell) and _recurs(cell, at, below) for at, cell in enumerate(first))
    return not recurs and any(map(_is_word, _cells_above_numbers(first, below)))


def _without_remarks(raw: RawRows, rows: Indices, request: Request) -> Indices:
    end = len(rows)
    while end and raw.lengths[last := rows[end - 1]] == 1:
        if raw.written_lengths[last] > 1 and " " not in raw.row(last)[0]:
            break  # A row of data whose other cells are missing.
        end -= 1
    request.drop("remark below the table", len(rows) - end)
    return rows[:end]


def _header(raw: RawRows, start: int, rows: Indices, file: File) -> list[str]:
    """Columns beyond the last name count only if the header has room and most rows fill them."""
    names = raw.row(start)
    usual = int(np.median(raw.lengths[rows])) if len(rows) else 0
    room = raw.written_lengths[start] if file.separator else usual
    if usual == room + 1 and len(raw.column(0, rows).unique()) == len(rows) > 1:
        return ["", *names]  # R's write.table gives the row names no name.
    return names + [""] * (min(usual, room) - len(names))


def _usual_width(raw: RawRows, rows: Indices, request: Request) -> int:
    usual = int(np.bincount(raw.written_lengths[rows], minlength=1).argmax())
    longest = int(raw.lengths[rows].max(initial=0))
    return usual if usual == len(request.dialect.names) else min(usual, longest)


def _supplied_names(width: int, file: File, request: Request) -> list[str]:
    numbered = [f"column_{position + 1}" for position in range(width)]
    names = [*map(text.clean, request.dialect.names)] or numbered
    if width == len(names) - 1 and request.optional in names:
        names.remove(request.optional)
    if len(names) != width or not width:
        raise FedgaugeError(
            f"{file.name} has {counted(width, 'column')}, but names has {len(names)}; "
            "give one name for each column"
        )
    return names


def _check_widths(raw: RawRows, rows: Indices, width: int, file: File) -> None:
    short = (raw.written_lengths[rows] < width) & (file.separator is not None)
    for row in rows[short | (raw.lengths[rows] > width)][:1]:
        if (cells := int(raw.lengths[row])) < width:
            cells = int(raw.written_lengths[row])
            fix = "complete the row, or export the file again if it was cut off"
        elif file.separator is None:
            fix = f"name column {cells} or clear it"
        else:
            fix = f"put quotes around cells that contain {file.separator!r}, or name every column"
        raise FedgaugeError(
            f"row {raw.lines[row]} of {file.name} has {counted(cells, 'cell')}, "
            f"but the table has {counted(width, 'column')}; {fix}"
        )


def _without_totals(sheet: Sheet, request: Request) -> Sheet:
    """Drop closing rows that begin with a word such as "Total" found in no row above them."""
    end = len(sheet)
    while end > 1:
        cells = next((cells for cells in sheet.columns.values() if cells[end - 1].is_valid), None)
        if cells is None or not _TOTAL.fullmatch(label := cells[end - 1].as_py()):
            break
        if text.flags(pc.equal(cells[: end - 1], label)).any():
            break
        end -= 1
    request.drop("totals below the table", len(sheet) - end)
    return sheet.take(np.arange(len(sheet)) < end)
