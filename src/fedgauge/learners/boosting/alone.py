"""Boosting at each site by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedgauge.data.features import Feature
from fedgauge.data.split import Array, Indices, Split
from fedgauge.errors import check_count
from fedgauge.learners.boosting.growing import BinnedRows, Grower
from fedgauge.learners.boosting.model import Binning, BoostedTrees, Forest, Nodes, ordered_inputs
from fedgauge.learners.boosting.together import TreeLearner
from fedgauge.learners.learner import Fitted
from fedgauge.learners.likelihood import free_outputs, guesses, targets_of
from fedgauge.learners.table_learner import AloneLearner
from fedgauge.scoring.predictions import Model
from fedgauge.sites.questions import Dialogue, Question, Site, flat
from fedgauge.sites.sites import Sites
from fedgauge.sites.statistics import AskMoments

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class BoostingAlone(TreeLearner, AloneLearner):
    """Each client's own boosted trees, on bins of its own."""

    trees: int = 20

    name = "boosting_alone"
    grid: ClassVar = {"trees": (20, 60), "depth": (3, 6)}

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("trees", self.trees)

    def fit(self, sites: Sites) -> "Forests":
        about, mean = sites.about, sites.ask(AskMoments()).mean[-1]
        return Forests(sites.keep(FitOwnTrees(self, about.features, about.outputs, mean)))


@dataclass(frozen=True)
class Forests(Fitted):
    own: Mapping[str, Forest]

    has_global_model = False
    bytes_sent = 0

    def predict(self, rows: Split, model: Model) -> Array:
        return np.concatenate([self.own[name].scores(rows.x[own]) for name, own in rows.slices()])

    def module(self, client: str | None) -> BoostedTrees:
        return self.own[str(client)].module()


@dataclass(frozen=True)
class FitOwnTrees(Question[dict[str, Forest]]):
    settings: BoostingAlone
    features: tuple[Feature, ...]
    outputs: int
    overall_mean: float
    """The guess of a client that has no rows."""

    def answer(self, site: Site) -> dict[str, Forest]:
        found = (own for piece in site.rows.pieces(_ROWS_AT_ONCE) for own in self._fit(piece))
        return dict(zip(site.rows.clients, found, strict=True))

    def _fit(self, rows: Split) -> Iterator[Forest]:
        """Several clients' forests side by side, since a call for each would cost more."""
        settings, trees = self.settings, len(free_outputs(self.outputs))
        base = guesses(rows, self.outputs, self.overall_mean)
        can_split = rows.sizes >= 2 * settings.smallest_leaf
        large, places = rows.where(can_split[rows.owners]), np.cumsum(can_split) - 1
        xs = [flat(x) for x, _ in large.values() if len(x)]
        binnings = [self._binning(x) for x in xs]
        if xs:
            bins = np.concatenate([b.bins(x, 0) for b, x in zip(binnings, xs, strict=True)])
            targets = targets_of(large, self.outputs)
            binned = BinnedRows(bins, targets, base[:, can_split], places[large.owners])
            counts = np.r_[np.max([each.counts for each in binnings], axis=0), 1]
            shape = trees * len(xs), settings.depth, settings.rate, settings.smallest_leaf
            itself = Dialogue([Site(large, {"binned": binned})])
            grower = Grower(itself, counts, len(binnings[0].numbers), *shape)
            for _ in range(settings.trees):
                grower.grow()
            roots, nodes = grower.grown()
        bare = Binning.of((), ()), np.zeros((0, trees), dtype=np.int64), Nodes.blank(0)
        for guess, has_trees, place in zip(base.T, can_split, places, strict=True):
            if has_trees:
                own = _reached(roots[:, place * trees : (place + 1) * trees], nodes)
                yield Forest(binnings[place], guess, *own)
            else:
                yield Forest(bare[0], guess, *bare[1:])

    def _binning(self, x: Array) -> Binning:
        values = np.sort(x[:, ordered_inputs(self.features)].astype(np.float64), axis=0).T
        bins, edges = int(np.clip(2 * len(x) ** 0.5, 8, 64)), []
        ranks = np.arange(1, bins) * len(x) // bins - 1
        for own in values:
            (steps,) = (own[:-1] != own[1:]).nonzero()
            if len(steps) >= bins:
                is_wanted = np.zeros(len(steps), dtype=bool)
                is_wanted[steps[:-1].searchsorted(ranks)] = True
                steps = steps[is_wanted]
            edges.append((own[steps] + own[steps + 1]) / 2)
        return Binning.of(self.features, edges)


def _reached(roots: Indices, nodes: Nodes) -> tuple[Indices, Nodes]:
    """Only the trees of these roots, numbered anew."""
    levels = [roots.ravel()]
    while len(inner := levels[-1][nodes.features[levels[-1]] >= 0]):
        levels.append(np.r_[nodes.lefts[inner], nodes.lefts[inner] + 1])
    kept = np.sort(np.concatenate(levels))
    own = nodes[kept]
    own.lefts[:] = np.searchsorted(kept, own.lefts)
    return np.searchsorted(kept, roots), own
