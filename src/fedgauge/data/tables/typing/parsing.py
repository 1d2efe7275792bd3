"""Turns a sheet's cells into typed columns, inferring the type unless it is given."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge._words import counted, listed
from fedgauge.data.split import Array
from fedgauge.data.tables.options import Dialect
from fedgauge.data.tables.reading import text
from fedgauge.data.tables.reading.sheet import Sheet
from fedgauge.data.tables.request import Request
from fedgauge.data.tables.typing.columns import Kind, Labelled, Measured
from fedgauge.data.tables.typing.dates import read_dates
from fedgauge.data.tables.typing.numbers import BOUND, read_numbers
from fedgauge.errors import FedgaugeError

_SAMPLE_ROWS = 1_000
_MOST_GRADES = 20
# Squares of anything larger overflow while a column is standardized.
_LARGEST = 1e150

# 1,234 and 01/02/2024 have two readings each. A side is 1 for the first, -1 for the second, or 0.
_READERS = {"number": read_numbers, "date": read_dates}
_OPTIONS = {"number": "decimal", "date": "day_first"}
_SIDES = {".": 1, ",": -1, True: 1, False: -1, None: 0}
_QUESTIONS = {
    "number": "could have a decimal mark or a thousands mark; set decimal to '.' or ','",
    "date": "could have the day or the month first; set day_first to true or false",
}
_NOTES = {
    ",": "numbers have a decimal comma",
    True: "dates have the day first",
    False: "dates have the month first",
}


@dataclass
class Parser:
    sheet: Sheet
    request: Request
    fallback: Dialect = field(default_factory=Dialect)
    """The conventions of an earlier table, for cells that this one leaves ambiguous."""
    _seen: dict[str, set[Any]] = field(default_factory=lambda: defaultdict(set))
    _evidence: dict[str, Array] = field(default_factory=dict)

    @property
    def dialect(self) -> Dialect:
        return self.request.dialect

    def of_rows(self, rows: Array) -> "Parser":
        return replace(self, sheet=self.sheet.take(rows), _evidence={})

    def kind(self, name: str) -> Kind:
        """How to use a column: as it is written, unless its numbers are codes or grades."""
        if name in self.sheet.declared_categorical:
            return "category"
        cells, kind = self.sheet.columns[name], self.written_kind(name)
        if kind != "number" or not text.is_text(cells):
            return kind
        sample = self._sample(name).unique()
        padded = text.matches(cells.filter(pc.starts_with(cells, "0")), r"0\d+").any()
        codes = padded and not text.matches(sample, r".*[.,].*").any()  # 02134
        grades = len(sample) <= _MOST_GRADES and text.matches(sample, BOUND).any()  # 1, 2, 3+
        return "category" if codes or grades else "number"

    def written_kind(self, name: str) -> Kind:
        """What most of the column's cells are."""
        if not text.is_text(self.sheet.columns[name]):
            return "number"
        sample = self._sample(name)
        for kind in ("number", "date"):
            valid = ~np.isnan(_READERS[kind](sample)[0]).all(axis=0)
            # Counting distinct cells finds measurements of which most say "not taken".
            varied = len(sample.filter(valid).unique()) >= max(10, 0.8 * len(sample.unique()))
            if varied or valid.sum() * 2 > len(sample):
                return kind
        return "category"

    def measured(self, name: str, kind: Literal["number", "date"]) -> Measured:
        cells, unit = self.sheet.columns[name], ""
        if kind == "number" and not text.is_text(cells):
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        else:
            # Each distinct cell is read once.
            encoded = text.as_text(cells).dictionary_encode(null_encoding="encode")
            cells, of_row = self._measurements(encoded.dictionary), encoded.indices.to_numpy()
            readings, unit = _READERS[kind](cells)
            if (odd := text.flags(cells.is_valid()) & np.isnan(readings).all(axis=0)).any():
                expected = f"a {kind}" + (f" in {unit}" if unit else "")
                raise FedgaugeError(
                    f"{self.sheet.describe(name, odd[of_row])} is not {expected}; correct the "
                    "cell, add it to missing, or name the column in categorical or drop"
                )
            values = self._settle(name, kind, readings.take(of_row, axis=1))
            bounds = text.matches(cells, BOUND)[of_row]
            self.warn(name, bounds, "is a bound, and counts as that number")
        endless = np.abs(values) > _LARGEST
        self.warn(name, endless, "is infinite or too large, and counts as missing")
        # -999 in `missing` also stands for -999.0, and 9999-12-31 for that day at midnight.
        coded = [_READERS[kind](pa.array([code], text.TEXT))[0] for code in self.dialect.missing]
        markers = [second if np.isnan(first) else first for (first,), (second,) in coded]
        values = np.where(endless | np.isin(values, markers), np.nan, values)
        return Measured(name, kind, values, unit)

    def labelled(self, name: str, *, na_is_name: bool = False) -> Labelled:
        """Labels in natural order, each in its commonest spelling."""
        markers = [marker for marker in text.MISSING if marker != "na" or not na_is_name]
        cells = text.as_text(self.sheet.columns[name])
        distinct = text.without(cells, (*markers, *self.dialect.missing)).dictionary_encode()
        # Spreadsheets and pandas write 12 as 12.0 once a column has a gap.
        whole = pc.replace_substring_regex(distinct.dictionary, r"^(-?\d+)[.,]00?$", r"\1")
        spellings, codes = whole.to_pylist(), distinct.indices.fill_null(-1).to_numpy()
        keys = [text.label_key(spelling, self.dialect.match_case) for spelling in spellings]
        commonest: dict[str, str] = {}
        merged = []
        for at in np.argsort(-np.bincount(codes + 1)[1:], kind="stable"):
            if commonest.setdefault(keys[at], spellings[at]) != spellings[at]:
                merged.append((spellings[at], commonest[keys[at]]))
        if merged:
            self.request.warnings.append(
                f"column {name!r} spells a value in several ways, read as one, such as "
                f"{listed(merged[0])}; set match_case if letter case tells them apart"
            )
        ordered = sorted(commonest, key=text.natural_order)
        position = {key: at for at, key in enumerate(ordered)}
        renumber = np.array([*(position[key] for key in keys), -1], dtype=np.int64)
        return Labelled(name, renumber[codes], tuple(commonest[key] for key in ordered))

    def ids(self, name: str | None) -> Labelled:
        """Clients or groups. Without a column they are the files, and the result has no name."""
        if name is None:
            return Labelled("", self.sheet.file_of_row, tuple(f.client for f in self.sheet.files))
        ids = self.labelled(name)
        if ids.present.all() or all(label.replace(".", "").isdigit() for label in ids.labels):
            return ids
        ids = self.labelled(name, na_is_name=True)  # Namibia, or North America.
        if "NA" in ids.labels:
            self.request.warnings.append(
                f"'NA' in column {name!r} was read as a name; if wrong, add it to missing"
            )
        return ids

    def warn(self, name: str, where: Array, remark: str) -> None:
        """One warning about these cells of a column, if there are any."""
        if where.any():
            count = counted(int(where.sum()), "such cell")
            self.request.warnings.append(f"{self.sheet.describe(name, where)} {remark} ({count})")

    def learnt_dialect(self) -> Dialect:
        """The dialect with the conventions on which all cells read so far agree."""
        agreed = {option: min(seen) for option, seen in self._seen.items() if len(seen) == 1}
        return replace(self.dialect, **agreed)

    def _measurements(self, cells: text.Cells) -> text.Cells:
        return text.without(cells, (*text.MISSING_AMONG_NUMBERS, *self.dialect.missing))

    def _sample(self, name: str) -> text.Cells:
        cells = self.sheet.columns[name]
        sample = self._measurements(_spread(cells)).drop_null()
        return sample if len(sample) else _spread(self._measurements(cells))

    def _settle(self, name: str, kind: str, readings: Array) -> Array:
        """Each cell's only reading, or else the one that the table or the user calls for."""
        first, second = readings
        shown, side = self._shown(readings), np.zeros(len(first), dtype=np.int8)
        undecided = (first < second) | (first > second)
        opinions = self._opinions(kind, shown, np.abs(first) < np.abs(second))
        while undecided.any():
            if (opinion := next(opinions, None)) is None:
                raise FedgaugeError(f"{self.sheet.describe(name, undecided)} {_QUESTIONS[kind]}")
            side = np.where(undecided, opinion, side)
            undecided &= side == 0
        settings = (".", ",") if kind == "number" else (True, False)
        for setting, in_files in zip(settings, shown, strict=True):
            if in_files.any() or (side == _SIDES[setting]).any():
                self._seen[_OPTIONS[kind]].add(setting)
                self.request.notes += [_NOTES[setting]] if setting in _NOTES else []
        values: Array = np.where(np.isnan(first) | (side < 0), second, first)
        return values

    def _opinions(self, kind: str, shown: Array, has_point: Array) -> Iterator[Array | int]:
        """Sides for the ambiguous cells of a column, the most trusted first."""
        file_of_row = self.sheet.file_of_row

        def point_in(*separators: str | None) -> Array:
            usual = np.array([file.separator in separators for file in self.sheet.files])
            return np.where(usual[file_of_row] & has_point & (kind == "number"), 1, 0)

        yield (shown[0] - shown[1])[file_of_row]
        yield point_in(None)
        yield _SIDES[getattr(self.dialect, _OPTIONS[kind])]
        # A column that shows both conventions in one file is for the user to decide.
        consistent = 1 - shown.min(axis=0)[file_of_row]
        first, second = self._shown_in_table(kind)
        yield consistent * (first - second)[file_of_row]
        yield consistent * point_in(",")
        yield consistent * (first.max() - second.max())
        yield consistent * _SIDES[getattr(self.fallback, _OPTIONS[kind])]
        yield consistent * point_in("\t", "|", " ")

    def _shown(self, readings: Array) -> Array:
        """`[2, files]`: 1 where a file has a cell that only the first or second reading fits."""
        fits, shown = ~np.isnan(readings), np.zeros((2, len(self.sheet.files)), dtype=np.int8)
        for at in (0, 1):
            shown[at, self.sheet.file_of_row[fits[at] & ~fits[1 - at]]] = 1
        return shown

    def _shown_in_table(self, kind: str) -> Array:
        if kind not in self._evidence:
            self._evidence[kind] = np.zeros((2, len(self.sheet.files)), dtype=np.int8)
            for name, cells in self.sheet.columns.items():
                if text.is_text(cells) and self.kind(name) == kind:
                    self._evidence[kind] |= self._shown(_READERS[kind](cells)[0])
        return self._evidence[kind]


def _spread(cells: text.Cells) -> text.Cells:
    filled = cells.drop_null()
    return filled.take(np.linspace(0, len(filled) - 1, min(len(filled), _SAMPLE_ROWS), dtype=int))
