"""Pairs of rows with near inputs and different clients: the only places where rules compare."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

from fedgauge.data.heterogeneity.sample import Sample
from fedgauge.data.heterogeneity.statistics import membership
from fedgauge.data.split import Array, Indices

_CELL_ROWS = 8
_NEIGHBOURS = 10


@dataclass(frozen=True)
class Matches:
    """Both rows of a pair lie in one small cell, so different cells share no row."""

    first: Indices
    second: Indices
    cell: Indices
    """The cell of each row of the sample."""
    centres: Array

    @property
    def weight(self) -> Array:
        """A cell of n rows holds n²/2 pairs but only n rows' worth of evidence."""
        return 1 / np.bincount(self.cell)[self.cell[self.first]]

    def where(self, kept: Array) -> "Matches":
        return replace(self, first=self.first[kept], second=self.second[kept])

    def difference(self, values: Array) -> Array:
        return values[self.first] - values[self.second]

    def contrasts(self, owner: Indices, basis: Array) -> tuple[sparse.csr_array, Indices, Indices]:
        """For each pair, (difference of the basis) ⊗ (owner of first − owner of second).

        Also returns the owner and the basis column of each column. Unused ones are left out.
        """
        encoded, width = sparse.csr_array(basis, dtype=np.float64), basis.shape[1]
        change = sparse.coo_array(encoded[self.first] - encoded[self.second])
        pair, label = change.coords
        owners = np.concatenate([owner[self.first[pair]], owner[self.second[pair]]])
        used, column = np.unique(owners * width + np.tile(label, 2), return_inverse=True)
        matrix = sparse.csr_array(
            (np.concatenate([change.data, -change.data]), (np.tile(pair, 2), column)),
            shape=(len(self.first), len(used)),
        )
        return matrix, used // width, used % width


def match(sample: Sample, rng: np.random.Generator) -> Matches:
    # The jitter spreads equal inputs over cells at random, where they would fill one huge cell.
    points = sample.points + 1e-4 * rng.standard_normal(sample.points.shape)
    centres = _centres(points, max(1, len(points) // _CELL_ROWS), rng)
    cell = vq(points, centres)[0].astype(np.int64)
    members = membership(cell)
    first, second = sparse.triu(members @ members.T, k=1).coords
    reach = _reach(points, sample.client)
    distance = np.linalg.norm(points[first] - points[second], axis=1)
    is_near = distance <= np.minimum(reach[first], reach[second])
    kept = is_near & (sample.client[first] != sample.client[second])
    return Matches(first[kept], second[kept], cell, centres)


def _centres(points: Array, count: int, rng: np.random.Generator) -> Array:
    """scikit-learn's k-means, which is slow to import. An empty cell takes the farthest point."""
    draws, evenly = np.random.RandomState(rng.integers(2**31)), np.ones(len(points)) / len(points)
    centres: Array = points[draws.choice(len(points), count, replace=False, p=evenly)]
    for _ in range(5):
        cell, distance = vq(points, centres)
        empty = np.flatnonzero(np.bincount(cell, minlength=count) == 0)
        cell[np.argpartition(distance, -len(empty))[: -len(empty) - 1 : -1]] = empty
        sums, sizes = np.zeros_like(centres), np.bincount(cell, minlength=count)[:, None]
        np.add.at(sums, cell, points)
        before, centres = centres, np.divide(sums, sizes, out=centres.copy(), where=sizes > 0)
        if np.square(centres - before).sum() <= 1e-4 * points.var(axis=0).mean():
            break
    return centres


def _reach(points: Array, client: Indices) -> Array:
    """How far each row's neighbours in its own client lie. A match beyond that is no overlap."""
    reach = np.full(len(points), np.inf)
    for own in np.split(np.argsort(client), np.cumsum(np.bincount(client))[:-1]):
        if rank := min(_NEIGHBOURS, len(own) - 1):
            reach[own] = np.partition(cdist(points[own], points[own]), rank, axis=1)[:, rank]
    return reach
