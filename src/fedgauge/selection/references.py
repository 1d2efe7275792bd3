"""Yardsticks that a federated model has to beat to be worth its trouble."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from fedgauge.data import Federation
from fedgauge.data.split import Array, Split, expand_ranges, starts_of
from fedgauge.data.transforms.rebuild import groups_of, map_splits
from fedgauge.scoring.predictions import Predictions
from fedgauge.selection.comparison import Contender
from fedgauge.selection.designs import Design
from fedgauge.selection.out_of_fold import OutOfFold

Predictor = Callable[[Array], Array]
Learner = Callable[[Array, Array, Federation], Predictor]

_IDS_TOLD_APART = 256
_SMALLEST_LEAF = 20
_LEAST_PROBABILITY = 1e-6
_MOST_BOOSTED_VALUES = 30_000_000
"""Rows times inputs times classes, beyond which boosting would take longer than all the rest."""


def with_client_ids(federation: Federation) -> Federation:
    """Flat inputs, then an indicator for each of the largest training clients."""
    largest = np.argsort(-federation.train.sizes, kind="stable")[:_IDS_TOLD_APART]
    column = {federation.clients[position]: at for at, position in enumerate(np.sort(largest))}

    def widen(_: str, split: Split) -> Split:
        index = expand_ranges(split.starts, split.sizes)
        own = np.repeat([column.get(name, -1) for name in split.clients], split.sizes)
        ids = own[:, None] == np.arange(len(column))
        x = np.concatenate([_flat(split.x[index]), ids], axis=1, dtype=np.float32)
        return replace(split, x=x, y=split.y[index], starts=starts_of(split.sizes))

    return map_splits(federation, widen)


def _flat(x: Array) -> Array:
    return x.reshape(len(x), int(np.prod(x.shape[1:])))


def guess(x: Array, y: Array, federation: Federation) -> Predictor:
    """The mean target, or the class frequencies with half a row added to each."""
    if federation.task == "regression":
        answer = np.array([y.mean() if len(y) else federation.train.y.mean()])
    else:
        answer = np.log(np.bincount(y, minlength=federation.outputs) + 0.5)
    return lambda rows: np.tile(answer, (len(rows), 1))


def boosting(x: Array, y: Array, federation: Federation) -> Predictor:
    if len(y) < 2 * _SMALLEST_LEAF or len(np.unique(y)) < 2:
        return guess(x, y, federation)  # No tree could split.
    settings: dict[str, Any] = {
        "max_iter": 50 if len(y) > 500 else 30,
        "learning_rate": 0.15,
        "min_samples_leaf": _SMALLEST_LEAF,
        "early_stopping": False,
        "random_state": 0,
    }
    if federation.task == "regression":
        regressor = HistGradientBoostingRegressor(**settings).fit(_flat(x), y)
        return lambda rows: regressor.predict(_flat(rows))[:, None]
    classifier = HistGradientBoostingClassifier(**settings).fit(_flat(x), y)

    def predict(rows: Array) -> Array:
        probabilities = np.zeros((len(rows), federation.outputs))
        probabilities[:, classifier.classes_] = classifier.predict_proba(_flat(rows))
        return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))

    return predict


def predict_test_rows(federation: Federation, learner: Learner, *, pooled: bool) -> Predictions:
    """Fit on the training rows of all training clients together, or of each client by itself."""
    groups = groups_of(federation)
    tests = [group.test[name] for group in groups for name in group.clients]
    trains = [group.train[name] for group in groups for name in group.clients]
    # The trees are small, and waking threads for each costs more than it saves.
    with threadpool_limits(1, "openmp"):
        if pooled:
            shared = learner(federation.train.x, federation.train.y.ravel(), federation)
            outputs = shared(np.concatenate([x for x, _ in tests]))
        else:
            pairs = zip(trains, tests, strict=True)
            outputs = np.concatenate(
                [learner(x, y.ravel(), federation)(new) for (x, y), (new, _) in pairs if len(new)]
            )
    targets = np.concatenate([y for _, y in tests])
    if federation.task == "regression":
        outputs, targets = map(federation.target_scale.restore, (outputs, targets))
    return Predictions(outputs, targets, np.array([len(y) for _, y in tests]))


def classic_references(design: Design, can_be_scored: bool) -> dict[str, Contender]:
    """Gradient boosting, pooled and alone, and each client's majority or mean guess."""
    federation, rows = design.everything, OutOfFold(design)
    classes = federation.outputs if federation.outputs > 2 else 1

    def contender(label: str, learner: Learner, *, pooled: bool) -> Contender:
        if federation.train.y.size > len(federation.train.y):
            return Contender(label, "reference", skipped="It needs one target a row.")
        if not can_be_scored:
            return Contender(label, "reference", skipped="The metric is for your model's outputs.")
        if learner is boosting and federation.train.x.size * classes > _MOST_BOOSTED_VALUES:
            return Contender(label, "reference", skipped="The data is too large to boost quickly.")
        predict = cache(partial(predict_test_rows, learner=learner, pooled=pooled))
        tests = rows.join(lambda seed, number: predict(design.folds[seed][number].refitting))
        return Contender(label, "reference", tests)

    contenders = [
        contender("boosting_pooled", boosting, pooled=True),
        contender("boosting_alone", boosting, pooled=False),
        contender("guess", guess, pooled=False),
    ]
    return {each.label: each for each in contenders}
