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
from fedgauge.errors import FedgaugeError, check_count, check_number, unknown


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
    return warnings + dependence_warnings(table, parts == TRAIN, parts == TEST)


def dependence_warnings(table: Table, may_train: Array, may_test: Array) -> list[str]:
    """Of test rows that have relatives, or a future, among the training rows."""
    warnings, is_given = [], table.split is not None
    if (group := table.group) is not None:
        # A drawn split keeps a group together, but only within a client.
        sides = np.c_[table.clients.values, group.values]
        values, clients = np.unique(np.unique(sides, axis=0)[:, 1], return_counts=True)
        torn = np.intersect1d(group.values[may_train], group.values[may_test])
        if len(spread := np.intersect1d(torn, values[clients > 1])):
            warnings.append(
                f"{group.name!r} has values in several clients "
                f"({listed([group.labels[at] for at in spread])}), which may train in one and "
                "test in another and so flatter federating; if each is one person or thing, give "
                "the parts in a split column"
            )
        units = table.splittable.units
        if is_given and (both := np.isin(units, units[may_train]) & may_test).any():
            names = listed([group.labels[at] for at in np.unique(group.values[both])])
            warnings.append(
                f"the split puts rows of one {group.name!r} into both training and test "
                f"({names}), which flatters every model; give each a single part"
            )
    if is_given and (time := table.time) is not None:
        latest = np.full(len(table.clients.labels), -np.inf)
        np.maximum.at(latest, table.clients.values[may_train], time.values[may_train])
        if early := int((time.values < latest[table.clients.values])[may_test].sum()):
            warnings.append(
                f"the split has {counted(early, 'test row')} whose {time.name!r} lies before "
                "training rows of the same client, which flatters every model"
            )
    return warnings
