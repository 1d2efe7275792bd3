"""Each client's choice of how long to fine-tune, from its validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedgauge.data.split import Array, Indices
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Predictions

SHARES = (0.0, 0.125, 0.25, 0.5, 1.0)
"""The lengths on offer, as shares of the full one."""
PRIOR_ROWS = 128
"""A client with this many validation rows trusts them as much as the mean over clients."""
_FOLDS = 4


@dataclass(frozen=True)
class Lengths:
    shares: Array
    """Each client's choice."""
    validation: Predictions
    """Every row is predicted at the length chosen without it, so its score is not flattered."""


def choose_lengths(
    tried: Sequence[Predictions], scorer: Scorer, is_training: Array, units: Indices
) -> Lengths:
    """`tried` has the validation predictions at each of `SHARES`.

    Folds go by `units`, so that a group, or a row that clients share, is held out whole.
    """
    first, folds = tried[0], units % _FOLDS
    outputs = first.outputs.copy()
    for fold in range(_FOLDS):
        held_out = folds == fold
        chosen = _best([given.rows(~held_out) for given in tried], scorer, is_training)
        for place, given in enumerate(tried):
            rows = held_out & (chosen[first.owner] == place)
            outputs[rows] = given.outputs[rows]
    shares = np.array(SHARES)[_best(tried, scorer, is_training)]
    return Lengths(shares, replace(first, outputs=outputs))


def _best(tried: Sequence[Predictions], scorer: Scorer, is_training: Array) -> Indices:
    merits = [
        np.where(given.diverged, -np.inf, scorer.sign * scorer.per_client(given)) for given in tried
    ]
    return best_after_shrinking(np.stack(merits, axis=1), tried[0].sizes, is_training)


def best_after_shrinking(merits: Array, rows: Indices, is_training: Array) -> Indices:
    """For each client, the column of `merits` with the highest w · own + (1 − w) · common gain,
    where w = rows / (rows + PRIOR_ROWS). The shortest wins a tie.

    Unseen clients borrow from the common gains, but do not sway them.
    """
    diverged = np.isneginf(merits)
    is_scored = np.isfinite(merits).all(axis=1)
    gains = np.zeros_like(merits)
    gains[is_scored] = merits[is_scored] - merits[is_scored, :1]
    voters = is_scored & is_training
    common = gains[voters].sum(axis=0) / max(voters.sum(), 1)
    trust = (is_scored * rows / (rows + PRIOR_ROWS))[:, None]
    shrunk = np.where(diverged, -np.inf, trust * gains + (1 - trust) * common)
    best: Indices = shrunk.argmax(axis=1)
    return best
