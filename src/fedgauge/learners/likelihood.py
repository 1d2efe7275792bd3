"""Squared error and log loss with their derivatives. Scores have a line for each output."""

import numpy as np

from fedgauge.data.split import Array, Split
from fedgauge.engines.cpu.compiling import entry_point

PSEUDO_COUNT = 0.5
"""Of each class, so that a guess gives some chance to a class that it has not seen."""


def free_outputs(outputs: int) -> range:
    """Of two classes, the first one's logit stays at zero."""
    return range(1 if outputs == 2 else 0, outputs)


def targets_of(rows: Split, outputs: int) -> Array:
    """The values if there is one output, else an indicator for each class."""
    y = rows.y.reshape(1, -1)
    return (y if outputs == 1 else y == np.arange(outputs)[:, None]).astype(np.float64)


def _chances(scores: Array) -> tuple[Array, Array]:
    """And the logarithm of the sum that they were divided by."""
    largest = scores.max(axis=0)
    chances = np.exp(scores - largest)
    total = chances.sum(axis=0)
    return chances / total, largest + np.log(total)


def losses(scores: Array, targets: Array) -> Array:
    """Of each row: half its squared error, or its log loss."""
    if len(scores) == 1:
        return np.asarray((scores[0] - targets[0]) ** 2 / 2)
    return np.asarray(_chances(scores)[1] - (scores * targets).sum(axis=0))


def losses_and_slopes(scores: Array, targets: Array) -> tuple[Array, Array]:
    """`losses` and the first of `derivatives`, for the price of one."""
    if len(scores) == 1:
        return losses(scores, targets), scores - targets
    chances, normalizers = _chances(scores)
    chances -= targets
    return normalizers - np.einsum("ij,ij->j", scores, targets), chances[len(scores) == 2 :]


def derivatives(scores: Array, targets: Array) -> tuple[Array, Array]:
    """The first and the second of each row's loss, with a line for each free output."""
    if len(scores) == 1:
        return scores - targets, np.ones_like(scores)
    if len(scores) == 2:
        first, second = np.empty((2, 1, scores.shape[1]))
        _of_two_classes(scores, targets.reshape(scores.shape), first, second)
        return first, second
    chances = _chances(scores)[0]
    return chances - targets, chances * (1 - chances)


@entry_point
def _of_two_classes(scores: Array, targets: Array, first: Array, second: Array) -> None:
    for row in range(scores.shape[1]):
        chance = 1 / (1 + np.exp(scores[0, row] - scores[1, row]))
        first[0, row], second[0, row] = chance - targets[1, row], chance * (1 - chance)


def guesses(rows: Split, outputs: int, otherwise: float = 0.0) -> Array:
    """Each client's mean target, or the logits of its smoothed class frequencies."""
    sums = np.array([np.bincount(rows.owners, y, len(rows)) for y in targets_of(rows, outputs)])
    return guesses_from(sums, rows.sizes, otherwise)


def guesses_from(sums: Array, rows: Array, otherwise: float = 0.0) -> Array:
    if len(sums) == 1:
        return np.where(rows > 0, sums / np.maximum(rows, 1), otherwise)
    logits = np.log(sums + PSEUDO_COUNT)
    return np.asarray(logits - (logits[0] if len(sums) == 2 else logits.mean(axis=0)))
