"""How inputs become bins, and fitted trees as a module."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedgauge.data.features import Feature
from fedgauge.data.split import Array, Indices
from fedgauge.learners.boosting import kernels
from fedgauge.learners.likelihood import free_outputs
from fedgauge.learners.table_model import TableModel
from fedgauge.sites.questions import flat, picked

MOST_BINS = 256


@dataclass(frozen=True)
class Binning:
    """A row's bins: one for each number, one for each category, and last one for its site."""

    numbers: Indices
    """Their places among the inputs."""
    edges: Array
    """A line for each number, filled up with infinity."""
    categories: Indices
    """A line for each: where its indicators start and stop. Bin 0 is for none of them."""

    @classmethod
    def of(cls, features: Sequence[Feature], edges: Sequence[Array]) -> Self:
        padded = np.full((len(edges), max(map(len, edges), default=0)), np.inf)
        for line, own in zip(padded, edges, strict=True):
            line[: len(own)] = own
        spans = [(f.start, f.start + len(f.indicators)) for f in features if len(f.indicators) > 2]
        numbers = np.array(ordered_inputs(features), dtype=np.int64)
        return cls(numbers, padded, np.array(spans, dtype=np.int64).reshape(-1, 2))

    @property
    def counts(self) -> Indices:
        """How many bins each has, without the site's."""
        cuts: Indices = np.r_[np.isfinite(self.edges).sum(axis=1), np.diff(self.categories)[:, 0]]
        return cuts + 1

    def bins(self, x: Array, sites: Indices | int) -> Array:
        x = flat(x)
        bins = np.empty((len(x), len(self.numbers) + len(self.categories) + 1), dtype=np.uint8)
        kernels.put_in_bins(*picked(x, self.numbers), self.edges, bins)
        for at, (start, stop) in enumerate(self.categories, len(self.numbers)):
            is_set = x[:, start:stop] > 0
            bins[:, at] = is_set.argmax(axis=1) + is_set.any(axis=1)
        bins[:, -1] = sites
        return bins


def ordered_inputs(features: Sequence[Feature]) -> tuple[int, ...]:
    """The numbers, and the indicators of categories too small to need an order found for them."""
    small = (each for each in features if len(each.indicators) <= 2)
    return tuple(each.start + at for each in small for at in range(len(each.indicators) or 1))


@dataclass(frozen=True)
class Nodes:
    features: Array
    """-1 for a leaf."""
    sides: Array
    lefts: Array
    """The place of the left child, which the right one follows."""
    values: Array

    @classmethod
    def blank(cls, count: int) -> Self:
        features, sides = np.zeros(count, np.int32), np.zeros((count, 32), np.uint8)
        return cls(features, sides, features.copy(), np.zeros(count))

    @property
    def arrays(self) -> kernels.Arrays:
        return self.features, self.sides, self.lefts, self.values

    def __getitem__(self, some: slice | Indices) -> "Nodes":
        return Nodes(self.features[some], self.sides[some], self.lefts[some], self.values[some])


@dataclass(frozen=True)
class Forest:
    binning: Binning
    base: Array
    """The scores before any tree."""
    roots: Indices
    """A line for each round, with a tree for each free output."""
    nodes: Nodes

    def scores(self, x: Array, sites: Indices | int = 0) -> Array:
        scores = np.repeat(self.base[:, None], len(x), axis=1)
        if len(self.roots):
            free = scores[free_outputs(len(scores)).start :]
            kernels.walk(self.binning.bins(x, sites), self.roots, self.nodes.arrays, free)
        return scores.T

    def module(self, site: int = 0) -> "BoostedTrees":
        arrays = {**vars(self.binning), **vars(self.nodes), "base": self.base, "roots": self.roots}
        return BoostedTrees.of_arrays(**arrays, site=np.array([site]))


class BoostedTrees(TableModel):
    """It computes on the CPU wherever its inputs are, has no gradient, and needs no `levels`."""

    kind = "boosted_trees"

    def forward(self, x: Tensor, levels: Tensor | None = None) -> Tensor:
        own = {name: each.cpu().numpy() for name, each in self.tensors.items()}
        binning = Binning(own["numbers"], own["edges"], own["categories"])
        nodes = Nodes(own["features"], own["sides"], own["lefts"], own["values"])
        forest = Forest(binning, own["base"].astype(np.float64), own["roots"], nodes)
        scores = torch.from_numpy(forest.scores(x.detach().cpu().double().numpy(), own["site"][0]))
        return scores.to(x) if x.is_floating_point() else scores.to(x.device)
