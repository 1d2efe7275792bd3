"""The built-in metrics, for all clients at once. NaN means undefined for that client.

They equal scikit-learn's, which would take a call for each client in each round.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.split import Array, starts_of
from fedgauge.scoring.predictions import GUESS, LOG_CHANCE_OF_TARGET, Predictions, ratio

_LARGEST_EXPONENT = 300
"""So that the square of a hopeless model's perplexity is still a number."""


def _by_label(given: Predictions) -> Predictions:
    """One row for each label (each token that is not padding), with one logit for each class."""
    flat, labels = given, math.prod(given.targets.shape[1:])
    classes = math.prod(given.outputs.shape[1:]) // labels
    if (given.outputs.ndim, given.targets.ndim) != (2, 1) or classes == 1:
        logits, targets = given.outputs.reshape(given.targets.size, classes), given.targets.ravel()
        if classes == 1:
            logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
        flat = replace(given, outputs=logits, targets=targets, sizes=given.sizes * labels)
    return flat.rows(flat.targets != NO_LABEL) if flat.targets.min(initial=0) < 0 else flat


def _log_chances(flat: Predictions) -> Array:
    return torch.from_numpy(flat.outputs.astype(np.float64)).log_softmax(1).numpy()


def _guesses(flat: Predictions) -> Array:
    return (
        flat.outputs[:, GUESS].astype(np.int64) if flat.condensed_from else flat.outputs.argmax(1)
    )


def _class_counts(given: Predictions) -> tuple[Array, Array, Array]:
    """Hits, true rows and predicted rows, for each client and class."""
    flat = _by_label(given)
    guesses, classes = _guesses(flat), flat.condensed_from or flat.outputs.shape[1]

    def count(labels: Array, weights: Array | None = None) -> Array:
        cells = np.bincount(flat.owner * classes + labels, weights, len(flat.sizes) * classes)
        return cells.reshape(-1, classes)

    return count(guesses, guesses == flat.targets), count(flat.targets), count(guesses)


def _mean_where_defined(by_class: Array) -> Array:
    return ratio(np.nansum(by_class, axis=1), np.isfinite(by_class).sum(axis=1))


def accuracy(given: Predictions) -> Array:
    flat = _by_label(given)
    return flat.mean(_guesses(flat) == flat.targets)


def balanced_accuracy(given: Predictions) -> Array:
    hits, true, _ = _class_counts(given)
    return _mean_where_defined(ratio(hits, true))


def f1(given: Predictions) -> Array:
    """Of class 1 if there are two classes; else the mean over classes present or predicted."""
    hits, true, predicted = _class_counts(given)
    by_class = ratio(2 * hits, true + predicted)
    return by_class[:, 1] if by_class.shape[1] == 2 else _mean_where_defined(by_class)


def log_loss(given: Predictions) -> Array:
    flat = _by_label(given)
    if flat.condensed_from:
        return flat.mean(-flat.outputs[:, LOG_CHANCE_OF_TARGET])
    return flat.mean(-_log_chances(flat)[np.arange(len(flat.targets)), flat.targets])


def perplexity(given: Predictions) -> Array:
    return np.exp(np.minimum(log_loss(given), _LARGEST_EXPONENT))


def auc(given: Predictions) -> Array:
    """Each class against the rest, averaged over the classes that the client has."""
    if given.condensed_from:
        return np.full(len(given.sizes), np.nan)
    flat = _by_label(given)
    scores, clients = _log_chances(flat), len(flat.sizes)
    by_class = []
    for label in np.union1d([0], flat.targets) if scores.shape[1] > 2 else [0]:
        is_positive = flat.targets == label
        positives = np.bincount(flat.owner, is_positive, clients)
        # Log-odds keep their order where probabilities would round to 1.
        score = scores[:, label] if scores.shape[1] > 2 else scores[:, 0] - scores[:, 1]
        rank_sum = np.bincount(flat.owner, _ranks_within_client(flat, score) * is_positive, clients)
        wins = rank_sum - positives * (positives + 1) / 2
        by_class.append(ratio(wins, positives * (flat.sizes - positives)))
    return _mean_where_defined(np.stack(by_class, axis=1))


def _ranks_within_client(flat: Predictions, score: Array) -> Array:
    """From 1, with ties sharing their mean rank."""
    order = np.lexsort((score, flat.owner))
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = (np.diff(score[order]) != 0) | (np.diff(flat.owner) != 0)
    first = np.flatnonzero(is_new)
    tied = np.diff(first, append=len(order))
    ranks = np.empty(len(order))
    rows_before = starts_of(flat.sizes)[flat.owner]
    ranks[order] = np.repeat(first + (tied + 1) / 2, tied) - rows_before
    return ranks


def _columns(values: Array) -> Array:
    return values.reshape(len(values), int(np.prod(values.shape[1:]))).astype(np.float64)


def _errors(given: Predictions) -> Array:
    return _columns(given.outputs) - _columns(given.targets)


def mse(given: Predictions) -> Array:
    return given.mean(np.square(_errors(given)).mean(axis=1))


def rmse(given: Predictions) -> Array:
    return np.sqrt(mse(given))


def mae(given: Predictions) -> Array:
    return given.mean(np.abs(_errors(given)).mean(axis=1))


def r2(given: Predictions) -> Array:
    """Against the mean of the client's own scored targets; undefined if those are constant."""
    by_column = []
    for targets, errors in zip(_columns(given.targets).T, _errors(given).T, strict=True):
        variance = given.mean(np.square(targets - given.mean(targets)[given.owner]))
        variance[variance <= 1e-24 * given.mean(np.square(targets))] = 0
        by_column.append(1 - ratio(given.mean(np.square(errors)), variance))
    return _mean_where_defined(np.stack(by_column, axis=1))
