"""Numbers as people write them: either decimal mark, thousands marks, units and bounds."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Array
from fedgauge.data.tables.reading.text import Cells, emptied, flags, matches

CURRENCIES = "$€£¥₹"
MULTIPLES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "m": 1e6, "B": 1e9, "bn": 1e9}
BOUND = r"(?:[<>]=?|[≤≥]) ?([^<>]*\d[^<>]*)|(.*\d) ?\+"
"""Such as <0.5 and 3+."""

_PLAIN = r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|(?i:[+-]?inf(inity)?)"
_MAY_BE_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# The last form groups by lakh and crore.
_WITH_POINT = re.compile(r"\d+\.?\d*|\.\d+|[1-9](\d{0,2}([, '’]\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?")
# As accountants write it. One digit is more likely a footnote or a grade.
_NEGATIVE = re.compile(rf"([{CURRENCIES}]?) ?(?:\(([{CURRENCIES}\d].+)\)|(\d[\d., ]+)-)")
_WITH_UNIT = re.compile(
    rf"([+-]?)([{CURRENCIES}]?) ?([+-]?)([\d.,](?:[\d.,'’ ]*\d)?)"
    rf"((?:[kKM]| ?(?:[kKMmB]|bn)(?= ?[{CURRENCIES}]))\b)?"
    rf" ?([%{CURRENCIES}]|(?:[^\W\d]|°)(?:[^\W\d]|[°/]){{0,11}})?"
)
_SWAP_MARKS = str.maketrans(".,", ",.")


def read_numbers(cells: Cells) -> tuple[Array, str]:
    """`[2, cells]` with a decimal point and with a decimal comma, and the column's unit.

    NaN is where a reading does not fit, and where a cell lacks the unit that most cells have.
    """
    plain = matches(cells, _PLAIN)
    written = pc.replace_substring(emptied(cells, ~plain), ",", ".")
    values = written.cast(pa.float64()).to_numpy(zero_copy_only=False)
    other = np.where(matches(cells, _MAY_BE_THOUSANDS), values, np.nan)
    marks = [flags(pc.match_substring(cells, mark)) for mark in ",."]
    readings = np.where(marks, np.round(other * 1000), values)
    # Arrow has read the plain cells. Python sees each of the others once.
    rest = ~plain & flags(cells.is_valid())
    distinct = cells.filter(rest).dictionary_encode()
    if not (found := [_read(cell) for cell in distinct.dictionary.to_pylist()]):
        return readings, ""
    point, comma, units = (np.array(part)[distinct.indices] for part in zip(*found, strict=True))
    counts = Counter({"": plain.sum()}) + Counter(units[~np.isnan(np.fmax(point, comma))].tolist())
    unit = max(counts, key=counts.__getitem__, default="")
    if unit:
        readings[:] = np.nan
    # 1st, 2nd and 3rd, or 2a and 2b, are categories.
    if not (len(counts) > 1 and unit.isalpha() and matches(cells, rf".*\d{unit}").any()):
        readings[:, rest] = np.where(units == unit, [point, comma], np.nan)
    return readings, unit


def _read(cell: str) -> tuple[float, float, str]:
    if bound := re.fullmatch(BOUND, cell):
        cell = bound[1] or bound[2]
    if negative := _NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1]}{negative[2] or negative[3]}"
    if not (found := _WITH_UNIT.fullmatch(cell)):
        return np.nan, np.nan, ""
    sign, currency, inner_sign, digits, multiple, unit = found.groups("")
    if currency and unit in MULTIPLES and not multiple:
        multiple, unit = unit, ""
    factor = MULTIPLES[multiple.strip()] * (-1 if "-" in sign + inner_sign else 1)
    point, comma = (
        factor * float(re.sub("[, '’]", "", form)) if _WITH_POINT.fullmatch(form) else np.nan
        for form in (digits, digits.translate(_SWAP_MARKS))
    )
    return point, comma, currency + unit
