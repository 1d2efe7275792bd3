"""Several clients' design matrices as one, in which no two clients share a coefficient."""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array, Indices
from fedgauge.engines.cpu.compiling import entry_point


@dataclass(frozen=True)
class OwnDesign:
    """Coefficients and scores have a line for each output."""

    columns: Array
    starts: Indices
    """For each row, the place of the first coefficient of its `columns`."""
    ones: Indices
    """For each row, the places of further coefficients that it takes once. -1 is none."""
    size: int

    def times(self, coefficients: Array) -> Array:
        scores = np.empty((len(coefficients), len(self.columns)))
        _times(self.columns, self.starts, self.ones, coefficients, scores)
        return scores

    def transposed_times(self, weights: Array) -> Array:
        sums = np.zeros((len(weights), self.size))
        _transposed_times(self.columns, self.starts, self.ones, weights, sums)
        return sums


@entry_point
def _times(columns: Array, starts: Array, ones: Array, coefficients: Array, scores: Array) -> None:
    for output in range(len(scores)):
        for row in range(len(columns)):
            own, total = coefficients[output, starts[row] :], 0.0
            for at in range(columns.shape[1]):
                total += columns[row, at] * own[at]
            for place in ones[row]:
                total += coefficients[output, place] if place >= 0 else 0.0
            scores[output, row] = total


@entry_point
def _transposed_times(
    columns: Array, starts: Array, ones: Array, weights: Array, sums: Array
) -> None:
    for output in range(len(sums)):
        for row in range(len(columns)):
            own, weight = sums[output, starts[row] :], weights[output, row]
            for at in range(columns.shape[1]):
                own[at] += columns[row, at] * weight
            for place in ones[row]:
                if place >= 0:
                    sums[output, place] += weight
