"""How rows are cut so that a whole selection procedure is scored on rows it never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedgauge._words import listed
from fedgauge.data import Federation
from fedgauge.data.split import Array, Indices, Split, expand_ranges, starts_of
from fedgauge.data.splitting.parts import TEST, TRAIN, UNUSED, VALIDATION, Splittable, units_of
from fedgauge.data.tables.assignment import assign
from fedgauge.data.tables.client_table import Assignment, Prepared, Table
from fedgauge.data.tables.typing.columns import Labelled
from fedgauge.data.transforms.rebuild import groups_of, map_splits, merge_into_training
from fedgauge.errors import FedgaugeError

FOLDS = 5
HISTORY_SHARES = [0.4, 0.55, 0.7, 0.85]
"""Time-ordered rows form five blocks. Each of the last three is tested on all before it."""


@dataclass(frozen=True)
class Fold:
    choosing: Federation
    """Training and validation rows, and test rows that only the switch curve may read."""
    refitting: Federation
    """Trains on both, and has the fold's test rows."""
    tested: Indices
    """Which rows those are, in an order that is the same for all seeds once sorted."""


@dataclass(frozen=True)
class Design:
    name: Literal["nested_cv", "forward", "split"]
    folds: dict[int, list[Fold]]
    """By seed."""
    everything: Federation
    """All rows as training rows, for the final models."""
    units: Indices | None = None
    """By row, a number shared by rows that are not independent."""

    @property
    def overlap(self) -> float:
        """Nadeau and Bengio's (2003) factor on the variance, 1 + Σ test rows / training rows.

        Test rows alone miss how much the fitted models vary, and folds that share training rows
        err together.
        """
        refitted = (fold.refitting for fold in next(iter(self.folds.values())))
        return 1 + sum(len(each.test.y) / len(each.train.y) for each in refitted)


Cutter = Callable[[Array], tuple[Federation, Indices]]
"""From each row's part to a federation, and the rows that became its test rows."""


def design_for_table(table: Table, seeds: Sequence[int], *, same_inputs: bool = False) -> Design:
    """With `same_inputs`, every fold has the whole table's inputs, as a given model needs."""
    whole = table.federation(Assignment(np.full(len(table), TRAIN)))

    def cut(parts: Array) -> tuple[Federation, Indices]:
        prepared = table.federation(Assignment(parts))
        federation = _with_inputs_of(whole, prepared) if same_inputs else prepared.federation
        return federation, np.flatnonzero(parts == TEST)[
            np.argsort(owners[parts == TEST], kind="stable")
        ]

    owners = table.clients.values
    units = table.splittable.units
    everything = _noting_shared_groups(whole.federation, table)
    if table.split is not None:
        given = assign(table)
        origin = replace(everything.origin, notes=(*everything.origin.notes, *given.notes))
        folds = [_fold(cut, owners, given.parts)]
        return Design("split", dict.fromkeys(seeds, folds), replace(everything, origin=origin))
    if table.time is not None:
        blocks = table.splittable.time_blocks(HISTORY_SHARES)
        # Histories of a few moments, such as five years, leave blocks empty.
        blocks = np.unique(blocks, return_inverse=True)[1]
        tested = range(2, max(blocks.max(), 2) + 1)
        folds = [_fold(cut, owners, _forward_parts(blocks, block)) for block in tested]
        return Design("forward", dict.fromkeys(seeds, folds), everything, units_of(owners, blocks))
    strata = table.target.values if isinstance(table.target, Labelled) else 0 * owners
    return Design("nested_cv", _cross(cut, owners, units, strata, seeds), everything, units)


def _with_inputs_of(whole: Prepared, part: Prepared) -> Federation:
    """An input that the part's training rows gave no reason for, such as a rare category, is 0."""
    names, own = whole.preprocessing.input_names, part.preprocessing.input_names
    if own == names:
        return part.federation
    place = {name: at for at, name in enumerate(own)}
    columns = [place.get(name, len(own)) for name in names]
    widened = map_splits(
        part.federation,
        lambda _, split: replace(split, x=np.pad(split.x, ((0, 0), (0, 1))).take(columns, axis=1)),
    )
    return replace(widened, origin=replace(widened.origin, preprocessing=None))


def _noting_shared_groups(federation: Federation, table: Table) -> Federation:
    """Folds keep a group together only within a client."""
    if (group := table.group) is None:
        return federation
    first = np.unique(units_of(table.clients.values, group.values), return_index=True)[1]
    values, clients = np.unique(group.values[first], return_counts=True)
    if not (shared := [group.labels[at] for at in values[clients > 1]]):
        return federation
    warning = (
        f"{group.name!r} has values in several clients ({listed(shared)}), which may train in one "
        "and test in another and so flatter federating; if each is one person or thing, give the "
        "parts in a split column"
    )
    origin = federation.origin
    return replace(federation, origin=replace(origin, warnings=(*origin.warnings, warning)))


def shared_test_rows(federation: Federation) -> Indices | None:
    """Which stored row each test prediction is for, if clients are scored on the same ones."""
    test = federation.test
    if test.sizes.sum() <= len(test.y):
        return None
    rows = [expand_ranges(test.starts, test.sizes)]
    if federation.unseen:
        later = federation.unseen.test
        offset = 0 if later.y is test.y else len(test.y)
        rows.append(offset + expand_ranges(later.starts, later.sizes))
    return np.concatenate(rows)


def design_for_federation(federation: Federation, seeds: Sequence[int]) -> Design:
    """Its own split if it has test rows, else cross-validation over all its rows."""
    everything = merge_into_training(federation, "validation", "test")
    has_split = federation.test.sizes.any()
    if has_split and federation.validation.sizes.any():
        choosing = federation
    else:
        pool = federation if has_split else everything
        owners = np.repeat(np.arange(len(pool.clients)), pool.train.sizes)
        is_labelled = pool.task == "classification" and pool.train.y.ndim == 1
        index = expand_ranges(pool.train.starts, pool.train.sizes)
        strata = pool.train.y[index] if is_labelled else 0 * owners
        units = np.arange(len(owners))
        if not has_split:
            cut = _cutter(replace(pool, unseen=None), owners, index)
            folds = _cross(cut, owners, units, strata, seeds)
            return Design("nested_cv", folds, everything)
        dealt = Splittable(owners, strata, units).folds(FOLDS, seed=0)
        choosing = _cutter(pool, owners, index)(np.where(dealt == 0, VALIDATION, TRAIN))[0]
        choosing = replace(choosing, test=federation.test)
    groups = groups_of(federation)
    tested = np.arange(sum(int(group.test.sizes.sum()) for group in groups))
    fold = Fold(choosing, merge_into_training(choosing, "validation"), tested)
    _check(fold)
    units_tested = shared_test_rows(federation)
    return Design("split", {seed: [fold] for seed in seeds}, everything, units_tested)


def _cutter(pool: Federation, owners: Indices, index: Indices) -> Cutter:
    def split(chosen: Array) -> Split:
        sizes, own = np.bincount(owners[chosen], minlength=len(pool.clients)), index[chosen]
        return Split(pool.clients, pool.train.x[own], pool.train.y[own], starts_of(sizes), sizes)

    def cut(parts: Array) -> tuple[Federation, Indices]:
        train, validation, test = (split(parts == part) for part in (TRAIN, VALIDATION, TEST))
        return replace(pool, train=train, validation=validation, test=test), np.flatnonzero(
            parts == TEST
        )

    return cut


def _cross(
    cut: Cutter, owners: Indices, units: Indices, strata: Indices, seeds: Sequence[int]
) -> dict[int, list[Fold]]:
    """Each fold is tested once, with the next as its validation rows."""

    def parts(dealt: Indices, fold: int) -> Array:
        return np.select([dealt == fold, dealt == (fold + 1) % FOLDS], [TEST, VALIDATION], TRAIN)

    dealings = {seed: Splittable(owners, strata, units).folds(FOLDS, seed) for seed in seeds}
    return {
        seed: [_fold(cut, owners, parts(dealt, fold)) for fold in range(FOLDS)]
        for seed, dealt in dealings.items()
    }


def _forward_parts(blocks: Indices, tested: int) -> Array:
    cases = [blocks < tested - 1, blocks == tested - 1, blocks == tested]
    return np.select(cases, [TRAIN, VALIDATION, TEST], UNUSED)


def _fold(cut: Cutter, owners: Indices, parts: Array) -> Fold:
    # A client too small for both trains rather than validates.
    trains = np.bincount(owners, parts == TRAIN) > 0
    parts = np.where((parts == VALIDATION) & ~trains[owners], TRAIN, parts)
    fold = Fold(cut(parts)[0], *cut(np.where(parts == VALIDATION, TRAIN, parts)))
    _check(fold)
    return fold


def _check(fold: Fold) -> None:
    for part, split in fold.choosing.parts.items():
        if not split.sizes.any():
            raise FedgaugeError(
                f"a split of the data is left without {part} rows; comparing needs clients with at "
                f"least {FOLDS} rows or groups, or 3 moments in time, or a split that has test rows"
            )
