"""Assigns each row of a table to training, validation or testing, within its client."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np

from fedgauge import _random
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.data.tables.findings import counted, listed
from fedgauge.data.tables.options import as_names
from fedgauge.data.tables.reading.text import name_key
from fedgauge.data.tables.typing.columns import Labelled
from fedgauge.errors import FedgaugeError, check_count, check_number, unknown

if TYPE_CHECKING:
    from fedgauge.data.tables.client_table import Table

UNUSED, TRAIN, VALIDATION, TEST = -1, 0, 1, 2


@dataclass(frozen=True, eq=False)
class Assignment:
    parts: Array
    """`TRAIN`, `VALIDATION`, `TEST` or `UNUSED` for each row of the table."""
    unseen: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def assign(
    table: "Table",
    *,
    validation: float = 0.2,
    test: float = 0.2,
    unseen: float | Sequence[str] = 0,
    seed: int = 0,
) -> Assignment:
    """A client's split depends on its own rows and the seed, not on the other clients."""
    check_number("validation_share", validation, at_least=0, below=1)
    check_number("test_share", test, at_least=0, below=1)
    check_count("seed", seed, at_least=0)
    if validation + test >= 1:
        raise FedgaugeError(
            f"validation_share ({validation:g}) and test_share ({test:g}) leave no rows for "
            "training; make their sum less than 1"
        )
    if table.split is None:
        parts, how = _draw(table, np.arange(len(table)), validation, test, seed)
        note = f"split within each client {how}: {validation:.0%} validation, {test:.0%} test"
    else:
        parts, note = table.split.copy(), "split as the table gives it"
        training = np.flatnonzero(parts == TRAIN)
        if validation and len(training) and not (parts == VALIDATION).any():
            parts[training] = _draw(table, training, validation, 0, seed)[0]
            note += f", with {validation:.0%} of the training rows drawn for validation"
    held_out = _choose_unseen(table.clients.labels, unseen, seed)
    return Assignment(parts, held_out, (note,), tuple(_warnings(table, parts, test)))


def _draw(
    table: "Table", rows: Indices, validation: float, test: float, seed: int
) -> tuple[Array, str]:
    """Put each client's units (rows, groups or moments) in an order, and cut it in three."""
    owners = table.clients.values[rows]
    together = table.group or table.time
    if together is None:
        unit_of_row = first_rows = np.arange(len(rows))
    else:
        codes = np.unique(together.values[rows], return_inverse=True)[1]
        pairs = owners * (codes.max() + 1) + codes
        _, first_rows, unit_of_row = np.unique(pairs, return_index=True, return_inverse=True)
        owners = owners[first_rows]
    client_keys = [
        _random.key(seed, "table split", name.casefold()) for name in table.clients.labels
    ]
    keys = np.array(client_keys, dtype=np.uint64)[owners]
    ranks = _ranks(owners, first_rows)
    order = _random.uniform(_random.mix(keys, ranks.astype(np.uint64)), 0)
    how = "at random"
    if table.time is not None:
        order = np.full(len(owners), -np.inf)
        np.maximum.at(order, unit_of_row, table.time.values[rows])
        how = f"in order of {table.time.name!r}"
    elif table.group is None and isinstance(table.target, Labelled):
        order = _interleave_classes(owners, table.target.values[rows], order, keys)
        how = "at random, stratified by class"
    if table.group is not None:
        how += f", keeping each {table.group.name!r} together"
    return _cut(owners, order, np.bincount(unit_of_row), validation, test)[unit_of_row], how


def _ranks(blocks: Indices, order: Array) -> Indices:
    """Each item's position within its block, by `order`."""
    by_block = np.lexsort((order, blocks))
    ranks = np.empty(len(blocks), dtype=np.int64)
    ranks[by_block] = np.arange(len(blocks)) - starts_of(np.bincount(blocks))[blocks[by_block]]
    return ranks


def _interleave_classes(owners: Indices, classes: Indices, order: Array, keys: Array) -> Array:
    """Spread each class evenly from 0 to 1, so that any stretch has the client's label mix."""
    strata = np.unique(owners * (classes.max() + 1) + classes, return_inverse=True)[1]
    # A random offset gives a class of one row the same chances as any other row.
    offsets = _random.uniform(_random.mix(keys, classes.astype(np.uint64)), 1)
    spread: Array = (_ranks(strata, order) + offsets) / np.bincount(strata)[strata]
    return spread


def _cut(owners: Indices, order: Array, sizes: Indices, validation: float, test: float) -> Array:
    """Small clients give their first unit to training, the next to test, then to validation."""
    latest_first = np.lexsort((-order, owners))
    owners, sizes = owners[latest_first], sizes[latest_first]
    units, rows = np.bincount(owners), np.bincount(owners, sizes).astype(np.int64)
    middles = (np.cumsum(sizes) - sizes / 2 - starts_of(rows)[owners]) / rows[owners]
    tested = np.bincount(owners, middles < test)
    validated = np.bincount(owners, middles < test + validation) - tested
    room = np.maximum(units - 1, 0)
    tested = np.minimum(np.maximum(tested, test > 0), room - ((validation > 0) & (units > 2)))
    validated = np.minimum(np.maximum(validated, validation > 0), room - tested)
    rank = np.arange(len(owners)) - starts_of(units)[owners]
    parts = np.empty(len(owners), dtype=np.int8)
    parts[latest_first] = np.select(
        [rank < tested[owners], rank < (tested + validated)[owners]], [TEST, VALIDATION], TRAIN
    )
    return parts


def _choose_unseen(clients: tuple[str, ...], unseen: object, seed: int) -> tuple[str, ...]:
    if isinstance(unseen, Real):
        if isinstance(unseen, Integral):
            check_count("unseen_clients", unseen, at_least=0)
            count = int(unseen)
        else:
            check_number("unseen_clients, as a share,", unseen, at_least=0, below=1)
            count = max(round(float(unseen) * len(clients)), int(float(unseen) > 0))
        chosen = set(sorted(clients, key=lambda name: _random.key(seed, "unseen", name))[:count])
    else:
        spelt = {name_key(name): name for name in clients} | {name: name for name in clients}
        chosen = set()
        for name in as_names(unseen):
            if (found := spelt.get(name, spelt.get(name_key(name)))) is None:
                raise unknown("unseen client", name, clients)
            chosen.add(found)
    if len(chosen) == len(clients):
        raise FedgaugeError(
            f"unseen_clients takes all {counted(len(clients), 'client')}; leave one to train"
        )
    return tuple(name for name in clients if name in chosen)


def _warnings(table: "Table", parts: Array, test: float) -> list[str]:
    clients, warnings = table.clients, []
    for part, name in [(TRAIN, "training")] + [(TEST, "test")] * (test > 0):
        sizes = np.bincount(clients.values[parts == part], minlength=len(clients.labels))
        if lacking := [clients.labels[at] for at in np.flatnonzero(sizes == 0)]:
            warnings.append(
                f"no {name} rows for {counted(len(lacking), 'client')}: {listed(lacking)}"
            )
    if table.group is not None:
        groups = table.group.values
        if len(torn := np.intersect1d(groups[parts == TRAIN], groups[parts == TEST])):
            warnings.append(
                f"{table.group.name!r} has values that train in one client and test in another "
                f"({listed([table.group.labels[at] for at in torn])}); if each is one person or "
                "thing, give the parts in a split column"
            )
    return warnings
