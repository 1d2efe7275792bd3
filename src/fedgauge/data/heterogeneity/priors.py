"""Takes each client's label prior out of the matched pairs: the term B of `pair_model`."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from fedgauge.data.heterogeneity.matching import Matches
from fedgauge.data.heterogeneity.sample import Sample
from fedgauge.data.heterogeneity.statistics import fit_log_odds
from fedgauge.data.split import Array, Indices

# A free prior for each client and label is held firmly, since few pairs inform it.
_PENALTY = 4.0
# Scaling a column up loosens the penalty on it, which suits one that every pair informs.
_TREND_SCALE = 3.0
_TARGET_BANDS = 6


class PriorFit:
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
