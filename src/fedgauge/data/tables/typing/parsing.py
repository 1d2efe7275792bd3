"""Turns a sheet's cells into typed columns, inferring the type unless it is given."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Array
from fedgauge.data.tables.findings import Findings, counted, listed
from fedgauge.data.tables.options import Dialect
from fedgauge.data.tables.reading import text
from fedgauge.data.tables.reading.sheet import Sheet
from fedgauge.data.tables.reading.text import Cells
from fedgauge.data.tables.typing.ambiguity import FIRST, SECOND, UNDECIDED, Readings, verdict
from fedgauge.data.tables.typing.columns import Column, Kind, Labelled, Measured
from fedgauge.data.tables.typing.dates import read_dates
from fedgauge.data.tables.typing.numbers import read_numbers
from fedgauge.errors import FedgaugeError

_SAMPLE_ROWS = 1_000
# Squares of anything larger overflow while a column is standardized.
_LARGEST = 1e150


@dataclass(frozen=True)
class _Convention:
    """The two ways to write one kind of value, and the option that chooses between them."""

    option: str
    settings: tuple[str | bool, str | bool]
    question: str
    notes: tuple[str | None, str]
    read: Callable[[Cells], Readings]

    def choice(self, dialect: Dialect) -> int:
        setting = getattr(dialect, self.option)
        return UNDECIDED if setting is None else (FIRST if setting == self.settings[0] else SECOND)


_CONVENTIONS = {
    "number": _Convention(
        "decimal",
        (".", ","),
        "could have a decimal mark or a thousands mark; set decimal to '.' or ','",
        (None, "numbers have a decimal comma"),
        lambda cells: read_numbers(cells).readings,
    ),
    "date": _Convention(
        "day_first",
        (True, False),
        "could have the day or the month first; set day_first to true or false",
        ("dates have the day first", "dates have the month first"),
        read_dates,
    ),
}


@dataclass
class Parser:
    sheet: Sheet
    dialect: Dialect
    findings: Findings
    fallback: Dialect = field(default_factory=Dialect)
    """The conventions of an earlier table, for cells that this one leaves ambiguous."""
    seen: dict[str, set[str | bool]] = field(default_factory=dict)
    """The settings of `decimal` and `day_first` that the cells read so far called for."""
    _evidence: dict[str, Array] = field(default_factory=dict)

    def kind(self, name: str) -> Kind:
        """What most of the column's cells are."""
        cells = self.sheet.columns[name]
        if name in self.sheet.declared_categorical:
            return "category"
        if not text.is_text(cells):
            return "number"
        sample = self._measurements(_sample(cells)).drop_null()
        if not len(sample):
            sample = _sample(self._measurements(cells))
        # Counting distinct cells finds measurements of which most say "not taken".
        distinct = sample.unique()
        for kind in ("number", "date"):
            valid = _CONVENTIONS[kind].read(sample).valid
            if valid.sum() * 2 > len(sample):
                return kind
            if len(sample.filter(valid).unique()) >= max(10, 0.8 * len(distinct)):
                return kind
        return "category"

    def column(self, name: str, kind: Kind) -> Column:
        return self.labelled(name) if kind == "category" else self.measured(name, kind)

    def measured(self, name: str, kind: Kind) -> Measured:
        cells, unit = self.sheet.columns[name], ""
        if kind == "number" and not text.is_text(cells):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            cells = self._measurements(text.as_text(cells))
            if kind == "number":
                numbers = read_numbers(cells)
                readings, unit = numbers.readings, numbers.unit
            else:
                readings = read_dates(cells)
            if (odd := text.flags(cells.is_valid()) & ~readings.valid).any():
                expected = f"a {kind}" + (f" in {unit}" if unit else "")
                raise FedgaugeError(
                    f"{self.sheet.describe(name, odd)} is not {expected}; correct the cell, add "
                    "it to missing, or name the column in categorical or drop"
                )
            values = self._settle(name, kind, readings)
        if (endless := np.abs(values) > _LARGEST).any():
            self.findings.warnings.append(
                f"{self.sheet.describe(name, endless)} is infinite or too large, and counts as "
                f"missing ({counted(int(endless.sum()), 'such cell')})"
            )
        values = np.where(endless | np.isin(values, self._missing_numbers()), np.nan, values)
        return Measured(name, "date" if kind == "date" else "number", values, unit)

    def labelled(self, name: str, *, ids: bool = False) -> Labelled:
        """Labels in natural order. Among `ids`, NA is a name (Namibia) unless all are numbers."""
        cells = text.as_text(self.sheet.columns[name])
        known = text.without(cells, (*text.MISSING, *self.dialect.missing))
        if ids and not text.matches(known.drop_null(), r"[\d.]+").all():
            markers = (marker for marker in text.MISSING if marker != "na")
            known = text.without(cells, (*markers, *self.dialect.missing))
        # Spreadsheets and pandas write 12 as 12.0 once a column has a gap.
        distinct = known.dictionary_encode()
        spellings = pc.replace_substring_regex(
            distinct.dictionary, r"^(-?\d+)[.,]00?$", r"\1"
        ).to_pylist()
        codes = distinct.indices.fill_null(-1).to_numpy()
        keys = [text.label_key(spelling, self.dialect.match_case) for spelling in spellings]
        commonest: dict[str, str] = {}
        for at in np.argsort(-np.bincount(codes + 1)[1:], kind="stable"):
            commonest.setdefault(keys[at], spellings[at])
        if merged := [
            (spelling, commonest[key])
            for spelling, key in zip(spellings, keys, strict=True)
            if spelling != commonest[key]
        ]:
            self.findings.warnings.append(
                f"column {name!r} spells a value in several ways, read as one, such as "
                f"{listed(merged[0])}; set match_case if letter case tells them apart"
            )
        ordered = sorted(commonest, key=text.natural_order)
        position = {key: at for at, key in enumerate(ordered)}
        renumber = np.array([*(position[key] for key in keys), -1], dtype=np.int64)
        return Labelled(name, renumber[codes], tuple(commonest[key] for key in ordered))

    def learnt(self, dialect: Dialect) -> Dialect:
        """`dialect` with the conventions on which all cells read so far agree."""
        agreed: dict[str, Any] = {
            option: next(iter(settings))
            for option, settings in self.seen.items()
            if len(settings) == 1
        }
        return replace(dialect, **agreed)

    def _measurements(self, cells: Cells) -> Cells:
        return text.without(cells, (*text.MISSING_AMONG_NUMBERS, *self.dialect.missing))

    def _missing_numbers(self) -> list[float]:
        numbers = []
        for marker in self.dialect.missing:
            with suppress(ValueError):
                numbers.append(float(marker))
        return numbers

    def _settle(self, name: str, kind: str, readings: Readings) -> Array:
        convention, file_of_row = _CONVENTIONS[kind], self.sheet.file_of_row
        evidence = readings.evidence(file_of_row, len(self.sheet.files))
        ambiguous = readings.ambiguous
        choice = np.zeros(len(self.sheet), dtype=np.int8)
        for by_file in self._opinions(kind, readings, evidence):
            if not (undecided := ambiguous & (choice == UNDECIDED)).any():
                break
            choice = np.where(undecided, by_file(), choice)
        if (undecided := ambiguous & (choice == UNDECIDED)).any():
            raise FedgaugeError(f"{self.sheet.describe(name, undecided)} {convention.question}")
        for at, side in enumerate((FIRST, SECOND)):
            if evidence[at].any() or (choice == side).any():
                self.seen.setdefault(convention.option, set()).add(convention.settings[at])
                self.findings.notes.extend(filter(None, [convention.notes[at]]))
        return readings.values(choice)

    def _opinions(
        self, kind: str, readings: Readings, evidence: Array
    ) -> Iterator[Callable[[], Array | int]]:
        """Ways to decide ambiguous cells, the most trusted first."""
        convention, file_of_row = _CONVENTIONS[kind], self.sheet.file_of_row

        def point_decimal_in(*separators: str | None) -> Array:
            usual = np.array([file.separator in separators for file in self.sheet.files])
            has_point = np.abs(readings.first) < np.abs(readings.second)
            return np.where(usual[file_of_row] & has_point & (kind == "number"), FIRST, UNDECIDED)

        # A column that shows both conventions in one file is for the user to decide.
        consistent = ~(evidence[0] & evidence[1])[file_of_row]
        yield lambda: verdict(evidence)[file_of_row]
        yield lambda: point_decimal_in(None)
        yield lambda: convention.choice(self.dialect)
        yield lambda: verdict(self._table_evidence(kind))[file_of_row] * consistent
        yield lambda: point_decimal_in(",") * consistent
        yield lambda: verdict(self._table_evidence(kind).max(axis=1)) * consistent
        yield lambda: convention.choice(self.fallback) * consistent
        yield lambda: point_decimal_in("\t", "|", " ") * consistent

    def _table_evidence(self, kind: str) -> Array:
        if kind not in self._evidence:
            files = len(self.sheet.files)
            found = np.zeros((2, files), dtype=bool)
            for name, cells in self.sheet.columns.items():
                if text.is_text(cells) and self.kind(name) == kind:
                    readings = _CONVENTIONS[kind].read(self._measurements(cells))
                    found |= readings.evidence(self.sheet.file_of_row, files)
            self._evidence[kind] = found
        return self._evidence[kind]


def _sample(cells: Cells) -> Cells:
    filled = cells.drop_null()
    count = min(len(filled), _SAMPLE_ROWS)
    return filled.take(np.linspace(0, len(filled) - 1, count).astype(np.int64))
