"""The columns that an additive model weighs, and the fitted model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedgauge.data.features import Feature
from fedgauge.data.split import Array, Indices, Split, starts_of
from fedgauge.engines.cpu.compiling import entry_point, inlined
from fedgauge.learners.learner import Fitted
from fedgauge.learners.table_model import TableModel
from fedgauge.scoring.predictions import Model
from fedgauge.sites.questions import Dialogue, picked
from fedgauge.sites.statistics import Moments, bin_edges

_MOST_KNOTS = 12


def _column(x: Any, origin: Any, slope: Any, bend: Any, step: Any, constant: Any) -> Any:
    """Of tensors in a module, and of single numbers in the kernel."""
    z = x - origin
    return z * slope + abs(z) * bend + (z > 0) * step + constant


_compiled_column = inlined(_column)


@entry_point
def _fill(x: Array, inputs: Indices, shapes: Array, columns: Array) -> None:
    origin, slope, bend, step, constant = shapes[0], shapes[1], shapes[2], shapes[3], shapes[4]
    for row in range(len(x)):
        own = columns[row]
        for at in range(len(own)):
            own[at] = x[row, inputs[at]]
        for at in range(len(own)):
            own[at] = _compiled_column(
                own[at], origin[at], slope[at], bend[at], step[at], constant[at]
            )


@dataclass(frozen=True)
class Basis:
    """The intercept, the numbers, the categories' indicators, and then the numbers' curves.

    Each column is `slope·z + bend·|z| + step·[z > 0] + constant`, where z is an input less an
    origin. Categories with level codes have no columns, but an effect for each level.
    """

    features: tuple[Feature, ...]
    owners: Indices
    """Each column's place in `features`; -1 for the intercept."""
    inputs: Indices
    shapes: Array
    """Five lines: origin, slope, bend, step and constant."""
    is_rescaled: bool = False
    """Whether each client penalizes its slopes as if it had standardized the numbers itself."""

    @classmethod
    def of(
        cls, features: tuple[Feature, ...], dialogue: Dialogue, moments: Moments, curved: int
    ) -> Self:
        """The curves get at most `curved` columns in all."""
        mean, scale = moments.mean, 1 / moments.deviation
        numbers = [(at, each.start) for at, each in enumerate(features) if not each.indicators]
        columns: list[tuple[float, ...]] = [(-1, 0, 0, 0, 0, 0, 1)]
        columns += [(at, i, mean[i], scale[i], 0, 0, 0) for at, i in numbers]
        for at, each in sorted(enumerate(features), key=lambda pair: len(pair[1].indicators)):
            inputs = range(each.start, each.start + len(each.indicators) * (not each.levels))
            columns += [(at, i, 0, 0, 0, 1, -moments.positives[i] / moments.rows) for i in inputs]
        knots = min(curved // max(len(numbers), 1), round(moments.rows**0.25), _MOST_KNOTS)
        if knots > 0:
            cuts = bin_edges(dialogue, moments, tuple(i for _, i in numbers), knots + 1)
            for (at, i), (edges, shares) in zip(numbers, cuts, strict=True):
                # Tilted to a mean slope of zero, so that the number's own coefficient is that mean.
                tilted = zip(edges, 2 * shares - 1, strict=True) if len(edges) > 1 else ()
                columns += [(at, i, e, tilt * scale[i], scale[i], 0, 0) for e, tilt in tilted]
        owners, inputs, *shapes = np.array(columns, dtype=np.float64).T
        return cls(features, owners.astype(np.int64), inputs.astype(np.int64), np.array(shapes))

    @property
    def is_curve(self) -> Array:
        return np.asarray(self.shapes[2] != 0)

    @property
    def level_counts(self) -> Indices:
        return np.array([each.levels for each in self.features if each.levels], dtype=np.int64)

    def columns(self, rows: Split) -> Array:
        found = np.empty((len(rows.x), len(self.inputs)))
        _fill(*picked(rows.x, self.inputs), self.shapes.reshape(5, len(self.inputs)), found)
        return found

    def own_scales(self, columns: Array) -> Array:
        """Factors that standardize the numbers among one client's columns, less the intercept."""
        if not self.is_rescaled or not len(columns):
            return np.ones(columns.shape[1])
        spreads, is_number = columns.std(axis=0), self.shapes[1, 1:] != 0
        return 1 / np.where(is_number & (spreads > 1e-6), spreads, 1)

    def levels(self, rows: Split) -> Indices:
        """The level codes, numbered on from one category to the next. Unknown ones are -1."""
        if rows.levels is None or not len(self.level_counts):
            return np.zeros((len(rows.x), 0), dtype=np.int64)
        return np.where(rows.levels < 0, -1, rows.levels + starts_of(self.level_counts))


@dataclass(frozen=True)
class Effects:
    """Each has a value for each output in its last axis."""

    coefficients: Array
    """Of the basis's first so many columns."""
    levels: Indices = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """In rising order. Any other level has no effect."""
    by_level: Array | None = None

    def scores(self, columns: Array, levels: Indices) -> Array:
        scores: Array = columns[:, : len(self.coefficients)] @ self.coefficients
        if self.by_level is not None and len(self.levels):
            tensors = map(torch.from_numpy, (levels, self.levels, self.by_level))
            scores += _looked_up(*tensors).numpy()
        return scores


def _looked_up(wanted: Tensor, levels: Tensor, by_level: Tensor) -> Tensor:
    places = torch.searchsorted(levels, wanted.contiguous()).clamp(max=len(levels) - 1)
    return (by_level[places] * (levels[places] == wanted)[..., None]).sum(dim=1)


class AdditiveModel(TableModel):
    """Without `levels`, it knows only the levels that have an indicator among the inputs."""

    kind = "additive"

    def forward(self, x: Tensor, levels: Tensor | None = None) -> Tensor:
        own, x = self.tensors, x.flatten(1)
        columns = _column(x[:, own["inputs"]].to(own["shapes"].dtype), *own["shapes"])
        scores: Tensor = columns @ own["coefficients"]
        if len(own["levels"]):
            if levels is None:
                wanted = torch.where(x[:, own["indicators"]] > 0, own["indicated"], -1)
            else:
                wanted = torch.where(levels < 0, -1, levels + own["level_starts"])
            scores = scores + _looked_up(wanted, own["levels"], own["by_level"])
        return scores.to(x.dtype) if x.is_floating_point() else scores


@dataclass(frozen=True)
class Additive(Fitted):
    """A client's scores are the shared effects plus its own. Only one of the two has levels."""

    basis: Basis
    shared: Effects
    own: Mapping[str, Effects]
    has_global_model: bool = True
    rounds: int = 1
    bytes_sent: int | None = 0
    penalty: float = 1.0
    variances: Callable[[Array, bool], dict[str | None, Array]] | None = field(
        default=None, metadata={"is_packed": False}
    )
    """Of weighted sums of the shared coefficients, and if asked of each client's, by output.

    Without it, they are taken to be those of a ridge fit with `penalty`.
    """

    def coefficients(self, client: str | None) -> Array:
        total = self.shared.coefficients.copy()
        if client is not None:
            own = self.own[client].coefficients
            total[: len(own)] += own
        return total

    def predict(self, rows: Split, model: Model) -> Array:
        columns, levels = self.basis.columns(rows), self.basis.levels(rows)
        scores = self.shared.scores(columns, levels)
        for client, own in rows.slices() if model == "personal" else ():
            scores[own] += self.own[client].scores(columns[own], levels[own])
        return scores

    def module(self, client: str | None) -> AdditiveModel:
        basis, coefficients, effects = self.basis, self.coefficients(client), self.shared
        if client is not None and len(self.own[client].levels):
            effects = self.own[client]
        starts, coded = starts_of(basis.level_counts), [f for f in basis.features if f.levels]
        indicators = [each.start + at for each in coded for at in range(len(each.codes))]
        indicated = [at + code for f, at in zip(coded, starts, strict=True) for code in f.codes]
        return AdditiveModel.of_arrays(
            inputs=basis.inputs,
            shapes=basis.shapes,
            coefficients=coefficients,
            levels=effects.levels,
            by_level=coefficients[:0] if effects.by_level is None else effects.by_level,
            level_starts=starts,
            indicators=np.array(indicators, dtype=np.int64),
            indicated=np.array(indicated, dtype=np.int64),
        )
