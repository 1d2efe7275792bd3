"""Yardsticks that a federated model has to beat to be worth its trouble."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fedgauge.data.split import Array, Split
from fedgauge.data.transforms.rebuild import map_splits
from fedgauge.learners.learner import Fitted, Learner, Role
from fedgauge.learners.network import NetworkLearner, TrainedNetwork
from fedgauge.sites.questions import Question, Site, flat
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.sites.sites import Overview, Sites
from fedgauge.training.loop import Runtime

Rule = Callable[[Array], Array]
"""From inputs to outputs."""

_IDS_TOLD_APART = 256
_SMALLEST_LEAF = 20
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class _Rules(Fitted):
    by_client: Mapping[str, Rule]

    has_global_model = False

    def predict(self, x: Array, client: str | None) -> Array:
        return self.by_client[str(client)](x)


@dataclass(frozen=True)
class _TargetSum(Question[Array]):
    def answer(self, site: Site) -> Array:
        return np.array([site.y.sum(dtype=np.float64), site.y.size])


@dataclass(frozen=True)
class _OwnRule(Question[Rule]):
    """The site fits by itself, and keeps the answer."""

    about: Overview
    is_boosted: bool
    overall_mean: float
    """The guess of a site that has no rows."""

    def answer(self, site: Site) -> Rule:
        x, y = site.x, site.y.ravel()
        if self.is_boosted and len(y) >= 2 * _SMALLEST_LEAF and len(np.unique(y)) > 1:
            return _boost(x, y, self.about)
        if self.about.task == "regression":
            guess = np.array([y.mean() if len(y) else self.overall_mean])
        else:
            guess = np.log(np.bincount(y, minlength=self.about.outputs) + 0.5)
        return lambda rows: np.tile(guess, (len(rows), 1))


@dataclass(frozen=True)
class Classic(Learner):
    """Untuned boosted trees, or else the mean target or the smoothed class frequencies."""

    is_boosted: bool
    is_pooled: bool = False

    @property
    def role(self) -> Role:
        return "reference"

    def fit(self, sites: Sites) -> Fitted:
        total, count = sites.ask(_TargetSum()).sum()
        question = _OwnRule(sites.about, self.is_boosted, total / count)
        if not self.is_pooled:
            return _Rules(sites.ask(question, unseen_too=True))
        train = sites.gathered().train
        rule = question.answer(Site("pooled", train.x, train.y))
        return _Rules(dict.fromkeys(sites.about.clients + sites.about.unseen, rule))

    def described(self) -> dict[str, Any]:
        return {}


def _boost(x: Array, y: Array, about: Overview) -> Rule:
    is_regression = about.task == "regression"
    trees = (HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier)(
        max_iter=50 if len(y) > 500 else 30,
        learning_rate=0.15,
        min_samples_leaf=_SMALLEST_LEAF,
        early_stopping=False,
        random_state=0,
    ).fit(flat(x), y)

    def logits(rows: Array) -> Array:
        probabilities = np.zeros((len(rows), about.outputs))
        probabilities[:, trees.classes_] = trees.predict_proba(flat(rows))
        return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))

    return (lambda rows: trees.predict(flat(rows))[:, None]) if is_regression else logits


class WithClientIds(NetworkLearner):
    """Its model gets flat inputs, then an indicator for each of the largest training clients."""

    @staticmethod
    def input_shape(about: Overview) -> tuple[int]:
        return (int(np.prod(about.input_shape)) + min(len(about.clients), _IDS_TOLD_APART),)

    def fit_under(self, sites: Sites, runtime: Runtime) -> TrainedNetwork:
        if sites not in _WIDENED:
            _WIDENED[sites] = _with_client_ids(sites)
        return super().fit_under(_WIDENED[sites], runtime)


_WIDENED: WeakKeyDictionary[Sites, Sites] = WeakKeyDictionary()


def _with_client_ids(sites: Sites) -> Sites:
    largest = np.argsort(-sites.about.training_rows, kind="stable")[:_IDS_TOLD_APART]
    column = {sites.about.clients[position]: at for at, position in enumerate(np.sort(largest))}

    def widen(_: str, split: Split) -> Split:
        own = split.where(True)
        ids = np.repeat([column.get(name, -1) for name in own.clients], own.sizes)
        columns = [flat(own.x), ids[:, None] == np.arange(len(column))]
        return replace(own, x=np.concatenate(columns, axis=1, dtype=np.float32))

    return SimulatedSites(map_splits(sites.gathered(), widen))
