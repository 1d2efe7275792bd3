"""Dates and times as people write them, read as days since 1970."""

import re
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Array
from fedgauge.data.tables.reading.text import Cells, emptied, matches
from fedgauge.data.tables.typing.ambiguity import Readings

# Days and times are read apart: a million time stamps hold few distinct days.
_STAMP = (
    r"(?i)^(?P<day>[\w ,./-]{6,30}?)"
    r"(?:(?:T|,? )(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?P<east>[+-]\d\d):?(?P<east_minutes>\d\d)?)?)?$"
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)")
_YEAR_AND_MONTH = re.compile(r"((?:19|20)\d\d)[-/](\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_DAY, _MONTH, _YEAR = (
    r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    r"(?P<month>[a-z]{3,9})",
    r"(?P<year>\d{4}|\d\d)",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_NAMED = (
    re.compile(rf"{_WEEKDAY}{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}"),
    re.compile(rf"{_WEEKDAY}{_MONTH}[-/. ]*{_DAY}[-/., ]+{_YEAR}"),
    re.compile(rf"(?P<day>){_MONTH}[-/., ]+(?P<year>\d{{4}})"),
)
# Not `calendar.month_name`, which follows the machine's locale.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_EPOCH = date(1970, 1, 1).toordinal()


def read_dates(cells: Cells) -> Readings:
    """First with the day before the month, second after it. Times with a zone become UTC."""
    pieces = pc.extract_regex(cells, _STAMP)
    distinct = pc.struct_field(pieces, "day").dictionary_encode()
    days = [_both_ways(day.lower()) for day in distinct.dictionary.to_pylist()]
    both = np.array([*days, (np.nan, np.nan)])[distinct.indices.fill_null(-1).to_numpy()]
    time = _time_of_day(pieces)
    return Readings(both[:, 0] + time, both[:, 1] + time)


def _time_of_day(pieces: Cells) -> Array:
    def number(name: str) -> Array:
        digits = pc.struct_field(pieces, name)
        values: Array = (
            emptied(digits, matches(digits, "")).cast(pa.float64()).fill_null(0).to_numpy()
        )
        return values

    half = pc.utf8_lower(pc.struct_field(pieces, "half"))
    hour, east = number("hour"), number("east")
    hour = np.where(matches(half, "[ap]m"), hour % 12 + 12 * matches(half, "pm"), hour)
    minute = number("minute") - np.copysign(number("east_minutes"), east)
    fraction: Array = ((hour - east) * 3600 + minute * 60 + number("second")) / 86400
    return fraction


def _both_ways(text: str) -> tuple[float, float]:
    if found := _YEAR_LAST.fullmatch(text):
        first, mark, second, year = found.groups()
        if mark == "." and len(year) == 2 and len(text) < 8:
            return np.nan, np.nan  # A version number, such as 1.2.10.
        return _days(year, second, first), _days(year, first, second)
    days = np.nan
    if found := _YEAR_FIRST.fullmatch(text):
        days = _days(found[1], found[3], found[4])
    elif found := _YEAR_AND_MONTH.fullmatch(text):
        days = _days(found[1], found[2], 1)
    elif found := next(filter(None, (form.fullmatch(text) for form in _NAMED)), None):
        named = (at for at, name in enumerate(_MONTHS, 1) if name.startswith(found["month"]))
        days = _days(found["year"], next(named, 0), found["day"] or 1)
    return days, days


def _days(year: str, month: str | int, day: str | int) -> float:
    century = 0 if len(year) == 4 else (1900 if int(year) >= 69 else 2000)
    try:
        return date(century + int(year), int(month), int(day)).toordinal() - _EPOCH
    except ValueError:
        return np.nan
