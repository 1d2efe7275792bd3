"""Means, spreads and bin edges of all sites' rows together, from sums and counts alone."""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array
from fedgauge.sites.questions import Dialogue, Question, Site, flat

_REFINEMENTS = 3
_FIRST_EDGES = np.sinh(np.linspace(-5, 5, 129))
"""In standard deviations."""


@dataclass(frozen=True)
class Moments:
    """Of each flat input, and last of the target."""

    rows: int
    sums: Array
    squares: Array
    positives: Array

    @property
    def mean(self) -> Array:
        return self.sums / self.rows

    @property
    def deviation(self) -> Array:
        """1 where the values do not vary."""
        variance = self.squares / self.rows - self.mean**2
        return np.sqrt(np.where(variance > 1e-14 * self.mean**2, variance, 1))


@dataclass(frozen=True)
class AskMoments(Question[Moments]):
    """Sums and sums of squares of the inputs and the target."""

    def answer(self, site: Site) -> Moments:
        both = flat(site.rows.x), flat(site.rows.y)
        return Moments(
            rows=len(site.rows.y),
            sums=np.concatenate([each.sum(axis=0, dtype=np.float64) for each in both]),
            squares=np.concatenate([np.einsum("ij,ij->j", a, a, dtype=np.float64) for a in both]),
            positives=np.concatenate([(each > 0).sum(axis=0) for each in both]),
        )


@dataclass(frozen=True)
class CountsUpTo(Question[Array]):
    """How many values of these inputs are at or below each of their edges."""

    inputs: tuple[int, ...]
    edges: Array

    def answer(self, site: Site) -> Array:
        if "sorted" not in site.notes:
            site.notes["sorted"] = np.sort(flat(site.rows.x)[:, self.inputs].T, axis=1)
        pairs = zip(site.notes["sorted"], self.edges, strict=True)
        return np.array([np.searchsorted(values, edges, side="right") for values, edges in pairs])


def bin_edges(
    dialogue: Dialogue, moments: Moments, inputs: tuple[int, ...], bins: int
) -> list[tuple[Array, Array]]:
    """For each input, edges that cut it into about equal bins, and the share at or below each.

    No site gives a quantile. They count at proposed edges, and crowded cells are then cut finer.
    """
    if not inputs:
        return []
    mean, deviation = moments.mean[inputs, None], moments.deviation[inputs, None]
    edges, levels = mean + deviation * _FIRST_EDGES, np.linspace(0, 1, 4 * bins + 32)
    shares = dialogue.ask(CountsUpTo(inputs, edges)) / moments.rows
    for _ in range(_REFINEMENTS):
        finer = [np.interp(levels, below, own) for below, own in zip(shares, edges, strict=True)]
        edges = np.sort(np.c_[edges, np.array(finer)], axis=1)
        shares = dialogue.ask(CountsUpTo(inputs, edges)) / moments.rows
    return [_chosen(own, below, bins) for own, below in zip(edges, shares, strict=True)]


def _chosen(edges: Array, shares: Array, bins: int) -> tuple[Array, Array]:
    """Edges with equal shares lie in one gap between values, and the middle of it serves."""
    first = np.flatnonzero(np.append(True, shares[1:] != shares[:-1]))
    shares, middles = shares[first], (edges[first] + edges[np.append(first[1:], 0) - 1]) / 2
    inner = np.flatnonzero((shares > 0) & (shares < 1))
    if len(inner) >= bins:
        wanted = np.arange(1, bins)[:, None] / bins
        inner = inner[np.unique(np.abs(shares[inner] - wanted).argmin(axis=1))]
    return middles[inner], shares[inner]
