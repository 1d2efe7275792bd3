"""Cuts delimited text into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import chain, islice

from fedgauge.data.tables import limits
from fedgauge.data.tables.reading.raw_rows import RawRows
from fedgauge.data.tables.reading.text import name_key
from fedgauge.errors import FedgaugeError

# In order of preference: commas also occur inside numbers and words.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 2_000_000
_END = "\ufffeend"


def read_delimited(data: bytes, encoding: str, name: str, wanted: Set[str]) -> tuple[RawRows, str]:
    """The file's cells and its separator. `wanted` holds keys of names expected in the header."""
    lines = io.TextIOWrapper(io.BytesIO(data), encoding, newline=None)
    sample = _first_lines(lines)
    if re.match(r"\s*(<(!doctype|html|\?xml)|\[?\s*\{\s*\")", "".join(sample[:5]), re.IGNORECASE):
        raise FedgaugeError(f"{name} holds HTML, XML or JSON, not a table; export it as CSV")
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE)):
        separator, sample[0] = declared[1], "\n"
    else:
        separator = _find_separator(sample, name, wanted)
    width = _usual_width(_split(sample, separator))[0]
    limits.check_shape(name, data.count(b"\n"), width)
    return RawRows.of(name, _records(chain(sample, lines), separator, width, name)), separator


def _first_lines(lines: Iterable[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break
    return sample


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # Reading the whole file reports it, with the row.
        rows.extend(filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return rows


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest width above one, and how many rows have it."""
    return (Counter(len(row) for row in rows if len(row) > 1).most_common(1) or [(1, 0)])[0]


def _find_separator(sample: list[str], name: str, wanted: Set[str]) -> str:
    def merit(separator: str) -> tuple[int, int]:
        rows = _split(sample, separator)
        width, regular = _usual_width(rows)
        limits.check_shape(name, len(rows), width)
        named = (len(wanted & set(map(name_key, row))) for row in rows[:30] if len(row) > 1)
        return max(named, default=0), regular

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    named, regular = merits[best]
    if not named and regular * 2 < len(_split(sample, best)):
        named, regular = merit(" ")
        if named > 1 or (named == len(wanted) == 1) or regular * 2 > len(_split(sample, " ")):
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
    if row[-1].endswith(_END):
        return True
    return width > 1 and all(
        line.count(separator) == width - 1 for line in separator.join(row).split("\n")
    )
