"""What a site can do by itself with an additive model: a guess, or a penalized linear model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import optimize

from fedgauge.data.features import Feature
from fedgauge.data.split import Array, Split
from fedgauge.errors import check_number
from fedgauge.learners.additive.model import Additive, Basis, Effects
from fedgauge.learners.additive.own_design import OwnDesign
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
        holders, width = np.r_[owners, :clients], len(scales)
        columns = np.zeros((len(holders), width))
        np.multiply(basis.columns(rows)[:, 1:], scales, out=columns[: len(owners)])
        means, own_scales = np.zeros((2, clients, width))
        for client, (_, at) in enumerate(rows.slices()):
            # Centred at each client, the intercept stays near its guess, and the search is short.
            own = columns[at]
            means[client] = own.sum(axis=0) / max(len(own), 1)
            own -= means[client]
            own_scales[client] = basis.own_scales(own)
            own *= own_scales[client]
        ones, before = np.full((len(holders), 1 + levels.shape[1]), -1), clients * (1 + width)
        ones[:, 0] = holders
        ones[: len(owners), 1:] = np.where(levels < 0, -1, before + paired.reshape(levels.shape))
        design = OwnDesign(columns, clients + width * holders, ones, before + len(pairs))
        solution = self._solve(rows, intercepts, design)

        intercepts, slopes, by_level = np.split(solution, [clients, before])
        slopes = slopes.reshape(clients, width, self.outputs) * own_scales[..., None]
        intercepts -= np.einsum("ci,cio->co", means, slopes)
        coefficients = np.concatenate([intercepts[:, None], slopes * scales[:, None]], axis=1)
        cuts = np.searchsorted(pairs, np.arange(1, clients) * count)
        own_levels, own_effects = np.split(pairs % count - 1, cuts), np.split(by_level, cuts)
        return list(map(Effects, coefficients, own_levels, own_effects))

    def _solve(self, rows: Split, guessed: Array, design: OwnDesign) -> Array:
        """The coefficients of `design`, whose first columns are the intercepts."""
        clients, outputs = len(rows), self.outputs
        free = slice(free_outputs(outputs).start, None)
        imagined = guessed.T if outputs == 1 else np.full((outputs, clients), 1 / outputs)
        targets = np.c_[targets_of(rows, outputs), imagined]
        weights = np.r_[np.ones(len(rows.y)), np.full(clients, PSEUDO_COUNT * outputs)]
        penalties = np.r_[np.zeros(clients), np.full(design.size - clients, self.penalty)]
        solution: Array = np.c_[guessed.T, np.zeros((outputs, design.size - clients))].copy()
        scores, start = np.zeros_like(targets), solution[free].copy()
        scores[free] = design.times(start)
        curvature = weights * derivatives(scores, targets)[1].mean(axis=0, keepdims=True)
        squares = replace(design, columns=design.columns**2).transposed_times(curvature)
        units = (squares + penalties) ** -0.5
        # The search's tolerances are absolute, and a regression's loss has the target's units.
        size = np.sqrt(losses(scores, targets).mean() or 1.0) if outputs == 1 else 1.0

        def objective(moved: Array) -> tuple[float, Array]:
            values = start + size * units * moved.reshape(start.shape)
            scores[free] = design.times(values)
            own, slopes = losses_and_slopes(scores, targets)
            pull = penalties * values
            value = weights @ own + np.vdot(pull, values) / 2
            gradient = design.transposed_times(slopes * weights) + pull
            return value / size**2, (units * gradient).ravel() / size

        options = {"maxiter": 200, "gtol": 1e-3, "ftol": 0, "maxcor": 6}
        found = optimize.minimize(
            objective, np.zeros(start.size), method="L-BFGS-B", jac=True, options=options
        )
        solution[free] += size * units * found.x.reshape(start.shape)
        return solution.T.copy()
