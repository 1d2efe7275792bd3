"""Finds the table among raw rows: its header, and the titles, units and totals around the data."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from fedgauge.data.split import Array, Indices
from fedgauge.data.tables import limits
from fedgauge.data.tables.findings import Findings, counted
from fedgauge.data.tables.reading.raw_rows import RawRows
from fedgauge.data.tables.reading.sheet import File, Sheet, numbered_name
from fedgauge.data.tables.reading.text import MISSING_AMONG_NUMBERS, Cells, cleaned, flags, name_key
from fedgauge.errors import FedgaugeError

_TOP_ROWS = 50
_NUMBER = re.compile(r"[-+$€£]?[.,]?\d[\d.,:/ eE+%-]*")
_TOTAL = re.compile(r"(grand )?(totals?|totale?|sum|summe|gesamt|average|mean)\b[:.]?", re.I)


@dataclass(frozen=True)
class Expected:
    """What is known about a header before it is found."""

    keys: frozenset[str]
    """`name_key` of each column that the caller will ask for."""
    names: tuple[str, ...] = ()
    """The columns of a file without a header."""
    optional: str | None = None
    """One of `names` that such a file may lack."""


def find_table(raw: RawRows, file: File, expected: Expected, findings: Findings) -> Sheet:
    top = [raw.row(index) for index in range(min(len(raw), _TOP_ROWS))]
    start, has_header = _find_start(top, expected)
    if start:
        findings.notes.append(f"skipped {counted(start, 'row')} above the table")
    rows = np.arange(start + has_header, len(raw))
    rows = _without_footer(raw, rows, len(top[start]), findings)
    if has_header:
        width = _width_below_header(raw, start, rows, file)
        names = top[start] + [""] * (width - len(top[start]))
    else:
        names = []
    if not has_header or (expected.names and not expected.keys <= set(map(name_key, names))):
        width = len(names) or _width_without_header(raw, rows, expected)
        names = _supplied_names(width, file, expected)
        file = replace(file, headerless=True)
        if has_header:
            findings.notes.append("the given names replace the header")
        elif not expected.names:
            findings.notes.append(f"no header: the columns are {names[0]!r} to {names[-1]!r}")
    limits.check_shape(file.name, len(rows), width)
    if has_header and len(rows) and _is_units_row(top[start + 1 :]):
        findings.drop("units below the header", 1)
        rows = rows[1:]
    _check_widths(raw, rows, width, file)
    columns = [cleaned(raw.column(position, rows)) for position in range(width)]
    sheet = Sheet.of(file, names, columns, raw.lines[rows])
    if has_header:
        repeated = _repeats(top[start], columns)
        findings.drop("repeated header", int(repeated.sum()))
        sheet = sheet.take(~repeated)
    return _without_totals(sheet, findings)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return bool(cell) and not _is_number(cell) and cell.lower() not in MISSING_AMONG_NUMBERS


def _find_start(top: list[list[str]], expected: Expected) -> tuple[int, bool]:
    """The table's first row, and whether that is a header."""
    widest = max(map(_filled, top))
    merits = [(_names_in(row, top, expected), len(row)) for row in top]
    best = merits.index(max(merits))
    if merits[best][0] and _filled(top[best]) * 2 >= widest:
        return best, True
    usual = Counter(map(len, top)).most_common(1)[0][0]
    start = next(
        index for index, row in enumerate(top) if _filled(row) * 2 > widest or len(row) == usual
    )
    first, below = top[start], top[start + 1 :]
    if numeric := _numeric_positions(below):
        return start, any(_is_word(cell) for cell in first) and not any(
            position < len(first) and not _is_word(first[position]) and first[position]
            for position in numeric
        )
    numbered = any(re.fullmatch(r"column_\d+", key) for key in expected.keys)
    return start, not (expected.names or numbered or any(map(_is_number, first)))


def _names_in(row: list[str], top: list[list[str]], expected: Expected) -> int:
    """A name that recurs in its column is a value, as "spam" is in a column called spam."""
    found = {key: at for at, cell in enumerate(row) if (key := name_key(cell)) in expected.keys}
    if any(map(_is_number, row)):
        others = [other for other in top if other != row]
        return sum(
            all(other[at : at + 1] != [row[at]] for other in others) for at in found.values()
        )
    return len(found)


def _numeric_positions(rows: list[list[str]]) -> list[int]:
    numbers: Counter[int] = Counter()
    for row in rows[:20]:
        for position, cell in enumerate(row):
            numbers[position] += _is_number(cell) - 3 * _is_word(cell)
    return [position for position, lead in numbers.items() if lead > 0]


def _is_units_row(rows: list[list[str]]) -> bool:
    first, below = rows[0] if rows else [], rows[1:]
    if any(map(_is_number, first)):
        return False
    words = [at for at in _numeric_positions(below) if at < len(first) and _is_word(first[at])]
    # One word among numbers could be a slip in a real row, whose other cells would recur.
    recurs = any(
        _is_word(cell) and row[at : at + 1] == [cell]
        for at, cell in enumerate(first)
        for row in below
    )
    return bool(words) and not recurs


def _without_footer(raw: RawRows, rows: Indices, width: int, findings: Findings) -> Indices:
    end = len(rows)
    while end and width > 1 and raw.extents[rows[end - 1]] == 1:
        remark = raw.row(rows[end - 1])[0]
        if raw.lengths[rows[end - 1]] > 1 and " " not in remark:
            break  # A row of data whose other cells are missing.
        end -= 1
    findings.drop("remark below the table", len(rows) - end)
    return rows[:end]


def _width_below_header(raw: RawRows, header: int, rows: Indices, file: File) -> int:
    """Columns beyond the last name count only if the header has room and most rows fill them."""
    usual = int(np.median(raw.extents[rows])) if len(rows) else 0
    room = raw.lengths[header] if file.separator else usual
    return int(max(raw.extents[header], min(usual, room)))


def _width_without_header(raw: RawRows, rows: Indices, expected: Expected) -> int:
    usual = int(np.bincount(raw.lengths[rows], minlength=1).argmax())
    filled = int(raw.extents[rows].max(initial=0))
    return usual if usual == len(expected.names) else min(usual, filled)


def _supplied_names(width: int, file: File, expected: Expected) -> list[str]:
    names = list(expected.names) or [numbered_name(position) for position in range(width)]
    if width == len(names) - 1 and expected.optional in names:
        names.remove(expected.optional)
    if len(names) != width or not width:
        raise FedgaugeError(
            f"{file.name} has {counted(width, 'column')}, but names has {len(names)}; "
            "give one name for each column"
        )
    return names


def _check_widths(raw: RawRows, rows: Indices, width: int, file: File) -> None:
    long = raw.extents[rows] > width
    short = (raw.lengths[rows] < width) & (file.separator is not None)
    if not (long | short).any():
        return
    first = int((long | short).argmax())
    cells = int((raw.extents if long[first] else raw.lengths)[rows[first]])
    if short[first]:
        fix = "complete the row, or export the file again if it was cut off"
    elif file.separator is None:
        fix = f"name column {cells} or clear it"
    else:
        fix = f"put quotes around cells that contain {file.separator!r}, or name every column"
    raise FedgaugeError(
        f"row {raw.lines[rows[first]]} of {file.name} has {counted(cells, 'cell')}, "
        f"but the table has {counted(width, 'column')}; {fix}"
    )


def _repeats(header: list[str], columns: list[Cells]) -> Array:
    """Rows equal to the header, as joining files leaves them."""
    same = np.ones(len(columns[0]), dtype=bool)
    for name, cells in zip(header, columns, strict=False):
        if name and same.any():
            same &= flags(pc.equal(cells, name))
    return same


def _without_totals(sheet: Sheet, findings: Findings) -> Sheet:
    """Drop closing rows that begin with a word such as "Total" found in no row above them."""
    end = len(sheet)
    while end > 1:
        filled = (cells for cells in sheet.columns.values() if cells[end - 1].is_valid)
        cells = next(filled, None)
        if cells is None or not _TOTAL.fullmatch(label := cells[end - 1].as_py()):
            break
        if flags(pc.equal(cells[: end - 1], label)).any():
            break
        end -= 1
    findings.drop("totals below the table", len(sheet) - end)
    return sheet.take(np.arange(len(sheet)) < end)
