"""Numbers as people write them: either decimal mark, thousands marks, and units."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Array
from fedgauge.data.tables.reading.text import Cells, emptied, flags, matches
from fedgauge.data.tables.typing.ambiguity import Readings

_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:[+-]?inf(inity)?)"
_POINT_THOUSANDS = r"[+-]?[1-9]\d{0,2}\.\d{3}"
# The second form groups by lakh and crore.
_GROUPED = r"[+-]?[1-9](\d{0,2}([, '’]\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?"
# As accountants write them. One digit is more likely a footnote or a grade.
_NEGATIVES = (r"^\((\d[\d., ]+)\)$", r"^(\d[\d., ]+)-$")
_CURRENCY = "[$€£¥₹]"
_WITH_UNIT = (
    rf"^(?P<sign>[+-]?)(?P<before>{_CURRENCY}?) ?(?P<number>[+-]?[\d.,](?:[\d.,'’ ]*\d)?)"
    rf"(?P<after> ?(?:%|{_CURRENCY})| ?[\pL°][\pL°/²³]{{0,11}})?$"
)


@dataclass(frozen=True)
class Numbers:
    readings: Readings
    """First with a decimal point, second with a decimal comma."""
    unit: str = ""


def read_numbers(cells: Cells) -> Numbers:
    """If most cells carry one unit, only those cells are numbers."""
    readings = _both_ways(cells)
    if readings.valid.sum() * 2 >= len(cells) - cells.null_count:
        return Numbers(readings)
    pieces = pc.extract_regex(cells, _WITH_UNIT)
    sign, before, number, after = (pc.struct_field(pieces, [at]) for at in range(4))
    nothing = pa.scalar("", cells.type)
    units = pc.binary_join_element_wise(before, pc.utf8_ltrim_whitespace(after), nothing)
    counts = pc.value_counts(units.drop_null())
    if not len(counts):
        return Numbers(readings)
    unit = counts.field("values")[int(np.argmax(counts.field("counts")))].as_py()
    same = flags(pc.equal(units, unit))
    # 1st, 2nd and 3rd, or 2a and 2b, are categories.
    if not unit or (len(counts) > 1 and matches(after, r"\pL+")[same].any()):
        return Numbers(readings)
    bare = emptied(pc.binary_join_element_wise(sign, number, nothing), ~same)
    return Numbers(_both_ways(bare), unit)


def _both_ways(cells: Cells) -> Readings:
    point = _with_decimal_point(cells)
    # Most columns are plain, and for those one cheap pattern finds every second reading.
    comma = np.where(flags(pc.match_substring(cells, ".")), np.nan, point)
    unsure = matches(cells, _POINT_THOUSANDS) | flags(pc.match_substring(cells, ","))
    unsure |= np.isnan(point) & flags(cells.is_valid())
    if unsure.any():
        swapped = cells.filter(unsure)
        for old, new in ((",", "\0"), (".", ","), ("\0", ".")):
            swapped = pc.replace_substring(swapped, old, new)
        comma[unsure] = _with_decimal_point(swapped)
    return Readings(point, comma)


def _with_decimal_point(cells: Cells) -> Array:
    plain = matches(cells, _PLAIN)
    values = np.full(len(cells), np.nan)
    values[plain] = cells.filter(plain).cast(pa.float64())
    if plain.sum() < len(cells) - cells.null_count:
        rest = cells.filter(~plain)
        for negative in _NEGATIVES:
            rest = pc.replace_substring_regex(rest, negative, r"-\1")
        grouped = matches(rest, rf"{_GROUPED}|-\d+\.?\d*")
        digits = pc.replace_substring_regex(emptied(rest, ~grouped), "[, '’]", "")
        values[~plain] = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values
