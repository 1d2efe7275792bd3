"""Dates and times as people write them, read as days since 1970.

pandas would swap day and month from row to row to make a date fit, and take "1st" or "May" for
dates. `strptime` would follow the machine's language. Here a pattern finds each cell's form.
"""

import re
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Array
from fedgauge.data.tables.reading.text import Cells, emptied, matches

# Days and times are read apart: a million time stamps hold few distinct days.
_STAMP = (
    r"(?i)^(?P<day>[\w ,./-]{6,30}?)(?:(?:[T:]|,? )"
    r"(?P<hour>[01]?\d|2[0-3])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?(?:(?P<east>[+-]\d\d):?(?P<east_minutes>\d\d)?)?)?$"
)
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(st|nd|rd|th)\b")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# The order of the parts in each form, with the day first and with the month first.
_FORMS = {
    r"\d{4}([-/.])\d\d?\1\d\d?": ("Ymd", "Ymd"),
    r"(19|20)\d\d([-/]\d\d|m\d\d?)": ("Ym", "Ym"),
    r"\d\d?([-/.])\d\d?\1\d{4}": ("dmY", "mdY"),
    r"\d\d?([-/])\d\d?\1\d\d|\d\d\.\d\d\.\d\d": ("dmy", "mdy"),  # 1.2.10 is a version number.
    rf"\d\d?\W*{_MONTH}\W*\d{{4}}": ("dmY", "dmY"),
    rf"\d\d?\W*{_MONTH}\W*\d\d": ("dmy", "dmy"),
    rf"{_MONTH}\W*\d\d?\W+\d{{4}}": ("mdY", "mdY"),
    rf"{_MONTH}\W*\d\d?\W+\d\d": ("mdy", "mdy"),
    rf"{_MONTH}\W*\d{{4}}": ("mY", "mY"),
}


def read_dates(cells: Cells) -> tuple[Array, str]:
    """`[2, cells]` with the day first and with the month first, and no unit. Zones become UTC."""
    pieces = pc.extract_regex(cells, _STAMP)
    distinct = pc.struct_field(pieces, "day").dictionary_encode()
    days = [_both_ways(_FILLER.sub("", day.lower())) for day in distinct.dictionary.to_pylist()]
    readings = np.array([*days, [np.nan, np.nan]])[distinct.indices.fill_null(-1).to_numpy()]
    return readings.T + _time_of_day(pieces), ""


def _both_ways(day: str) -> list[float]:
    for form, orders in _FORMS.items():
        if re.fullmatch(form, day):
            parts = re.findall(r"\d+|(?<![a-z])[a-z]{3}", day)
            numbers = [int(part) if part.isdigit() else _MONTHS.index(part) + 1 for part in parts]
            return [_days(dict(zip(order, numbers, strict=True))) for order in orders]
    return [np.nan, np.nan]


def _days(parts: dict[str, int]) -> float:
    year = parts["Y"] if "Y" in parts else 1969 + (parts["y"] - 69) % 100
    try:
        return (date(year, parts["m"], parts.get("d", 1)) - date(1970, 1, 1)).days
    except ValueError:
        return np.nan


def _time_of_day(pieces: Cells) -> Array:
    hour, minute, second, east, east_minutes = (
        emptied(digits, matches(digits, "")).cast(pa.float64()).fill_null(0).to_numpy()
        for name in ("hour", "minute", "second", "east", "east_minutes")
        for digits in [pc.struct_field(pieces, name)]
    )
    half = pc.utf8_lower(pc.struct_field(pieces, "half"))
    hour = np.where(matches(half, "[ap]m"), hour % 12 + 12 * matches(half, "pm"), hour)
    minute = minute - np.copysign(east_minutes, east)
    fraction: Array = ((hour - east) * 3600 + minute * 60 + second) / 86400
    return fraction
