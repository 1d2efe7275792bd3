"""The folds of a table, each of which is preprocessed on its own training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgauge.data import Federation
from fedgauge.data.split import Array
from fedgauge.data.splitting.parts import TEST, TRAIN
from fedgauge.data.tables.assignment import assign, dependence_warnings
from fedgauge.data.tables.client_table import Assignment, Prepared, Table
from fedgauge.data.transforms.rebuild import map_splits
from fedgauge.selection.folds import Design, cross_validated, from_parts


def for_table(table: Table, seeds: Sequence[int], *, same_inputs: bool = False) -> Design:
    """With `same_inputs`, every fold has the whole table's inputs, as a given model needs."""
    given = None if table.split is None else assign(table)
    every_row = np.full(len(table), True)
    sides = (every_row, every_row) if given is None else (given.parts < TEST, given.parts == TEST)
    notes, warnings = given.notes if given else (), tuple(dependence_warnings(table, *sides))
    whole = table.federation(Assignment(np.full(len(table), TRAIN), (), notes, warnings))

    def cut(parts: Array) -> Federation:
        prepared = table.federation(Assignment(parts))
        return _with_inputs_of(whole, prepared) if same_inputs else prepared.federation

    if given is None:
        return cross_validated(table.splittable, cut, whole.federation, seeds)
    by_seed = {seed: [given.parts] for seed in seeds}
    return from_parts("split", by_seed, table.splittable, cut, whole.federation)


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
