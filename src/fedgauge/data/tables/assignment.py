"""Assigns each row of a table to training, validation or testing, within its client."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from fedgauge import _random
from fedgauge._words import counted, listed
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import check_holdout
from fedgauge.data.splitting.parts import TEST, TRAIN, VALIDATION
from fedgauge.data.tables.client_table import Assignment, Table
from fedgauge.data.tables.options import as_names
from fedgauge.data.tables.reading.text import name_key
from fedgauge.data.tables.typing.columns import Labelled, Measured
from fedgauge.errors import FedgaugeError, check_count, check_number, unknown

_NOTABLY_EARLY = 0.2
"""The share of test rows that may lie before the last tenth of the training rows."""


def assign(
    table: Table,
    *,
    validation: float = 0.2,
    test: float = 0.2,
    unseen: float | Sequence[str] = 0,
    seed: int = 0,
) -> Assignment:
    """A client's split depends on its own rows and the seed, not on the other clients."""
    check_holdout({"validation_share": validation, "test_share": test, "seed": seed})
    names = table.clients.labels
    keys = np.array([_random.key(seed, "table split", n.casefold()) for n in names], np.uint64)
    if table.split is None:
        parts = table.splittable.by_shares(validation, test, keys)
        shares = f"{validation:.0%} validation, {test:.0%} test"
        note = f"split within each client {_method(table)}: {shares}"
    else:
        parts, note = table.split.copy(), "split as the table gives it"
        training = np.flatnonzero(parts == TRAIN)
        if validation and len(training) and not (parts == VALIDATION).any():
            parts[training] = table.splittable.take(training).by_shares(validation, 0, keys)
            note += f", with {validation:.0%} of the training rows drawn for validation"
    held_out = _choose_unseen(table.clients.labels, unseen, seed)
    return Assignment(parts, held_out, (note,), tuple(_warnings(table, parts, test)))


def _method(table: Table) -> str:
    how = "at random" if table.time is None else f"in order of {table.time.name!r}"
    if table.group is not None:
        return f"{how}, keeping each {table.group.name!r} together"
    is_stratified = table.time is None and table.splittable.classes is not None
    return how + ", stratified by class" * is_stratified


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
        chosen = {spelt.get(name) or spelt.get(name_key(name), name) for name in as_names(unseen)}
        if strangers := chosen.difference(clients):
            raise unknown("unseen client", min(strangers), clients)
    if len(chosen) == len(clients):
        everyone = counted(len(clients), "client")
        raise FedgaugeError(f"unseen_clients takes all {everyone}; leave one to train")
    return tuple(name for name in clients if name in chosen)


def _warnings(table: Table, parts: Array, test: float) -> list[str]:
    clients, warnings = table.clients, []
    for part, name in [(TRAIN, "training")] + [(TEST, "test")] * (test > 0):
        sizes = np.bincount(clients.values[parts == part], minlength=len(clients.labels))
        if lacking := [clients.labels[at] for at in np.flatnonzero(sizes == 0)]:
            who = f"{counted(len(lacking), 'client')}: {listed(lacking)}"
            warnings.append(f"no {name} rows for {who}")
    return warnings + dependence_warnings(table, parts)


def dependence_warnings(table: Table, parts: Array | None) -> list[str]:
    """Of test rows with relatives, or a future, among the training rows. Folds give no `parts`."""
    found = [] if table.group is None else _group_warnings(table, table.group, parts)
    if table.time is None:
        return found
    if parts is None:
        parts = np.where(table.splittable.time_blocks([0.8]) > 0, TEST, TRAIN)
    return found + _time_warnings(table, table.time, parts)


def _group_warnings(table: Table, group: Labelled, parts: Array | None) -> list[str]:
    def names(codes: Array) -> str:
        return listed([group.labels[at] for at in np.unique(codes)])

    warnings, units = [], table.splittable.units
    # A drawn split keeps a group together, but only within a client.
    holders = np.bincount(group.values[np.unique(units, return_index=True)[1]])
    if len(spread := np.flatnonzero(holders > 1)):
        warnings.append(
            f"{group.name!r} has values in several clients ({names(spread)}). Intervals count "
            "each as one person or thing, so rename those that are not. Otherwise give each a "
            "single part in a split column, or it may train in one client and test in another"
        )
    if (
        parts is not None
        and (torn := np.isin(units, units[parts == TRAIN]) & (parts == TEST)).any()
    ):
        warnings.append(
            f"the split puts rows of one {group.name!r} into both training and test "
            f"({names(group.values[torn])}), which flatters every model; give each a single part"
        )
    return warnings


def _time_warnings(table: Table, time: Measured, parts: Array) -> list[str]:
    trained, tested = time.values[parts == TRAIN], time.values[parts == TEST]
    if not len(trained) or not len(tested):
        return []
    if (early := np.mean(tested < np.quantile(trained, 0.9))) < _NOTABLY_EARLY:
        return []
    cause = "each client's own latest rows are tested, and their histories end at different times"
    if table.split is not None:
        cause = "the split column says so"
    elif table.group is not None:
        cause = f"each {table.group.name!r} is kept whole, and their histories overlap"
    return [
        f"for {early:.0%} of the test rows, {time.name!r} lies before much of the training data: "
        f"{cause}. If all clients share trends over time, that flatters federating; to rule it "
        "out, give a split column that is cut at one moment"
    ]
