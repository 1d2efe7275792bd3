"""Turns a new table, which needs no target, into inputs for models fitted to an earlier one."""

from dataclasses import dataclass, replace

import numpy as np

from fedgauge._words import listed
from fedgauge.data.federation import Origin
from fedgauge.data.split import Array, Indices
from fedgauge.data.tables.encoding.preprocessing import OneHot, Preprocessing, Scaler
from fedgauge.data.tables.options import Dialect
from fedgauge.data.tables.reading.sources import Source, read_sheet, source_name
from fedgauge.data.tables.reading.text import as_text, label_key, matches
from fedgauge.data.tables.request import Request
from fedgauge.data.tables.typing.columns import Column
from fedgauge.data.tables.typing.numbers import CURRENCIES, MULTIPLES
from fedgauge.data.tables.typing.parsing import Parser
from fedgauge.data.tables.typing.wild_values import screened_anew
from fedgauge.errors import FedgaugeError


@dataclass(frozen=True, eq=False)
class NewRows:
    """One entry for each row of data, in the source's order."""

    x: Array
    levels: Indices | None
    """As `Split.levels`."""
    clients: list[str | None]
    """Known clients as first spelt, others as given, and None where the table does not say."""
    lines: Indices
    """Each row's number in its file."""
    origin: Origin


def transform(fitted: Preprocessing, source: Source, dialect: Dialect | None = None) -> NewRows:
    """Read with the stored column types. `dialect` says how this table is written, if needed."""
    stored, given = fitted.dialect, dialect or Dialect()
    dialect = replace(
        given,
        names=given.names or stored.names,
        missing=given.missing + stored.missing,
        match_case=stored.match_case,
    )
    names = [encoder.name for encoder in fitted.encoders]
    request = Request(names, dialect, optional=fitted.target_column)
    sheet = read_sheet(source, request)
    if absent := [name for name in names if sheet.lookup(name) is None]:
        raise FedgaugeError(
            f"{source_name(source)} lacks columns that the models need: {listed(absent)}; add "
            "them, with empty cells if their values are not known"
        )
    fitted.check_size(len(sheet))
    parser = Parser(sheet, request, fallback=stored)
    features = [_read_feature(parser, encoder) for encoder in fitted.encoders]
    rows = np.arange(len(sheet))
    x, levels = fitted.inputs(features, rows), fitted.level_codes(features, rows)
    clients = _read_known_clients(parser, fitted)
    return NewRows(x, levels, clients, sheet.lines, request.origin(source_name(source)))


def _read_feature(parser: Parser, encoder: Scaler | OneHot) -> Column:
    name = parser.sheet.find(encoder.name, "feature")
    if isinstance(encoder, OneHot):
        labelled = parser.labelled(name)
        strange = labelled.present & (encoder.codes(labelled) < 0)
        parser.warn(name, strange, "is not a category that the models know, and counts as none")
        return labelled
    column, unit = parser.measured(name, encoder.kind), encoder.unit
    # A stored unit may include its multiple, as $K does. In "300 K" it is no multiple.
    multiple = unit.lstrip(CURRENCIES)
    if multiple and multiple in MULTIPLES and column.unit == unit.removesuffix(multiple):
        multiplied = matches(as_text(parser.sheet.columns[name]), rf".*\d ?{multiple}.*")
        if column.unit or multiplied.any():
            column = replace(column, values=column.values / MULTIPLES[multiple], unit=unit)
    # A unit on one side only is harmless, unless it is the factor of 100 in a percentage.
    units = {column.unit, unit}
    if len(units) > 1 and (all(units) or "%" in units) and column.present.any():
        raise FedgaugeError(
            f"{parser.sheet.describe(name, column.present)} must be written as in the training "
            f"table, {f'in {unit}' if unit else 'without a unit'}"
        )
    return screened_anew(parser, column, encoder.mean, encoder.scale or np.inf, encoder.reach)


def _read_known_clients(parser: Parser, fitted: Preprocessing) -> list[str | None]:
    column = None if fitted.client_column is None else parser.sheet.lookup(fitted.client_column)
    if column is None and fitted.client_column is not None:
        return [None] * len(parser.sheet)
    clients, match_case = parser.ids(column), fitted.dialect.match_case
    known = {label_key(name, match_case): name for name in fitted.clients}
    exact = set(fitted.clients)
    names = [n if n in exact else known.get(label_key(n, match_case), n) for n in clients.labels]
    return [names[at] or None if at >= 0 else None for at in clients.values.tolist()]
