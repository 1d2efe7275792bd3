"""The mixed model, and the coordinator's half of fitting it."""

from dataclasses import dataclass

import numpy as np

from fedgauge.data.split import Array, starts_of
from fedgauge.errors import check_count, check_number
from fedgauge.learners.additive import newton
from fedgauge.learners.additive.model import Additive, Basis, Effects
from fedgauge.learners.additive.variances import Variances
from fedgauge.learners.likelihood import free_outputs
from fedgauge.learners.table_learner import TableLearner, linear_columns
from fedgauge.sites.questions import Dialogue
from fedgauge.sites.sites import Overview, Sites
from fedgauge.sites.statistics import AskMoments, Moments

_MOST_WORK, _CURVED_WORK, _SLOPE_WORK = 3e10, 3e9, 3e8
"""Multiplications a sweep: in all, up to which numbers get curves, and for the clients' slopes."""
_MOST_VALUES, _MOST_CHANCES = 2e7, 5e7
_MOST_HALVINGS = 10
_FLAT = 1e-4
"""The penalty on the shared intercept, which only keeps a class without rows finite."""


@dataclass(frozen=True)
class Mixed(TableLearner):
    """A generalized additive mixed model: g(E y) = f(x) + (own intercept) + (own slopes)·x.

    f has a line and a piecewise linear curve for each number, and an effect for each category.
    Every coefficient has a normal prior, whose variance is estimated by REML, in Laplace's
    approximation for classes. So the pooling runs from full to none without a grid.
    """

    curves: bool = True
    slopes: bool = True
    dependence: float = 1
    """So many rows count as one, as those of one person might. More makes every penalty firmer."""
    sweeps: int = 12
    """The most times that all coefficients and variances are updated."""
    tolerance: float = 0.05
    """It stops once a sweep moves the log-likelihood by less, for every 2,000 rows or fewer."""

    def __post_init__(self) -> None:
        check_number("dependence", self.dependence, at_least=1)
        check_count("sweeps", self.sweeps)

    def is_too_large(self, about: Overview) -> bool:
        # Each class's step works out the chances of all classes anew.
        if about.training_rows.sum() * about.outputs**2 > _MOST_CHANCES:
            return True
        return linear_columns(about) > _affordable(about, _MOST_WORK, 4 * _MOST_VALUES)

    def fit(self, sites: Sites) -> Additive:
        about, dialogue = sites.about, sites.dialogue()
        moments = dialogue.ask(AskMoments())
        room = _affordable(about, _CURVED_WORK, _MOST_VALUES) - linear_columns(about)
        basis = Basis.of(about.features, dialogue, moments, room * self.curves)
        width, blocks = len(basis.inputs), len(about.clients) * len(free_outputs(about.outputs))
        fitting = int(min(_SLOPE_WORK / width, _MOST_VALUES / 4) / width / blocks)
        own_columns = max(1, min(fitting, linear_columns(about)) * self.slopes)
        fit = _Fit(dialogue, basis, moments, about.outputs, own_columns, self.dependence)
        for _ in range(self.sweeps):
            if fit.sweep() < self.tolerance * max(1, moments.rows / 2000):
                break
        own = dialogue.keep(newton.OwnEffects())
        if about.unseen:
            own |= fit.personalize(sites.dialogue("unseen"), self.sweeps)
        costs = dialogue.rounds, dialogue.bytes_sent
        return Additive(basis, fit.shared, own, True, *costs, variances=fit.variances)


def _affordable(about: Overview, work: float, values: float) -> int:
    """How many columns."""
    rows, work = about.training_rows.sum(), work / len(free_outputs(about.outputs))
    return int(min((work / rows) ** (1 / 2), (work / 20) ** (1 / 3), values / rows))


class _Fit:
    """Newton steps on one output at a time, as in glmnet, with the variances updated between."""

    def __init__(
        self,
        dialogue: Dialogue,
        basis: Basis,
        moments: Moments,
        outputs: int,
        own_columns: int,
        dependence: float,
    ) -> None:
        self._dialogue, self._basis, self._own_columns = dialogue, basis, own_columns
        self._rows, self._dependence = moments.rows, dependence
        self._outputs, self._is_regression = free_outputs(outputs), outputs == 1
        self._unit = self._noise = moments.deviation[-1] ** 2 if self._is_regression else 1.0
        self._loss = np.inf

        width, counts = len(basis.inputs), basis.level_counts
        self._coefficients = np.zeros((width, outputs))
        self._coefficients[0] = moments.mean[-1] * self._is_regression
        self._by_level = np.zeros((counts.sum(), outputs))
        self._categories = [slice(a, a + n) for a, n in zip(starts_of(counts), counts, strict=True)]
        # One list of all penalized things: shared columns, own columns, and levels.
        self._own = slice(width, width + own_columns)
        self._levels = slice(self._own.stop, None)
        terms = np.r_[basis.owners, basis.owners[:own_columns], np.zeros(counts.sum(), np.int64)]
        places = np.arange(len(terms))
        families = [
            (places[1:width][~basis.is_curve[1:]], 0.3),
            (places[:width][basis.is_curve], 0.003),
            (places[self._own][:1], 0.3),
            (places[self._own][1:], 0.01),
            *((places[self._levels][own], 0.1) for own in self._categories),
        ]
        self._families = [(at, Variances(terms[at], start, self._unit)) for at, start in families]
        self._precisions = np.full(len(terms), _FLAT / (self._unit + self._coefficients[0, 0] ** 2))
        self._clients = dialogue.ask(newton.Start(basis, self.shared, own_columns))

    @property
    def shared(self) -> Effects:
        return Effects(self._coefficients, np.arange(len(self._by_level)), self._by_level)

    @property
    def _weight(self) -> float:
        return float(1 / self._noise / self._dependence)

    def sweep(self) -> float:
        """Update everything once, and say by how much the rows' log-likelihood moved."""
        for places, family in self._families:
            self._precisions[places] = family.precisions
        squares, freedom = np.zeros((2, len(self._precisions)))
        for output in self._outputs:
            level_freedom = self._update_levels(output) if np.isfinite(self._loss) else 0
            covariance = self._update_columns(output)
            own = self._dialogue.ask(newton.AskSpread(output, covariance))
            squares += np.r_[
                self._coefficients[:, output] ** 2, own.squares, self._by_level[:, output] ** 2
            ]
            freedom[: len(covariance)] += 1 - np.diag(covariance) * self._shared_precisions
            freedom[self._own] += self._clients - own.uncertainty * self._precisions[self._own]
            freedom[self._levels] += level_freedom
        if len(self._outputs) > 2:
            self._dialogue.ask(newton.CentreClasses())
            self._coefficients -= self._coefficients.mean(axis=1, keepdims=True)
            self._by_level -= self._by_level.mean(axis=1, keepdims=True)
        for places, family in self._families:
            family.update(squares[places], freedom[places])
        moved, self._loss = abs(self._loss - own.loss) * self._weight, own.loss
        if self._is_regression:
            noise = 2 * own.loss / max(self._rows - freedom.sum(), 1)
            self._noise = max(noise, 1e-6 * self._unit)
        return moved

    @property
    def _shared_precisions(self) -> Array:
        return self._precisions[: len(self._coefficients)]

    def _update_columns(self, output: int) -> Array:
        """Gives the covariance of the shared coefficients."""
        coefficients, precisions = self._coefficients[:, output], self._shared_precisions
        asked = newton.AskSystem(output, self._weight, self._precisions[self._own])
        system = self._dialogue.ask(asked)
        covariance = np.linalg.inv(system.hessian + np.diag(precisions))
        step = -covariance @ (system.gradient + precisions * coefficients)
        before, share = system.objective + precisions @ coefficients**2 / 2, 1.0
        for halvings in range(1, _MOST_HALVINGS):
            coefficients += share * step
            after = self._dialogue.ask(newton.Step(asked, step, share))
            if after + precisions @ coefficients**2 / 2 <= before * (1 + 1e-9):
                break
            share = -(0.5**halvings)
        return covariance

    def _update_levels(self, output: int) -> Array:
        """One category at a time, whose Hessian is diagonal. Gives the degrees of freedom."""
        effects, precisions = self._by_level[:, output], self._precisions[self._levels]
        freedom = np.zeros(len(effects))
        for category, own in enumerate(self._categories):
            asked = newton.LevelSums(output, category, len(effects))
            first, second = self._weight * self._dialogue.ask(asked)[:, own]
            step, total = np.zeros(len(effects)), second + precisions[own]
            step[own] = -(first + precisions[own] * effects[own]) / total
            step = step if self._is_regression else step.clip(-1, 1)
            # What the levels share belongs to the intercept, and would only creep there.
            common = (effects + step)[own].sum() / max(np.count_nonzero(second), 1)
            step[own] -= common * (second > 0)
            self._dialogue.ask(newton.LevelStep(output, step, common))
            effects += step
            self._coefficients[0, output] += common
            freedom[own] = second / total
        return freedom

    def variances(self, contrasts: Array, with_own: bool) -> dict[str | None, Array]:
        by_output: list[dict[str | None, Array]] = []
        for output in self._outputs:
            asked = newton.AskSystem(output, self._weight, self._precisions[self._own])
            hessian = self._dialogue.ask(asked).hessian + np.diag(self._shared_precisions)
            question = newton.OwnVariances(contrasts, np.linalg.inv(hessian))
            by_output.append({None: (contrasts @ question.covariance * contrasts).sum(axis=1)})
            by_output[-1].update(self._dialogue.keep(question).items() if with_own else ())
        return {name: np.array([each[name] for each in by_output]).T for name in by_output[0]}

    def personalize(self, newcomers: Dialogue, sweeps: int) -> dict[str, Effects]:
        """Their own coefficients, with all that is shared held as it is."""
        newcomers.ask(newton.Start(self._basis, self.shared, self._own_columns))
        for output in list(self._outputs) * sweeps:
            asked = newton.AskSystem(output, self._weight, self._precisions[self._own])
            # Half steps cannot overshoot as far, and the site takes them by itself.
            newcomers.ask(newton.Step(asked, 0 * newcomers.ask(asked).gradient, 0.5))
        return newcomers.keep(newton.OwnEffects())
