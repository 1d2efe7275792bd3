"""Grows trees one level a round trip. Summed histograms give exactly the trees of pooled rows."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fedgauge.data.split import Array, Indices
from fedgauge.learners.boosting import kernels
from fedgauge.learners.boosting.model import Nodes
from fedgauge.learners.likelihood import derivatives, free_outputs
from fedgauge.sites.questions import Dialogue, Question, Site, size_of

_NODE_BYTES = size_of(Nodes.blank(1))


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
            kernels.descend(rows.bins, rows.nodes, rows.scores[rows.free], level.arrays)
        if self.starts_trees:
            rows.nodes = rows.roots.copy()
            rows.derivatives = derivatives(rows.scores, rows.targets)
        asked = rows.bins, self.starts, rows.nodes, self.slots
        return np.asarray(kernels.add_up(*asked, *rows.derivatives))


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
        self._trees, self._depth, self._smallest_leaf = trees, int(depth), int(smallest_leaf)
        self._rules = self._starts, numbers, self._smallest_leaf, float(rate)
        self._nodes, self._ends, self._sent = Nodes.blank(trees), [0], 0
        """All levels end to end, with room for more; where each one ends; and how many are sent."""
        self._firsts: list[int] = []

    @property
    def rounds(self) -> int:
        return len(self._firsts)

    def grow(self) -> None:
        self._firsts.append(self._ends[-1])
        if site := self._dialogue.only_site:
            self._grow_at_hand(site.notes["binned"])
            return
        slots = np.arange(self._trees)
        asked = parents = self._ask(slots, self._trees, starts_trees=True)
        totals = asked[:, : self._starts[1]].sum(axis=1)  # Over the first feature's bins.
        for below in range(self._depth, -1, -1):
            self._ends.append(self._ends[-1] + len(totals))
            level = self._up_to(self._ends[-1])[self._ends[-2] : self._ends[-1]]
            totals, slots, parents = kernels.split_level(
                level.arrays, asked, totals, slots, parents, below, self._rules
            )
            if not len(totals):
                return
            if below > 1:
                asked = self._ask(slots, len(slots) // 2, starts_trees=False)

    def _grow_at_hand(self, rows: BinnedRows) -> None:
        """On a small table, a question costs more than its answer. The bytes count as if sent."""
        ends, slopes = self._ends, derivatives(rows.scores, rows.targets)
        full_leaves = rows.roots.size // self._smallest_leaf  # Only a root may have fewer rows.
        most_leaves = min(self._trees + full_leaves, self._trees * 2 ** min(self._depth, 32))
        room = self._up_to(ends[-1] + 2 * most_leaves).arrays
        held = rows.bins, rows.roots, rows.scores[rows.free], *slopes
        added, size = kernels.grow_at_hand(held, room, ends[-1], self._depth, self._rules)
        # The levels above the last one that needed histograms would have gone out by now.
        before, self._sent = self._sent, len(ends) + min(len(added), self._depth) - 2
        ends += added
        self._dialogue.count(size + _NODE_BYTES * (ends[self._sent] - ends[before]))

    def _ask(self, slots: Indices, count: int, *, starts_trees: bool) -> Array:
        decided = tuple(self._nodes[a:b] for a, b in pairwise(self._ends[self._sent :]))
        self._sent += len(decided)
        sums = self._dialogue.ask(Histograms(decided, starts_trees, slots, self._starts))
        return sums.reshape(count, self._starts[-1], 3)  # The kernel checks no index.

    def _up_to(self, end: int) -> Nodes:
        """All nodes, at least so many."""
        if end > len(self._nodes.values):
            both = zip(self._nodes.arrays, Nodes.blank(end).arrays, strict=True)
            self._nodes = Nodes(*map(np.concatenate, both))
        return self._nodes

    def grown(self) -> tuple[Indices, Nodes]:
        """The roots of each round, and all nodes in one list."""
        nodes, ends = self._nodes[: self._ends[-1]], np.array(self._ends, np.int32)
        lefts = nodes.lefts + np.repeat(ends[1:], np.diff(ends))
        return np.add.outer(self._firsts, np.arange(self._trees)), replace(nodes, lefts=lefts)
