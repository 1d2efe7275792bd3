"""Cuts delimited text into cells.

The `csv` module does the cutting because it keeps rows of any length, with their line numbers.
pandas pads a short row without a word, and Arrow needs the width before it starts.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from fedgauge._text import find_encoding
from fedgauge._words import quoted
from fedgauge.data.tables import limits
from fedgauge.data.tables.reading.header import RawRows
from fedgauge.data.tables.request import Request
from fedgauge.errors import FedgaugeError

# In order of preference: commas also occur inside numbers and words.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 100
_NOT_DELIMITED = re.compile(
    r"\A\s*(<(!doctype|html|table|\?xml)|\[?\s*\{\s*\")|^create table [^,\n]+\(", re.I | re.M
)
_END = "\ufffeend"


def read_delimited(data: bytes, name: str, request: Request) -> tuple[RawRows, str]:
    """The file's cells and its separator."""
    given = request.dialect.encoding
    encoding = given or find_encoding(data, name)
    if not given and not encoding.startswith("utf"):
        word = re.search(r"[A-Za-z]{0,20}[^\0-\x7f][^,;|\t\r\n]*|$", data.decode(encoding))
        request.notes.append(
            f"{name} was read as {encoding}, which is a guess; "
            f"if {quoted(word[0] if word else '')} looks wrong, set encoding"
        )
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), encoding, newline=None)
        sample = [line.removeprefix("\ufeff") for line in islice(lines, _SAMPLE_LINES)]
        if _NOT_DELIMITED.search("\n".join(line[:200] for line in sample)):
            raise FedgaugeError(f"{name} holds HTML, XML, JSON or SQL; export the table as CSV")
        if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE)):
            separator, sample[0] = declared[1], "\n"
        else:
            separator = _find_separator(sample, request)
        width = _usual_width(_split(sample, separator))[0]
        limits.check_shape(name, data.count(b"\n"), width)
        return RawRows.of(name, _records(chain(sample, lines), separator, width, name)), separator
    except LookupError:
        raise FedgaugeError(f"unknown encoding {given!r}; try 'utf-8' or 'cp1252'") from None
    except UnicodeError as error:
        raise FedgaugeError(f"{name} is not {encoding} text ({error}); check encoding") from None


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # Reading the whole file reports it, with the row.
        rows.extend(filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return rows


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest width above one, and how many rows have it."""
    return (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(1, 0)])[0]


def _find_separator(sample: list[str], request: Request) -> str:
    """The one that reveals most of the names asked for, and then most rows of one width."""

    def merit(separator: str) -> tuple[int, float]:
        rows = _split(sample, separator)
        named = (request.count_asked(row) for row in rows[:30] if len(row) > 1)
        return max(named, default=0), _usual_width(rows)[1] / max(len(rows), 1)

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    # Any sentence has spaces, so they separate only where nothing else does.
    if merits[best] < (0, 0.5):
        named, regular = merit(" ")
        if named >= min(2, len(request.keys)) or regular > 0.5:
            return " "
    return best if merits[best][1] else ","


def _records(
    lines: Iterable[str], separator: str, width: int, name: str
) -> Iterator[tuple[int, list[str]]]:
    # A quote that never closes swallows the marker at the end, which gives it away.
    reader = csv.reader(chain(lines, [_END]), delimiter=separator, skipinitialspace=True)
    line = 1
    with suppress(csv.Error):
        for row in reader:
            if row == [_END]:
                return
            if reader.line_num > line and _swallows_rows(row, separator, width):
                break
            yield line, row
            line = reader.line_num + 1
    raise FedgaugeError(
        f'row {line} of {name} opens a quote (") that does not close, or has a cell of more than '
        f'{csv.field_size_limit():,} characters; remove the quote or write it as ""'
    )


def _swallows_rows(row: list[str], separator: str, width: int) -> bool:
    """Whether a cell with line breaks is really whole rows, caught between two stray quotes."""
    lines = separator.join(row).split("\n")
    whole_rows = width > 1 and all(line.count(separator) == width - 1 for line in lines)
    return whole_rows or row[-1].endswith(_END)
