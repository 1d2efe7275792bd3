"""A table that has been read, from which any number of federations can be cut."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedgauge.data.federation import Federation, Origin
from fedgauge.data.split import Array, Indices, Split, starts_of
from fedgauge.data.splitting.parts import PARTS, TRAIN, UNUSED, Splittable
from fedgauge.data.tables.encoding.preprocessing import Preprocessing
from fedgauge.data.tables.options import Dialect, Roles
from fedgauge.data.tables.typing.columns import Column, Labelled, Measured
from fedgauge.errors import FedgaugeError


@dataclass(frozen=True, eq=False)
class Assignment:
    parts: Array
    """`TRAIN`, `VALIDATION`, `TEST` or `UNUSED` for each row of the table."""
    unseen: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Prepared:
    federation: Federation
    preprocessing: Preprocessing
    rows: dict[str, Indices]
    """`rows[part][i]` is the table's row that became row `i` of `federation.parts[part]`."""


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Typed columns of the usable rows, in the source's order. Nothing here has been fitted."""

    features: tuple[Column, ...]
    clients: Labelled
    target: Column
    time: Measured | None
    group: Labelled | None
    split: Array | None
    dialect: Dialect
    origin: Origin
    lines: Indices
    """Each row's number in its file."""
    files: Labelled | None
    """Each row's file, if the source is a folder."""
    asked: tuple[Roles, Dialect]
    """The options that it was read with."""

    def __len__(self) -> int:
        return len(self.clients.values)

    @cached_property
    def splittable(self) -> Splittable:
        together = self.group or self.time
        return Splittable(
            owners=self.clients.values,
            classes=self.target.values if isinstance(self.target, Labelled) else None,
            together=None if together is None else together.values,
            times=None if self.time is None else self.time.values,
        )

    def federation(self, assignment: Assignment) -> Prepared:
        """Preprocessing is fitted on the training rows of the clients that are not unseen."""
        held_out = set(assignment.unseen)
        unseen = np.array([name in held_out for name in self.clients.labels])
        training = np.flatnonzero((assignment.parts == TRAIN) & ~unseen[self.clients.values])
        if not len(training):
            raise FedgaugeError("no row is for training; mark some 'train' in the split column")
        fitted = Preprocessing.fit(self.features, self.target, self.clients, self.dialect, training)
        fitted.check_size(len(self))
        federation, rows = self.encoded(~unseen, assignment.parts, fitted)
        later = self.encoded(unseen, assignment.parts, fitted)[0] if held_out else None
        origin = replace(self.origin, preprocessing=fitted.to_json()).plus(
            *fitted.notes(self.features),
            *assignment.notes,
            warnings=assignment.warnings,
            dropped={"in no part of the split": int((assignment.parts == UNUSED).sum())},
        )
        return Prepared(replace(federation, unseen=later, origin=origin), fitted, rows)

    def encoded(
        self, chosen: Array, parts: Array, fitted: Preprocessing
    ) -> tuple[Federation, dict[str, Indices]]:
        """The `chosen` clients, and for each part the table's rows that it has."""
        owners = self.clients.values
        names = tuple(self.clients.labels[at] for at in np.flatnonzero(chosen))
        columns = (
            {} if self.time is None else {"time": self.time.values, "unit": self.splittable.units}
        )
        columns |= {} if self.group is None else dict.fromkeys(("unit", "group"), self.group.values)
        splits, rows = [], {}
        for name, part in PARTS.items():
            own = np.flatnonzero((parts == part) & chosen[owners])
            own = rows[name] = own[np.argsort(owners[own], kind="stable")]
            sizes = np.bincount(owners[own], minlength=len(chosen))[chosen]
            x, y = fitted.inputs(self.features, own), fitted.targets(self.target.values[own])
            carried = {key: column[own] for key, column in columns.items()}
            if (levels := fitted.level_codes(self.features, own)) is not None:
                carried["levels"] = levels
            splits.append(Split(names, x, y, starts_of(sizes), sizes, carried))
        train, validation, test = splits
        federation = Federation(train, validation, test, fitted.task, fitted.class_names)
        origin = Origin(self.origin.name)
        return replace(federation, target_scale=fitted.target_scale, origin=origin), rows
