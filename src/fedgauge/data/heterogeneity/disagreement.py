"""Do clients label near inputs differently, beyond what their label priors explain?

Each matched pair leaves a residual that has mean zero unless they do (see `pair_model`). The test
asks whether one client's residuals point the same way in neighbouring cells. Its null distribution
comes from flipping the sign of whole cells and refitting the priors, as in a wild bootstrap.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from fedgauge.data.heterogeneity.matching import Matches, match
from fedgauge.data.heterogeneity.pair_model import PriorFit, pair_weights
from fedgauge.data.heterogeneity.sample import Sample
from fedgauge.data.heterogeneity.statistics import DRAWS, Evidence, membership, p_value
from fedgauge.data.split import Array

MIN_OVERLAP = 0.1
MIN_CLIENT_ROWS = 4
_MIN_ROWS = 30
# Kernel widths, as the share of all cells that count as a cell's neighbours.
_NEIGHBOURHOODS = (0.02, 0.1, 0.5)


@dataclass(frozen=True)
class Comparison:
    overlap: float | None = None
    """The share of a client's rows that have a match, averaged over the clients that can tell."""
    base_rates: Evidence | None = None
    """Whether clients favour different labels even at near inputs."""
    rules: Evidence | None = None


class Votes:
    """Residuals of pairs, summed for each client, label and cell: votes for that label, there."""

    def __init__(self, sample: Sample, matches: Matches, unlike: Matches) -> None:
        """`unlike` are those of the `matches` whose targets differ; only they cast votes."""
        cells = len(matches.centres)
        place = sample.client * cells + matches.cell
        contrasts, places, labels = unlike.contrasts(place, sample.target)
        self.of_residuals = contrasts.T
        self._cell = places % cells
        ballot = membership(places // cells * sample.target.shape[1] + labels)
        self._same_ballot = sparse.coo_array(sparse.triu(ballot @ ballot.T, k=1))
        self._plain_weight = float(unlike.weight.sum())
        rows = np.concatenate([matches.first, matches.second])
        self._exposure = sparse.csr_array(
            (np.tile(matches.weight, 2), (sample.client[rows], matches.cell[rows])),
            shape=(sample.clients, cells),
        )

    def agreement(self, votes: Array, kernel: Array) -> Array:
        """For each draw, the products of one client's votes on one label in two cells, summed."""
        one, other = self._same_ballot.coords
        nearness = sparse.csr_array(
            (kernel[self._cell[one], self._cell[other]], (one, other)),
            shape=self._same_ballot.shape,
        )
        total: Array = 2 * (votes * (nearness @ votes)).sum(axis=0)
        return total

    def gap(self, agreement: float, kernel: Array, residuals: Array) -> float:
        """Roughly ‖p_i(y|x) − p_others(y|x)‖ / √2 as a root mean square, smoothed by the kernel.

        The models shrink the residuals from the pairs' plain weights, and this undoes that.
        """
        apart = kernel - np.diag(np.diag(kernel))
        chances = float((self._exposure * (self._exposure @ apart)).sum())
        scale = 2 * chances * (residuals.sum() / self._plain_weight) ** 2
        return float(np.sqrt(np.clip(agreement / scale, 0, 1))) if scale > 0 else 0.0


def compare_rules(sample: Sample, rng: np.random.Generator) -> Comparison:
    sizes = np.bincount(sample.client)
    labels = np.bincount(np.unique(np.column_stack([sample.client, sample.stratum]), axis=0)[:, 0])
    # A prior alone explains a client with one label, and all but explains one with a few rows.
    telling = (sizes >= MIN_CLIENT_ROWS) & (labels > 1)
    if sample.clients < 2 or sizes[telling].sum() < _MIN_ROWS:
        return Comparison()
    matches = match(sample, rng)
    paired = np.union1d(matches.first, matches.second)
    matched = np.bincount(sample.client[paired], minlength=sample.clients)
    overlap = float(np.mean(matched[telling] / sizes[telling]))
    if overlap < MIN_OVERLAP:
        return Comparison(overlap)
    differ = (sample.target[matches.first] != sample.target[matches.second]).any(axis=1)
    if not differ.any():
        return Comparison(overlap, Evidence(0.0, 1.0), Evidence(0.0, 1.0))
    unlike, weights = matches.where(differ), pair_weights(sample, matches)[differ]
    signs = rng.choice([-1.0, 1.0], (len(matches.centres), 1 + DRAWS))[unlike.cell[unlike.first]]
    signs[:, 0] = 1.0
    votes = Votes(sample, matches, unlike)
    base_rates = _test_base_rates(votes, unlike, weights[:, None] * signs)
    rules = _test_rules(votes, unlike, PriorFit(sample, unlike, weights), signs)
    return Comparison(overlap, base_rates, rules)


def _test_base_rates(votes: Votes, unlike: Matches, residuals: Array) -> Evidence:
    everywhere = np.ones((len(unlike.centres),) * 2)
    agreement = votes.agreement(votes.of_residuals @ residuals, everywhere)
    return Evidence(votes.gap(agreement[0], everywhere, residuals[:, 0]), p_value(agreement))


def _test_rules(votes: Votes, unlike: Matches, priors: PriorFit, signs: Array) -> Evidence:
    residuals = priors.residuals[:, None] * signs
    residuals[:, 1:] = priors.refit(residuals[:, 1:])
    tally, kernels = votes.of_residuals @ residuals, _kernels(unlike.centres)
    # Dividing by the votes' size makes up for the second fit having shrunk them further.
    size = np.maximum((tally**2).sum(axis=0), 1e-300)
    ratios = np.array([votes.agreement(tally, kernel) for kernel in kernels]) / size
    excess = ratios - ratios.mean(axis=1, keepdims=True)
    strongest = (excess / np.maximum(excess.std(axis=1, keepdims=True), 1e-12)).max(axis=0)
    # Under strong priors, residuals are small and aligned until a rare large one offsets them.
    # A sample without those looks steadier than it is, so its evidence is discounted.
    strongest[0] *= min(1.0, priors.spread)
    effect = votes.gap(excess[0, 0] * size[0], kernels[0], priors.residuals)
    return Evidence(effect, p_value(strongest))


def _kernels(centres: Array) -> list[Array]:
    distances = cdist(centres, centres, "sqeuclidean")
    ranks = np.argsort(np.argsort(distances, axis=1, kind="stable"), axis=1)
    mutual = (ranks + ranks.T) / 2
    return [np.exp(-mutual / max(2.0, share * len(centres))) for share in _NEIGHBOURHOODS]
