"""A site's half of fitting a mixed model.

The Hessian is an arrow: a client's own coefficients meet the shared ones, but no other client's. So
each site eliminates its own and sends the Schur complement, and its own never leave it.
"""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array
from fedgauge.learners.additive.model import Basis, Effects
from fedgauge.learners.likelihood import derivatives, losses, targets_of
from fedgauge.sites.questions import Question, Site

_ROWS_AT_ONCE = 8192


class _Fit:
    """What a site holds between questions."""

    def __init__(self, site: Site, start: "Start") -> None:
        rows, outputs = site.rows, start.shared.coefficients.shape[1]
        self.slices, self.owners = [own for _, own in rows.slices()], rows.owners
        self.columns, self.levels = start.basis.columns(rows), start.basis.levels(rows)
        self.targets = targets_of(rows, outputs)
        self.scores = start.shared.scores(self.columns, self.levels).T.copy()
        self.own = np.zeros((outputs, len(rows), start.own_columns))
        """By output, client and column."""
        # Of the latest system: the inverse of each own block, and what it makes of the own
        # gradient and of the block that couples own and shared coefficients.
        self.inverse = self.own_step = self.coupling = np.zeros(0)

    def derivatives(self, output: int) -> list[Array]:
        return [each[output - len(self.scores)] for each in derivatives(self.scores, self.targets)]

    def objective(self, output: int, weight: float, precisions: Array) -> float:
        penalty = (precisions * self.own[output] ** 2).sum() / 2
        return float(weight * losses(self.scores, self.targets).sum() + penalty)

    def move(self, output: int, shared: Array, own: Array) -> None:
        self.own[output] += own
        own_columns = self.columns[:, : own.shape[1]]
        self.scores[output] += self.columns @ shared
        self.scores[output] += np.einsum("ij,ij->i", own_columns, own[self.owners])


@dataclass(frozen=True)
class Start(Question[int]):
    """Begin a fit. The answer counts the clients."""

    basis: Basis
    shared: Effects
    own_columns: int

    def answer(self, site: Site) -> int:
        site.notes["fit"] = _Fit(site, self)
        return len(site.rows)


@dataclass(frozen=True)
class System:
    objective: float
    gradient: Array
    hessian: Array


@dataclass(frozen=True)
class AskSystem(Question[System]):
    """Newton's equations for one output's shared coefficients."""

    output: int
    weight: float
    """Of a row's loss."""
    precisions: Array
    """The penalties on a client's own coefficients."""

    def answer(self, site: Site) -> System:
        fit: _Fit = site.notes["fit"]
        first, second = (self.weight * each for each in fit.derivatives(self.output))
        columns, width, own = fit.columns, fit.columns.shape[1], len(self.precisions)
        border = np.array([(columns[s, :own].T * second[s]) @ columns[s] for s in fit.slices])
        own_gradient = np.array([first[s] @ columns[s, :own] for s in fit.slices])
        own_gradient += self.precisions * fit.own[self.output]

        fit.inverse = np.linalg.inv(border[:, :, :own] + np.diag(self.precisions))
        fit.own_step = -np.einsum("cij,cj->ci", fit.inverse, own_gradient)
        fit.coupling = fit.inverse @ border
        border, coupling = (each.reshape(-1, width) for each in (border, fit.coupling))
        # For the columns that clients have too, the elimination leaves only the penalty's pull.
        hessian = np.empty((width, width))
        hessian[:own] = self.precisions[:, None] * fit.coupling.sum(axis=0)
        hessian[own:, :own] = hessian[:own, own:].T
        hessian[own:, own:] = -(border[:, own:].T @ coupling[:, own:])
        for start in range(0, len(columns), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            weighted = columns[some, own:] * np.sqrt(second[some, None])
            hessian[own:, own:] += weighted.T @ weighted
        objective = fit.objective(self.output, self.weight, self.precisions)
        return System(objective, first @ columns + fit.own_step.ravel() @ border, hessian)


@dataclass(frozen=True)
class Step(Question[float]):
    """Go this share of the way to the system's solution. The answer is the new objective."""

    system: AskSystem
    shared: Array
    share: float

    def answer(self, site: Site) -> float:
        fit: _Fit = site.notes["fit"]
        own = fit.own_step - fit.coupling @ self.shared
        fit.move(self.system.output, self.share * self.shared, self.share * own)
        return fit.objective(self.system.output, self.system.weight, self.system.precisions)


@dataclass(frozen=True)
class Spread:
    """Of the clients' own coefficients, by column; and the rows' loss."""

    squares: Array
    uncertainty: Array
    loss: float


@dataclass(frozen=True)
class AskSpread(Question[Spread]):
    """How far own coefficients lie from the shared ones, and the loss."""

    output: int
    covariance: Array
    """Of the shared coefficients. Allowing for it is what makes the estimate REML."""

    def answer(self, site: Site) -> Spread:
        fit: _Fit = site.notes["fit"]
        coupling = fit.coupling.reshape(-1, len(self.covariance))
        inherited = (coupling @ self.covariance * coupling).sum(axis=1).reshape(fit.own_step.shape)
        return Spread(
            (fit.own[self.output] ** 2).sum(axis=0),
            np.einsum("cii->i", fit.inverse) + inherited.sum(axis=0),
            float(losses(fit.scores, fit.targets).sum()),
        )


@dataclass(frozen=True)
class LevelSums(Question[Array]):
    """The two derivatives of the loss by the effect of each level of one category."""

    output: int
    category: int
    levels: int
    """Of all categories together."""

    def answer(self, site: Site) -> Array:
        fit: _Fit = site.notes["fit"]
        codes, both = fit.levels[:, self.category] + 1, fit.derivatives(self.output)
        return np.array([np.bincount(codes, each, self.levels + 1)[1:] for each in both])


@dataclass(frozen=True)
class LevelStep(Question[int]):
    """Move the effects of a category's levels."""

    output: int
    by_level: Array
    intercept: float

    def answer(self, site: Site) -> int:
        fit: _Fit = site.notes["fit"]
        fit.scores[self.output] += np.r_[self.by_level, 0][fit.levels].sum(axis=1) + self.intercept
        return 0


@dataclass(frozen=True)
class CentreClasses(Question[int]):
    """What all classes' logits share changes no chance, and only adds to the penalty."""

    def answer(self, site: Site) -> int:
        fit: _Fit = site.notes["fit"]
        fit.own -= fit.own.mean(axis=0)
        return 0


@dataclass(frozen=True)
class OwnEffects(Question[dict[str, Effects]]):
    def answer(self, site: Site) -> dict[str, Effects]:
        by_client = site.notes["fit"].own.transpose(1, 2, 0)
        return dict(zip(site.rows.clients, map(Effects, by_client), strict=True))


@dataclass(frozen=True)
class OwnVariances(Question[dict[str, Array]]):
    """Of weighted sums of each client's coefficients, shared plus own, by the latest system."""

    contrasts: Array
    covariance: Array

    def answer(self, site: Site) -> dict[str, Array]:
        fit: _Fit = site.notes["fit"]
        on_own, found = self.contrasts[:, : fit.own.shape[2]], {}
        for at, name in enumerate(site.rows.clients):
            on_shared = self.contrasts - on_own @ fit.coupling[at]
            found[name] = (on_shared @ self.covariance * on_shared).sum(axis=1)
            found[name] += (on_own @ fit.inverse[at] * on_own).sum(axis=1)
        return found
