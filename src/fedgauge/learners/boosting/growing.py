"""Grows trees one level a round trip. Summed histograms give exactly the trees of pooled rows."""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array, Indices
from fedgauge.learners.boosting import kernels
from fedgauge.learners.boosting.model import Nodes
from fedgauge.learners.likelihood import derivatives, free_outputs
from fedgauge.sites.questions import Dialogue, Question, Site


class BinnedRows:
    """What a site holds between questions. A row's `forest` says whose trees it is fitted by."""

    def __init__(self, bins: Array, targets: Array, base: Array, forest: Indices) -> None:
        self.bins, self.targets, self.scores = bins, targets, np.ascontiguousarray(base[:, forest])
        trees = len(free_outputs(len(targets)))
        self.free = slice(len(targets) - trees, None)
        self.roots = (forest * trees + np.arange(trees)[:, None]).astype(np.int32)
        self.nodes, self.derivatives = self.roots, (self.scores, self.scores)


@dataclass(frozen=True)
class Histograms(Question[Array]):
    """Sums by node and bin, once the rows have gone down the levels decided meanwhile."""

    decided: tuple[Nodes, ...]
    starts_trees: bool
    slots: Indices
    """For each node of the new level, its place in the answer, or -1."""
    starts: Indices
    """Of each feature's bins."""

    def answer(self, site: Site) -> Array:
        rows: BinnedRows = site.notes["binned"]
        for level in self.decided:
            kernels.descend(rows.bins, rows.nodes, rows.scores[rows.free], *vars(level).values())
        if self.starts_trees:
            rows.nodes = rows.roots.copy()
            rows.derivatives = derivatives(rows.scores, rows.targets)
        sums = np.zeros((self.slots.max() + 1, self.starts[-1], 3))
        kernels.add_up(rows.bins, self.starts, rows.nodes, self.slots, *rows.derivatives, sums)
        return sums


class Grower:
    """Each round adds `trees` trees side by side: one for each free output of each forest."""

    def __init__(
        self,
        dialogue: Dialogue,
        bin_counts: Indices,
        numbers: int,
        trees: int,
        depth: int,
        rate: float,
        smallest_leaf: int,
    ) -> None:
        self._dialogue, self._starts = dialogue, np.r_[0, np.cumsum(bin_counts)]
        self._is_category = np.arange(len(bin_counts)) >= numbers
        self._trees, self._depth, self._rate, self._smallest = trees, depth, rate, smallest_leaf
        self._levels: list[Nodes] = []
        self._first_levels: list[int] = []
        self._levels_sent = 0

    @property
    def rounds(self) -> int:
        return len(self._first_levels)

    def grow(self) -> None:
        self._first_levels.append(len(self._levels))
        sums = self._ask(np.arange(self._trees), starts_trees=True)
        totals = sums[:, : self._starts[1]].sum(axis=1)
        for depth in range(1, self._depth + 1):
            features, sides, left_totals = kernels.best_splits(
                sums, totals, self._starts, self._is_category, self._smallest
            )
            self._add(features, sides, totals)
            if not len(split := np.flatnonzero(features >= 0)):
                return
            totals = np.repeat(totals[split], 2, axis=0)
            totals[::2] = left_totals[split]
            totals[1::2] -= left_totals[split]
            if depth < self._depth:
                # Only the smaller child is asked for. The other is the rest of their parent.
                smaller = 2 * np.arange(len(split)) + (totals[::2, 2] > totals[1::2, 2])
                slots = np.full(len(totals), -1)
                slots[smaller] = np.arange(len(split))
                asked, sums = self._ask(slots, starts_trees=False), sums[np.repeat(split, 2)]
                sums[smaller] = asked
                sums[smaller ^ 1] -= asked
        self._add(np.full(len(totals), -1, np.int32), np.zeros((len(totals), 32), np.uint8), totals)

    def _ask(self, slots: Indices, *, starts_trees: bool) -> Array:
        decided, self._levels_sent = tuple(self._levels[self._levels_sent :]), len(self._levels)
        return self._dialogue.ask(Histograms(decided, starts_trees, slots, self._starts))

    def _add(self, features: Array, sides: Array, totals: Array) -> None:
        lefts = 2 * (features >= 0).cumsum(dtype=np.int32) - 2
        values = -self._rate * totals[:, 0] / (totals[:, 1] + kernels.RIDGE)
        self._levels.append(Nodes(features, sides, lefts, values))

    def grown(self) -> tuple[Indices, Nodes]:
        """The roots of each round, and all nodes in one list."""
        sizes = np.array([len(level.values) for level in self._levels])
        ends = np.cumsum(sizes)
        parts = zip(*(vars(level).values() for level in self._levels), strict=True)
        nodes = Nodes(*map(np.concatenate, parts))
        nodes.lefts[:] += np.repeat(ends, sizes)
        return (ends - sizes)[self._first_levels, None] + np.arange(self._trees), nodes
