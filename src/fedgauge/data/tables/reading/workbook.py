"""Reads a sheet of an xlsx workbook."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Set
from contextlib import closing
from datetime import datetime, time
from itertools import islice
from typing import Any

from fedgauge.data.tables import limits
from fedgauge.data.tables.findings import Findings, listed
from fedgauge.data.tables.reading.raw_rows import RawRows
from fedgauge.data.tables.reading.text import name_key, number_text
from fedgauge.errors import FedgaugeError, unknown


def read_workbook(
    data: bytes, name: str, sheet: str | None, wanted: Set[str], findings: Findings
) -> RawRows:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise FedgaugeError(
            f"reading {name} needs openpyxl: pip install 'fedgauge[excel]'"
        ) from None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.check_bytes(name, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles, not values.
            with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
                chosen = _choose(book.worksheets, name, sheet, wanted)
                if len(book.worksheets) > 1:
                    findings.notes.append(f"read sheet {chosen.title!r}")
                return RawRows.of(name, enumerate(_rows(chosen), start=1))
    except FedgaugeError:
        raise
    except Exception as error:  # A damaged workbook fails in zip, XML or openpyxl's own ways.
        raise FedgaugeError(
            f"{name} is not a readable xlsx workbook ({error}); save it again as xlsx or CSV"
        ) from error


def _choose(sheets: list[Any], name: str, given: str | None, wanted: Set[str]) -> Any:
    if given is not None:
        for sheet in sheets:
            if name_key(sheet.title) == name_key(str(given)):
                return sheet
        raise unknown("sheet", given, (sheet.title for sheet in sheets))

    def merit(sheet: Any) -> tuple[bool, int]:
        named = [
            len(wanted & set(map(name_key, row))) for row in islice(_rows(sheet), 50) if any(row)
        ]
        return bool(named) and sheet.sheet_state == "visible", max(named, default=0)

    merits = [merit(sheet) for sheet in sheets]
    best = [sheet for sheet, own in zip(sheets, merits, strict=True) if own == max(merits)]
    if len(best) > 1 and max(merits)[0]:
        titles = listed([sheet.title for sheet in best])
        raise FedgaugeError(
            f"{name} has several sheets that could hold the table; set sheet to one of {titles}"
        )
    return best[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs declare a smaller sheet than they write.
    for row in sheet.iter_rows(values_only=True):
        yield [_cell_text(value) for value in row]


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return number_text(value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
