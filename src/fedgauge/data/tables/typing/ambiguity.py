"""Cells that can be read in two ways, such as 1,234 and 01/02/2024."""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array, Indices

FIRST, UNDECIDED, SECOND = 1, 0, -1


@dataclass(frozen=True)
class Readings:
    """Each cell's value under two conventions; NaN where one does not fit."""

    first: Array
    second: Array

    @property
    def valid(self) -> Array:
        valid: Array = ~(np.isnan(self.first) & np.isnan(self.second))
        return valid

    @property
    def ambiguous(self) -> Array:
        differ: Array = (self.first < self.second) | (self.first > self.second)
        return differ

    def evidence(self, file_of_row: Indices, files: int) -> Array:
        """`[2, files]`: whether each file has a cell that only the first or second fits."""
        first, second = ~np.isnan(self.first), ~np.isnan(self.second)
        only = (first & ~second, second & ~first)
        return np.array([np.bincount(file_of_row[rows], minlength=files) > 0 for rows in only])

    def values(self, choice: Array) -> Array:
        """Each cell's only reading, or else the one that `choice` names for it."""
        second = np.isnan(self.first) | ((choice == SECOND) & ~np.isnan(self.second))
        return np.where(second, self.second, self.first)


def verdict(evidence: Array) -> Array:
    """The convention that the evidence shows; undecided if it shows neither or both."""
    shown: Array = evidence[0].astype(np.int8) - evidence[1].astype(np.int8)
    return shown
