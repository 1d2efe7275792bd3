"""Reads the target column and infers the task."""

import numpy as np

from fedgauge._words import listed
from fedgauge.data.tables import limits
from fedgauge.data.tables.findings import Findings
from fedgauge.data.tables.options import Roles
from fedgauge.data.tables.reading import text
from fedgauge.data.tables.typing.columns import Column, Labelled, Measured
from fedgauge.data.tables.typing.parsing import Parser
from fedgauge.data.tables.typing.wild_values import screened
from fedgauge.errors import FedgaugeError

_MOST_INFERRED_CLASSES = 10


def read_target(parser: Parser, roles: Roles) -> Column:
    """Classes are a `Labelled` column, and regression targets a `Measured` one."""
    name, task, keep = roles.target, roles.task, roles.target in roles.keep
    kind = "number" if task == "regression" else parser.kind(name)
    if kind == "date" and task is None:
        raise FedgaugeError(
            f"the target {name!r} holds dates; predict a number of days instead, "
            "or set task to 'classification'"
        )
    if kind != "number":
        return _named_classes(parser, name, keep)
    try:
        numbers = parser.measured(name, "number")
    except FedgaugeError:
        if task != "classification":
            raise
        return _named_classes(parser, name, keep)  # Such as 1, 2 and other.
    distinct = np.unique(numbers.values[numbers.present])
    few = len(distinct) <= min(_MOST_INFERRED_CLASSES, numbers.present.sum() / 2)
    inferred_classes = len(distinct) <= 2 or (few and not (distinct % 1).any())
    if task == "regression" or not (task or inferred_classes):
        return screened(parser, numbers, keep=keep)
    if task is None:
        screened(parser, numbers, keep=True)
    spelt = parser.labelled(name).take(numbers.present)
    if len(spelt.labels) > len(distinct):
        parser.findings.warnings.append(
            f"the target {name!r} has classes that are equal as numbers, and they were kept "
            f"apart; if they are the same, write them alike: {listed(spelt.labels)}"
        )
        codes = np.full(len(numbers.values), -1)
        codes[numbers.present] = spelt.values
        return Labelled(name, codes, spelt.labels)
    codes = np.where(numbers.present, np.searchsorted(distinct, numbers.values), -1)
    return Labelled(name, codes, tuple(map(text.number_text, distinct.tolist())))


def _named_classes(parser: Parser, name: str, keep: bool) -> Labelled:
    """NA is R's missing value, but among two-letter codes it is North America."""
    classes, with_na = parser.labelled(name), parser.labelled(name, na_is_name=True)
    if "NA" not in with_na.labels:
        return classes
    if keep or all(len(label) == 2 and label.isupper() for label in classes.labels):
        classes, how = with_na, "a class; if it means missing, add it to missing"
    else:
        how = "missing; if it is a class, name the target in keep"
    parser.findings.warnings.append(f"'NA' in the target {name!r} was read as {how}")
    return classes


def check_target(target: Column, inferred: bool, findings: Findings) -> None:
    subject, distinct = f"the target {target.name!r}", len(np.unique(target.values))
    if distinct < 2:
        raise FedgaugeError(f"{subject} has the same value in every row; choose another column")
    if isinstance(target, Measured):
        note = f"regression: {subject} has {distinct:,} different numbers"
        other = None if (target.values % 1).any() else "classification"
    else:
        limits.check(subject, distinct, "classes", "merge some, or set task to 'regression'")
        note = f"classification: {subject} has {distinct:,} classes: {listed(target.labels)}"
        other = "regression" if distinct > 2 and target.labels[-1].isdigit() else None
    findings.notes.append(note + (f"; set task if it is {other}" if inferred and other else ""))
