"""Reads a source into a `Table`: finds the columns, drops unusable rows, screens the rest."""

from dataclasses import replace

import numpy as np

from fedgauge._words import counted, listed
from fedgauge.data.split import Array
from fedgauge.data.splitting.parts import TEST, TRAIN, VALIDATION
from fedgauge.data.tables import limits
from fedgauge.data.tables.client_table import Table
from fedgauge.data.tables.findings import Findings
from fedgauge.data.tables.options import Dialect, Roles
from fedgauge.data.tables.reading.header import Expected
from fedgauge.data.tables.reading.sheet import Sheet
from fedgauge.data.tables.reading.sources import Source, read_sheet, source_name
from fedgauge.data.tables.reading.text import name_key, natural_order
from fedgauge.data.tables.typing import screening
from fedgauge.data.tables.typing.columns import Column, Labelled, Measured
from fedgauge.data.tables.typing.parsing import Parser
from fedgauge.data.tables.typing.target import check_target, read_target
from fedgauge.data.tables.typing.wild_values import screened
from fedgauge.errors import FedgaugeError

_PART_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def read_table(source: Source, roles: Roles, dialect: Dialect | None = None) -> Table:
    dialect, findings = dialect or Dialect(), Findings()
    asked = (*roles.single.values(), *roles.drop, *roles.categorical, *roles.keep)
    expected = Expected(frozenset(map(name_key, asked)), dialect.names)
    sheet = read_sheet(source, expected, dialect, findings)
    if roles.client is None and not sheet.is_folder:
        raise FedgaugeError(
            f"set client to the column that names each row's client: {listed(list(sheet.columns))}"
        )
    roles = _as_spelt(roles, sheet)
    declared = sheet.declared_categorical.union(roles.categorical) - {roles.time}
    parser = Parser(replace(sheet, declared_categorical=declared), dialect, findings)
    rows_read = len(sheet)
    names = tuple(sheet.columns) if sheet.files[0].headerless else dialect.names
    del sheet
    clients, target = parser.ids(roles.client), read_target(parser, roles)
    time = None if roles.time is None else _read_time(parser, roles.time, roles)
    group = None if roles.group is None else parser.ids(roles.group)
    split = None if roles.split is None else _read_split(parser, roles.split)
    used = _complete_rows(
        {"client": clients, "target": target, "time": time, "group": group, "split": split},
        findings,
    )
    every_client = clients.labels
    clients, target = clients.take(used), target.take(used)
    if lost := sorted(set(every_client) - set(clients.labels), key=natural_order):
        findings.warnings.append(f"left out clients without a usable row: {listed(lost)}")
    check_target(target, roles.task is None, findings)
    parser = parser.of_rows(used)
    features = _read_features(parser, roles, clients, rows_read)
    _screen_rows(parser, clients, target, features)
    return Table(
        features=features,
        clients=clients,
        target=target,
        time=None if time is None else time.take(used),
        group=None if group is None else group.take(used),
        split=None if split is None else split.values[used].astype(np.int8),
        dialect=replace(parser.learnt_dialect(), names=names),
        origin=findings.origin(source_name(source)),
    )


def _as_spelt(roles: Roles, sheet: Sheet) -> Roles:
    single = {role: sheet.find(name, role) for role, name in roles.single.items()}
    for role, name in single.items():
        first = next(other for other in single if single[other] == name)
        if first != role and {first, role} != {"time", "group"}:
            raise FedgaugeError(f"column {name!r} cannot be both the {first} and the {role}")
    drop, categorical, keep = (
        tuple(sheet.find(name, role) for name in getattr(roles, role))
        for role in ("drop", "categorical", "keep")
    )
    if single["target"] in drop:
        raise FedgaugeError(f"column {single['target']!r} is the target; take it out of drop")
    return Roles(task=roles.task, drop=drop, categorical=categorical, keep=keep, **single)


def _read_time(parser: Parser, name: str, roles: Roles) -> Measured:
    time = parser.measured(name, "number" if parser.written_kind(name) == "number" else "date")
    return screened(parser, time, keep=name in roles.keep)


def _read_split(parser: Parser, name: str) -> Labelled:
    given = parser.labelled(name)
    parts = [_PART_NAMES.get(label.casefold(), -1) for label in given.labels]
    values = np.array([*parts, -1])[given.values]
    if (odd := given.present & (values < 0)).any():
        raise FedgaugeError(
            f"{parser.sheet.describe(name, odd)} is not a part; write train, validation or test"
        )
    return Labelled(name, values, ("train", "validation", "test"))


def _complete_rows(columns: dict[str, Column | None], findings: Findings) -> Array:
    used: Array = np.array(True)
    for role, column in columns.items():
        if column is not None:
            findings.drop(f"missing {role}", int((used & ~column.present).sum()))
            used = used & column.present
            if not used.any():
                raise FedgaugeError(
                    f"the {role} column {column.name!r} has no value in any usable row; "
                    "fill it or choose another column"
                )
    return used


def _read_features(
    parser: Parser, roles: Roles, clients: Labelled, rows_read: int
) -> tuple[Column, ...]:
    """In order of name, so that the order of a file's columns changes no result."""
    findings = parser.findings
    taken = {*roles.drop, *(name for name in roles.single.values() if name != roles.time)}
    features, constant = [], []
    for name in sorted(parser.sheet.columns.keys() - taken, key=natural_order):
        column = _read_feature(parser, name)
        if screening.is_constant(column):
            constant.append(name)
        elif name not in roles.keep and (flaw := _flaw(column, clients, rows_read)):
            findings.warnings.append(f"left out column {name!r}, which {flaw}; to use it, set keep")
        else:
            features.append(_checked(parser, column, roles))
    if constant:
        findings.notes.append(f"left out as empty or constant: {listed(constant)}")
    if not features:
        raise FedgaugeError(
            "no column is left to predict from: each has another role, is dropped or constant, "
            "or looks like an id; add a feature, or name one in keep"
        )
    for kind, plural in (("number", "numbers"), ("date", "dates"), ("category", "categories")):
        if names := [column.name for column in features if column.kind == kind]:
            findings.notes.append(f"{plural}: {listed(names, most=30)}")
    if gaps := [column.name for column in features if not column.present.all()]:
        findings.notes.append(f"missing values in: {listed(gaps, most=30)}")
    return tuple(features)


def _read_feature(parser: Parser, name: str) -> Column:
    try:
        return parser.column(name, parser.kind(name))
    except FedgaugeError:
        if not screening.is_named_like_id(name):
            raise
        return parser.labelled(name)  # Ids such as 1041, 1042 and 1042b.


def _flaw(column: Column, clients: Labelled, rows_read: int) -> str | None:
    if screening.is_client_copy(column, clients):
        return "copies the client column"
    if screening.is_row_id(column, clients, rows_read):
        return "looks like a row id" + (" or free text" if isinstance(column, Labelled) else "")
    return None


def _checked(parser: Parser, column: Column, roles: Roles) -> Column:
    name, findings = column.name, parser.findings
    if screening.is_named_like_id(name) and name not in roles.keep + roles.categorical:
        findings.warnings.append(
            f"column {name!r} is named like an id, but repeats and was kept as a feature; "
            "if it names a person or thing with several rows, set group to it"
        )
    if isinstance(column, Labelled):
        limits.check(f"column {name!r}", len(column.labels), "categories", "merge or drop them")
        return column
    if column.unit:
        findings.notes.append(f"column {name!r} is in {column.unit}")
    return screened(parser, column, keep=name in roles.keep)


def _screen_rows(
    parser: Parser, clients: Labelled, target: Column, features: tuple[Column, ...]
) -> None:
    columns = [column.values for column in (target, *features)]
    repeated = screening.repeated_rows([clients.values, *columns])
    if screening.are_copies(repeated, clients.values, columns):
        parser.findings.warnings.append(
            f"duplicates of an earlier row: {counted(int(repeated.sum()), 'row')}, first "
            f"{parser.sheet.place(int(repeated.argmax()))}; copies on both sides of a split "
            "flatter the scores, so unless they are separate cases remove them, or set group"
        )
    parser.findings.warnings += screening.leak_warnings(features, target, repeated)
