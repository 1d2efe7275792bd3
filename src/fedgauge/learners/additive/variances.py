"""Prior variances of a mixed model's coefficients, estimated from the marginal likelihood."""

import numpy as np

from fedgauge.data.split import Array, Indices

_LIKENESS = 4.0
"""The degrees of freedom with which a term's variance is drawn toward its family's."""
_SMALLEST, _LARGEST = 1e-8, 100.0


class Variances:
    """A family of terms, such as all curves. A term is the coefficients of one column of a table.

    Each has its own variance, near the family's unless the rows say otherwise. So one strong
    column does not lift the penalty from many useless ones.
    """

    def __init__(self, terms: Indices, start: float, unit: float) -> None:
        """`terms` names each coefficient's term, and `unit` is the variance of a large effect."""
        self._terms, self._unit = np.unique(terms, return_inverse=True)[1], unit
        self._common = start * unit
        self._by_term = np.full(self._terms.max(initial=-1) + 1, self._common)

    @property
    def precisions(self) -> Array:
        return 1 / self._by_term[self._terms]

    def update(self, squares: Array, freedom: Array) -> None:
        """MacKay's (1992) rule: a variance is a sum of squares over its degrees of freedom."""
        squares, freedom = (np.bincount(self._terms, each) for each in (squares, freedom.clip(0)))
        if freedom.sum() > 1e-9:
            self._common *= (squares / self._by_term).sum() / freedom.sum()
            found = (squares + _LIKENESS * self._common) / (freedom + _LIKENESS)
            self._by_term = found.clip(_SMALLEST * self._unit, _LARGEST * self._unit)
            self._common = np.clip(self._common, self._by_term.min(), self._by_term.max())
