"""What a site can do by itself with an additive model: a guess, or a penalized linear model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import optimize, sparse

from fedgauge.data.features import Feature
from fedgauge.data.split import Array, Split
from fedgauge.errors import check_number
from fedgauge.learners.additive.model import Additive, Basis, Effects
from fedgauge.learners.likelihood import (
    PSEUDO_COUNT,
    derivatives,
    free_outputs,
    guesses,
    losses,
    losses_and_slopes,
    targets_of,
)
from fedgauge.learners.table_learner import AloneLearner, linear_columns
from fedgauge.sites.questions import Question, Site
from fedgauge.sites.sites import Overview, Sites
from fedgauge.sites.statistics import AskMoments

_ROWS_AT_ONCE = 4096
_CURVE_SCALE = 0.3
"""A curve's coefficients are penalized as if its columns were so much smaller."""
_MOST_VALUES = 100_000_000


@dataclass(frozen=True)
class Guess(AloneLearner):
    """Each client's mean target, or its smoothed class frequencies."""

    def fit(self, sites: Sites) -> Additive:
        return _fitted(sites, (), np.inf)


@dataclass(frozen=True)
class LeaningGuess(AloneLearner):
    """Each client's mean target, as if it had `prior_rows` more at the mean of all clients."""

    prior_rows: float = 1.0

    name = "leaning_guess"
    grid: ClassVar = {"prior_rows": (1.0, 0.01, 1e4)}

    def fit(self, sites: Sites) -> Additive:
        return _fitted(sites, (), np.inf, prior_rows=self.prior_rows)


@dataclass(frozen=True)
class LinearAlone(AloneLearner):
    """Each client's own ridge or logistic regression."""

    penalty: float = 10.0

    name = "linear_alone"
    grid: ClassVar = {"penalty": (10.0, 1.0, 100.0)}
    curved_columns: ClassVar[int] = 0
    is_rescaled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_number("penalty", self.penalty, above=0)

    def is_too_large(self, about: Overview) -> bool:
        values = about.training_rows.sum() * linear_columns(about)
        return bool(values * len(free_outputs(about.outputs)) > _MOST_VALUES)

    def obstacle(self, about: Overview) -> str | None:
        if (self.curved_columns or self.is_rescaled) and all(f.indicators for f in about.features):
            return "It needs a column of numbers."
        return super().obstacle(about)

    def fit(self, sites: Sites) -> Additive:
        return _fitted(
            sites, sites.about.features, self.penalty, self.curved_columns, self.is_rescaled
        )


@dataclass(frozen=True)
class ScaledAlone(LinearAlone):
    """On numbers that each client standardizes itself: one penalty cannot suit a village's
    figures and a city's."""

    name = "scaled_alone"
    is_rescaled = True


@dataclass(frozen=True)
class CurvesAlone(LinearAlone):
    """With a curve for each number too. Its best penalty is far from that of straight lines."""

    name = "curves_alone"
    curved_columns = 200


def _fitted(
    sites: Sites,
    features: tuple[Feature, ...],
    penalty: float,
    curved: int = 0,
    is_rescaled: bool = False,
    prior_rows: float = 0.0,
) -> Additive:
    dialogue, outputs = sites.dialogue(), sites.about.outputs
    moments = dialogue.ask(AskMoments())
    basis = replace(Basis.of(features, dialogue, moments, curved), is_rescaled=is_rescaled)
    own = sites.keep(FitOwnLine(basis, outputs, penalty, moments.mean[-1], prior_rows))
    nothing_shared = Effects(np.zeros((len(basis.inputs), outputs)))
    return Additive(basis, nothing_shared, own, has_global_model=False, penalty=penalty)


@dataclass(frozen=True)
class FitOwnLine(Question[dict[str, Effects]]):
    basis: Basis
    outputs: int
    penalty: float
    overall_mean: float
    """The guess of a client that has no rows."""
    prior_rows: float = 0.0

    def answer(self, site: Site) -> dict[str, Effects]:
        found = (own for piece in site.rows.pieces(_ROWS_AT_ONCE) for own in self._fit(piece))
        return dict(zip(site.rows.clients, found, strict=True))

    def _fit(self, rows: Split) -> list[Effects]:
        """Several clients as one block-diagonal problem, since a call for each would cost more."""
        intercepts = guesses(rows, self.outputs, self.overall_mean).T
        if self.prior_rows and self.outputs == 1:
            share = self.prior_rows / (self.prior_rows + rows.sizes[:, None])
            intercepts += share * (self.overall_mean - intercepts)
        if np.isinf(self.penalty) or not len(rows.y):
            return [Effects(each[None]) for each in intercepts]
        clients, owners, basis = len(rows), rows.owners, self.basis
        scales = np.where(basis.is_curve, _CURVE_SCALE, 1)[1:]
        levels, count = basis.levels(rows), int(basis.level_counts.sum()) + 1
        pairs, paired = np.unique(owners[:, None] * count + levels + 1, return_inverse=True)
        # Each client gets an imagined row at its centre, which smooths as it does for a guess.
        holders, real, width = np.r_[owners, :clients], slice(len(owners)), len(scales)
        values = np.zeros((len(holders), 1 + width + levels.shape[1]))
        places, columns = np.zeros(values.shape, np.int32), values[real, 1 : 1 + width]
        values[:, 0], places[:, 0] = 1, holders
        values[real, 1 + width :] = levels >= 0
        places[real, 1 + width :] = clients * (1 + width) + paired.reshape(levels.shape)
        places[real, 1 : 1 + width] = np.arange(width)
        places[real, 1 : 1 + width] += clients + width * owners[:, None]
        np.multiply(basis.columns(rows)[:, 1:], scales, out=columns)
        # Centred at each client, the intercept stays near its guess, and the search is short.
        means = np.array([columns[at].sum(axis=0) for _, at in rows.slices()])
        means /= np.maximum(rows.sizes, 1)[:, None]
        columns -= means[owners]
        own_scales = np.array([basis.own_scales(columns[at]) for _, at in rows.slices()])
        columns *= own_scales[owners]
        ends = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
        shape = len(values), clients * (1 + width) + len(pairs)
        design = sparse.csr_array((values.ravel(), places.ravel(), ends), shape)
        solution = self._solve(rows, intercepts, design)

        intercepts, slopes, by_level = np.split(solution, [clients, clients * (1 + width)])
        slopes = slopes.reshape(clients, width, self.outputs) * own_scales[..., None]
        intercepts -= np.einsum("ci,cio->co", means, slopes)
        coefficients = np.concatenate([intercepts[:, None], slopes * scales[:, None]], axis=1)
        cuts = np.searchsorted(pairs, np.arange(1, clients) * count)
        own_levels, own_effects = np.split(pairs % count - 1, cuts), np.split(by_level, cuts)
        return list(map(Effects, coefficients, own_levels, own_effects))

    def _solve(self, rows: Split, guessed: Array, design: sparse.csr_array) -> Array:
        """The coefficients of `design`, whose first columns are the intercepts."""
        clients, outputs = len(rows), self.outputs
        free = slice(free_outputs(outputs).start, None)
        imagined = guessed.T if outputs == 1 else np.full((outputs, clients), 1 / outputs)
        targets = np.c_[targets_of(rows, outputs), imagined]
        weights = np.r_[np.ones(len(rows.y)), np.full(clients, PSEUDO_COUNT * outputs)]
        penalties = np.r_[np.zeros(clients), np.full(design.shape[1] - clients, self.penalty)]
        solution: Array = np.r_[guessed, np.zeros((design.shape[1] - clients, outputs))]
        scores, start = np.zeros_like(targets), solution[:, free].copy()
        scores[free] = (design @ start).T
        curvature = weights * derivatives(scores, targets)[1].mean(axis=0)
        squares = sparse.csr_array((design.data**2, design.indices, design.indptr), design.shape)
        units = (squares.T @ curvature + penalties)[:, None] ** -0.5
        # The search's tolerances are absolute, and a regression's loss has the target's units.
        size = np.sqrt(losses(scores, targets).mean() or 1.0) if outputs == 1 else 1.0
        transposed = design.T

        def objective(moved: Array) -> tuple[float, Array]:
            values = start + size * units * moved.reshape(start.shape)
            scores[free] = (design @ values).T
            own, slopes = losses_and_slopes(scores, targets)
            value = weights @ own + penalties @ (values**2).sum(axis=1) / 2
            gradient = transposed @ (slopes * weights).T + penalties[:, None] * values
            return value / size**2, (units * gradient).ravel() / size

        options = {"maxiter": 200, "gtol": 1e-3, "ftol": 0, "maxcor": 6}
        found = optimize.minimize(
            objective, np.zeros(start.size), method="L-BFGS-B", jac=True, options=options
        )
        solution[:, free] += size * units * found.x.reshape(start.shape)
        return solution
