"""Residuals of pairs, summed for each client, label and cell: votes for that label, there."""

import numpy as np
from scipy import sparse

from fedgauge.data.heterogeneity.matching import Matches
from fedgauge.data.heterogeneity.sample import Sample
from fedgauge.data.heterogeneity.statistics import membership
from fedgauge.data.split import Array


class Votes:
    def __init__(self, sample: Sample, matches: Matches, unlike: Matches) -> None:
        """`unlike` are those of the `matches` whose targets differ; only they cast votes."""
        cells = len(matches.centres)
        place = sample.client * cells + matches.cell
        self._contrasts, places, labels = unlike.contrasts(place, sample.target)
        self._cell = places % cells
        ballot = membership(places // cells * sample.target.shape[1] + labels)
        self._same_ballot = sparse.coo_array(sparse.triu(ballot @ ballot.T, k=1))
        self._plain_weight = float(unlike.weight.sum())
        rows = np.concatenate([matches.first, matches.second])
        self._exposure = sparse.csr_array(
            (np.tile(matches.weight, 2), (sample.client[rows], matches.cell[rows])),
            shape=(sample.clients, cells),
        )

    def tally(self, residuals: Array) -> Array:
        votes: Array = self._contrasts.T @ residuals
        return votes

    def agreement(self, votes: Array, kernel: Array) -> Array:
        """For each draw, the products of one client's votes on one label in two cells, summed."""
        one, other = self._same_ballot.coords
        nearness = sparse.csr_array(
            (kernel[self._cell[one], self._cell[other]], (one, other)),
            shape=self._same_ballot.shape,
        )
        total: Array = 2 * (votes * (nearness @ votes)).sum(axis=0)
        return total

    def gap(self, agreement: float, kernel: Array, residuals: Array) -> float:
        """Roughly ‖p_i(y|x) − p_others(y|x)‖ / √2 as a root mean square, smoothed by the kernel.

        The models shrink the residuals from the pairs' plain weights, and this undoes that.
        """
        apart = kernel - np.diag(np.diag(kernel))
        chances = float((self._exposure * (self._exposure @ apart)).sum())
        scale = 2 * chances * (residuals.sum() / self._plain_weight) ** 2
        return float(np.sqrt(np.clip(agreement / scale, 0, 1))) if scale > 0 else 0.0
