"""How clients that share one rule would deal out the two labels of a matched pair.

Without disagreement, p_i(x, y) ∝ exp(f(x, y) + a_i(x) + b_i(y)): one rule f, and for each client an
input shift a_i and a label prior b_i. For a row (x, y) of client i and (x', y') of client j, write

    F = f(x, y) + f(x', y') − f(x, y') − f(x', y)
    A = a_i(x) + a_j(x') − a_i(x') − a_j(x)
    B = b_i(y) + b_j(y') − b_i(y') − b_j(y).

Sum over the four ways to deal both inputs and both labels to the two clients: σ(−F) σ(−A) σ(−B),
signed by who holds which label, has mean zero if either F or A is right. If both are wrong, its
mean is a product of the two errors, and both shrink as x nears x'. That is why a poor pooled model
does not make input shift look like disagreement.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from fedgauge.data.heterogeneity.matching import Matches
from fedgauge.data.heterogeneity.sample import Sample
from fedgauge.data.heterogeneity.statistics import fit_log_odds, sums_by
from fedgauge.data.split import Array, Indices

_FOLDS = 5
# A free prior for each client and label is held firmly, since few pairs inform it.
_PENALTY = 4.0
# Scaling a column up loosens the penalty on it, which suits one that every pair informs.
_TREND_SCALE = 3.0
_TARGET_BANDS = 6


def pair_weights(sample: Sample, matches: Matches) -> Array:
    """σ(−F) σ(−A), scaled to be the match's own weight when neither model has a view."""
    weights: Array = matches.weight
    for contrasts in (_rule_contrasts(sample, matches), _shift_contrasts(sample, matches)):
        # The pairs themselves say how far to trust each model.
        log_odds = fit_log_odds(contrasts, np.ones(len(contrasts)), penalty=0.01)
        weights = weights * 2 * expit(-log_odds)
    return weights


def _rule_contrasts(sample: Sample, matches: Matches) -> Array:
    """F up to scale, by a linear, a smooth and a flexible pooled model."""
    target = sample.target.astype(np.float64)
    fold = matches.cell % _FOLDS
    models = ((sample.points, 1.0), (sample.features, 1.0), (sample.features, 0.01))
    scores = (_held_out_ridge(features, target, fold, penalty) for features, penalty in models)
    change = matches.difference(target)
    return np.column_stack([(change * matches.difference(one)).sum(axis=1) for one in scores])


def _held_out_ridge(features: Array, target: Array, fold: Indices, penalty: float) -> Array:
    """Both rows of a pair are in one fold, so neither label informs the other's prediction."""
    design = np.column_stack([features, np.ones(len(features))])
    gram, moment = design.T @ design + penalty * np.eye(design.shape[1]), design.T @ target
    scores = np.empty_like(target)
    for held in (fold == one for one in range(_FOLDS)):
        own = design[held]
        scores[held] = own @ np.linalg.solve(gram - own.T @ own, moment - own.T @ target[held])
    return scores


def _shift_contrasts(sample: Sample, matches: Matches) -> Array:
    """A up to scale, by linear discriminants on what the labels leave unexplained of the inputs."""
    target = np.column_stack([sample.target, np.ones(len(sample.client))])
    rest = sample.points - target @ np.linalg.lstsq(target, sample.points)[0]
    sums = sums_by(rest, sample.client)
    sizes = np.bincount(sample.client)[:, None]
    scatter = rest - (sums / sizes)[sample.client]
    precision = np.linalg.inv(scatter.T @ scatter / len(rest) + 0.01 * np.eye(rest.shape[1]))
    # A row's client is placed by its other rows alone.
    home = ((sums[sample.client] - rest) / sizes[sample.client]) @ precision
    products = matches.difference(home) * matches.difference(sample.points)
    contrasts: Array = products.sum(axis=1, keepdims=True)
    return contrasts


class PriorFit:
    """Takes each client's label prior, the term B, out of the matched pairs."""

    def __init__(self, sample: Sample, matches: Matches, weights: Array) -> None:
        self._design = matches.contrasts(sample.client, _basis(sample))[0]
        # Dividing by a typical weight makes the loss count pairs, whatever their scale.
        weights = weights / (typical := float(weights @ weights / weights.sum()))
        # Two stages: fitted jointly, the free priors minus the counts would reveal each pair's
        # own outcome, and clients that are all alike would seem to disagree.
        counted = fit_log_odds(_odds_from_counts(sample, matches)[:, None], weights, 0.04)
        log_odds = fit_log_odds(self._design, weights, _PENALTY, offset=counted)
        residuals = weights * expit(-log_odds)
        self._curvature = (residuals * expit(log_odds))[:, None]
        self.residuals: Array = typical * residuals
        self.spread = float(np.sqrt(residuals @ residuals / (weights @ self._curvature[:, 0])))
        """The size of the residuals, relative to what the fitted priors lead one to expect."""

    def refit(self, residuals: Array) -> Array:
        """What one Newton step on the priors would leave of each column of residuals."""
        design = self._design
        hessian = design.T @ (design * self._curvature)
        hessian += _PENALTY * sparse.eye_array(design.shape[1])
        gradient = design.T @ residuals
        # All columns go through conjugate gradients as one system. A factorization of this
        # matrix fills in, and takes seconds with hundreds of clients.
        system = LinearOperator(
            (gradient.size,) * 2,
            lambda step: (hessian @ step.reshape(gradient.shape)).ravel(),
            dtype=np.float64,
        )
        scales = sparse.diags_array(np.repeat(1 / hessian.diagonal(), gradient.shape[1]))
        step = cg(system, gradient.ravel(), rtol=1e-4, M=scales)[0].reshape(gradient.shape)
        left: Array = residuals - self._curvature * (design @ step)
        return left


def _coarse_labels(sample: Sample) -> Indices:
    if not sample.is_real:
        return sample.stratum
    bands: Indices = sample.stratum * _TARGET_BANDS // (sample.stratum.max() + 1)
    return bands


def _basis(sample: Sample) -> Array:
    """The functions of the target that a prior is made of."""
    if not sample.is_real:
        return sample.target
    bands = _coarse_labels(sample)[:, None] == np.arange(_TARGET_BANDS)
    return np.column_stack([_TREND_SCALE * sample.target, bands])


def _odds_from_counts(sample: Sample, matches: Matches) -> Array:
    """B as pure label skew would have it, from the clients' label counts without the pair."""
    label = _coarse_labels(sample)
    counts = np.full((sample.clients, label.max() + 1), 0.5)
    np.add.at(counts, (sample.client, label), 1)
    one, other = sample.client[matches.first], sample.client[matches.second]
    own, others = label[matches.first], label[matches.second]
    observed = (counts[one, own] - 1) * (counts[other, others] - 1)
    swapped = counts[one, others] * counts[other, own]
    return np.where(own == others, 0.0, np.log(observed / swapped))
