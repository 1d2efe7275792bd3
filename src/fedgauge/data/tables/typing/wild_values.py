"""Finds values such as 99999 among ages, which would squeeze a column's other values together.

A code is a value that people write for "not known". One that lies far from all other values
counts as missing. Whatever is less certain stays as it is, with a warning.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedgauge.data.split import Array
from fedgauge.data.tables.typing.columns import Measured
from fedgauge.data.tables.typing.parsing import Parser

# 99, 998, 999.9, 8888 and the like.
_ENDINGS = {"9": ("9", "8", "7", "9.9", "9.99"), "8": ("8",), "7": ("7",)}
_RUNS = [float(d * n + end) for d in _ENDINGS for end in _ENDINGS[d] for n in range(1, 11)]
# The first and last days that databases, spreadsheets and statistics packages can store.
_DATES = ["0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01"]
_DATES += ["1960-01-01", "1970-01-01", "2099-12-31", "2999-12-31", "9999-01-01", "9999-12-31"]
_CODES = {
    "number": np.array([7, 8, 9, -1, -7, -8, -9, *_RUNS, *np.negative(_RUNS)]),
    "date": np.array(_DATES, dtype="datetime64[D]").astype(float),
}
# In standard deviations of the other values. Honest long tails, as of house prices, reach 30.
_FAR_FOR_A_CODE, _FAR = 20, 40
_FEWEST_ROWS = 10
_CERTAIN = "looks like a code for 'not known', and counts as missing"
_DOUBTFUL = "lies apart from the other values; if it is a code or a slip, correct it or set missing"


def screened(parser: Parser, column: Measured, *, keep: bool) -> Measured:
    """The column without its certain codes, unless it is to be kept as it is."""
    values, coded = column.values, _is_code(column)
    others = values[column.present & ~coded]
    if len(others) < _FEWEST_ROWS or not (width := np.ptp(others)):
        return column
    gap = np.maximum(others.min() - values, values - others.max())
    # Whole degrees Fahrenheit are mostly 97 to 99, so a code is also far for its own size.
    apart = gap > np.maximum(width, np.abs(values) / 10)
    certain = _is_far_code(column, others.mean(), others.std(), coded & apart & (not keep))
    values = np.where(certain, np.nan, values)
    doubtful, outside = _beyond_a_gulf(values), coded & (gap > 0) & ~certain
    # In an honest tail, the values that stand apart are single ones.
    if outside.sum() >= 3:
        widest_step = np.diff(np.unique(others)).max(initial=width / 4)
        doubtful |= outside & (gap[outside].min() > widest_step)
    if others.min() >= 0:
        doubtful |= outside & (values < (0 if width > 3 else -1))  # -1, 0 and 1 are a scale.
    parser.warn(column.name, certain, f"{_CERTAIN}; if it is real, name the column in keep")
    parser.warn(column.name, doubtful, _DOUBTFUL)
    return replace(column, values=values)


def screened_anew(
    parser: Parser, column: Measured, mean: float, scale: float, reach: int
) -> Measured:
    """The same for new rows, judged by training rows that lay within `reach` scales of `mean`."""
    values, coded = column.values, _is_code(column)
    distance = np.abs(values - mean) / scale
    certain = _is_far_code(column, mean, scale, coded & (distance > 3 * reach))
    doubtful = distance > np.where(coded, np.where(values < -1, 3, 10), _FAR).clip(reach)
    parser.warn(column.name, certain, _CERTAIN)
    parser.warn(column.name, doubtful & ~certain, _DOUBTFUL)
    return replace(column, values=np.where(certain, np.nan, values))


def _is_code(column: Measured) -> Array:
    values = np.floor(column.values) if column.kind == "date" else column.values
    is_code: Array = pd.Series(values).isin(_CODES[column.kind]).to_numpy()
    return is_code


def _is_far_code(column: Measured, mean: float, scale: float, suspect: Array) -> Array:
    far = np.abs(column.values - mean) > _FAR_FOR_A_CODE * scale
    # A single digit is too often the honest top of a count that is mostly 0.
    return suspect & far & ~np.isin(column.values, (-1, 7, 8, 9))


def _beyond_a_gulf(values: Array) -> Array:
    """Values beyond a gap of ten times the others' range, if they double the column's scale."""
    wild = np.zeros(len(values), dtype=bool)
    distinct = np.sort(pd.unique(values[~np.isnan(values)]))
    for sign in (1, -1) if len(distinct) > 2 else ():
        ordered = (sign * distinct)[::sign]
        middle = (len(ordered) - 1) // 2
        gulfs = np.diff(ordered)[middle:] > 10 * (ordered[middle:-1] - ordered[middle // 2])
        if gulfs.any():
            beyond = sign * values > ordered[middle + gulfs.argmax()]
            wild |= beyond & (np.nanstd(values) > 2 * np.nanstd(values[~beyond]))
    return wild
