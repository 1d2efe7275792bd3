"""Reads a sheet of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time, timedelta
from itertools import islice
from typing import Any

from fedgauge._words import listed
from fedgauge.data.tables import limits
from fedgauge.data.tables.reading.header import RawRows
from fedgauge.data.tables.reading.text import name_key, number_text
from fedgauge.data.tables.request import Request
from fedgauge.errors import FedgaugeError, unknown

# openpyxl shows these only when it holds every cell as an object, so they come from the XML.
_MERGED = re.compile(r'<mergeCell ref="(\w+:\w+)"')
_FORMULA = re.compile(r'<c r="([A-Z]+(\d+))"([^>]*)><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')


def read_workbook(data: bytes, name: str, request: Request) -> RawRows:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise FedgaugeError(f"{name} needs openpyxl: pip install 'fedgauge[excel]'") from None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles, not values.
            limits.check(name, sum(member.file_size for member in archive.infolist()), "bytes")
            with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book:
                sheet = _choose(book.worksheets, name, request)
                if len(book.worksheets) > 1:
                    request.notes.append(f"read sheet {sheet.title!r}")
                xml = archive.read(sheet._worksheet_path).decode(errors="replace")
                _check_formulas(xml, name, request)
                return RawRows.of(name, _unmerged(_rows(sheet), _MERGED.findall(xml)))
    except FedgaugeError:
        raise
    except Exception as error:  # A damaged workbook fails in zip, XML or openpyxl's own ways.
        raise FedgaugeError(
            f"{name} is not a readable xlsx workbook ({error}); unpack it if it is a zip archive, "
            "or save it again as xlsx or CSV"
        ) from error


def _choose(sheets: list[Any], name: str, request: Request) -> Any:
    if (title := request.dialect.sheet) is not None:
        for sheet in sheets:
            if name_key(sheet.title) == name_key(str(title)):
                return sheet
        raise unknown("sheet", title, (sheet.title for sheet in sheets))

    def merit(sheet: Any) -> tuple[bool, int]:
        named = [request.count_asked(row) for row in islice(_rows(sheet), 50) if any(row)]
        return bool(named) and sheet.sheet_state == "visible", max(named, default=0)

    merits = [merit(sheet) for sheet in sheets]
    best = [sheet for sheet, own in zip(sheets, merits, strict=True) if own == max(merits)]
    if len(best) > 1 and max(merits)[0]:
        titles = listed([sheet.title for sheet in best])
        raise FedgaugeError(
            f"{name} has several sheets that could hold the table; set sheet to one of {titles}"
        )
    return best[0]


def _check_formulas(xml: str, name: str, request: Request) -> None:
    """Libraries that write workbooks cannot calculate, and store no value or 0 for a formula."""
    formulas = _FORMULA.findall(xml)
    empty = {row: cell for cell, row, kind, value in formulas if not value and '"str"' not in kind}
    if empty or {value for *_, value in formulas} == {"0"}:
        message = (
            f"{name} has formulas that seem never to have been calculated, as in cell "
            f"{next(iter(empty.values()), formulas[0][0])}; open it in a spreadsheet and save it"
        )
        if len(empty) > 1:  # In one row they are likely totals.
            raise FedgaugeError(message)
        request.warnings.append(message)


def _unmerged(rows: Iterator[list[str]], merged: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows, in which a cell that is merged downwards fills each of its rows."""
    from openpyxl.utils import range_boundaries

    from_above = defaultdict(list)
    for left, top, _, bottom in map(range_boundaries, merged):
        for line in range(top + 1, bottom + 1):
            from_above[line].append(left - 1)
    above: dict[int, str] = {}
    for line, row in enumerate(rows, start=1):
        above = dict(enumerate(row)) | {at: above.get(at, "") for at in from_above.pop(line, [])}
        yield line, [above.get(at, "") for at in range(max(above, default=-1) + 1)]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs declare a smaller sheet than they write.
    return ([_cell_text(cell) for cell in row] for row in sheet.iter_rows())


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return number_text(value)
    if type(value) is int and not cell.number_format.strip("0"):
        return str(value).zfill(len(cell.number_format))  # A code that is shown as 02134.
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value)
