"""Reads the target column and infers the task."""

import numpy as np

from fedgauge.data.federation import Task
from fedgauge.data.tables import limits
from fedgauge.data.tables.findings import Findings, listed
from fedgauge.data.tables.reading.text import number_text
from fedgauge.data.tables.typing.columns import Column, Labelled, Measured
from fedgauge.data.tables.typing.parsing import Parser
from fedgauge.errors import FedgaugeError

_MOST_INFERRED_CLASSES = 10


def read_target(parser: Parser, name: str, task: Task | None) -> Column:
    """Classes are a `Labelled` column, and regression targets a `Measured` one."""
    if task == "regression":
        return parser.measured(name, "number")
    kind = parser.kind(name)
    if kind == "date" and task is None:
        raise FedgaugeError(
            f"the target {name!r} holds dates; predict a number of days instead, "
            "or set task to 'classification'"
        )
    if kind != "number":
        return parser.labelled(name)
    try:
        numbers = parser.measured(name, "number")
    except FedgaugeError:
        if task is None:
            raise
        return parser.labelled(name)  # Classes such as 1, 2 and 3+.
    known = numbers.values[numbers.present]
    distinct = np.unique(known)
    few_codes = len(distinct) <= min(_MOST_INFERRED_CLASSES, len(known) / 2) and not any(
        distinct % 1
    )
    if task is None and len(distinct) > 2 and not few_codes:
        return numbers
    codes = np.where(numbers.present, np.searchsorted(distinct, numbers.values), -1)
    return Labelled(name, codes, tuple(map(number_text, distinct.tolist())))


def check_target(target: Column, inferred: bool, findings: Findings) -> None:
    distinct = len(np.unique(target.values))
    if distinct < 2:
        raise FedgaugeError(
            f"the target {target.name!r} has the same value in every row; choose another column"
        )
    if isinstance(target, Measured):
        task, other, holds = "regression", "classification", f"{distinct:,} different numbers"
    else:
        task, other = "classification", "regression"
        holds = f"{distinct:,} classes: {listed(target.labels)}"
        if distinct > limits.MAX_CLASSES:
            raise FedgaugeError(
                f"the target {target.name!r} has {distinct:,} classes, and the limit is "
                f"{limits.MAX_CLASSES:,}; merge classes, or set task to 'regression' for numbers"
            )
    doubtful = isinstance(target, Measured) and not (target.values % 1).any()
    doubtful |= isinstance(target, Labelled) and distinct > 2 and target.labels[-1].isdigit()
    hint = f"; set task if it is {other}" if inferred and doubtful else ""
    findings.notes.append(f"{task}: the target {target.name!r} has {holds}{hint}")
