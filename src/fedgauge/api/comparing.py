"""`fedgauge.compare`: from a table or a federation to a verdict."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from fedgauge.algorithms import Algorithm
from fedgauge.api.publishing import noting_warnings, workspace
from fedgauge.data import Federation
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import TABLE_OPTIONS, roles_and_dialect
from fedgauge.errors import FedgaugeError, check_choice, check_count, check_number
from fedgauge.execution.watcher import Watcher
from fedgauge.learners import Learner
from fedgauge.learners.plain import plain, plain_fields, shown, without_numpy
from fedgauge.results.result import Result
from fedgauge.scoring.metrics import MetricChoice, task_implied_by
from fedgauge.selection.folds import Design, for_federation
from fedgauge.selection.shortlist import Asked, Shortlist
from fedgauge.selection.table_folds import for_table
from fedgauge.settings import SETTING_NAMES

if TYPE_CHECKING:
    from fedgauge.data.tables.reading.sources import Source

_TRAINING_OPTIONS = [name for name in SETTING_NAMES if name != "seed"]


def compare(
    data: "Federation | Source",
    model: nn.Module | None = None,
    *,
    algorithms: Sequence[Asked] | None = None,
    metric: MetricChoice = None,
    min_gain: float = 0.0,
    seeds: int = 1,
    out: str | Path | None = None,
    threads: int | None = None,
    **options: Any,
) -> Result:
    """Is federating better than training alone, and how? As `fedgauge compare`.

    Args:
        data: A `Federation`, or a table as `fedgauge.data.table` takes it. It is scored on its own
            test rows if it has some, else by nested cross-validation within each client.
        model: By default a linear model or a small MLP, whichever validation rows favour.
        algorithms: Names, which are tuned, or instances, of which only the rate is. Training alone
            is always added.
        min_gain: The gain, in the metric's units, that would make federating worthwhile.
        seeds: How often to repeat the whole procedure.
        out: A folder for the report, tables and models. Repeating the call with it resumes.
        options: For a table, `client`, `target` and the other column and reading options of
            `fedgauge.data.table`. Also any setting of `fedgauge.train`, such as `rounds=200` or
            `lr=[0.01, 0.1]`, in place of the one that would be picked.
    """
    options = options if metric is None else {**options, "metric": metric}
    options = {name: without_numpy(value) for name, value in options.items()}
    min_gain, seeds = without_numpy(min_gain), without_numpy(seeds)
    arguments = {"model": model, "algorithms": algorithms, "min_gain": min_gain, "seeds": seeds}
    words = [repr(str(data)) if isinstance(data, str | Path) else "data"]
    words += [
        f"{name}={shown(value)}"
        for name, value in (options | arguments).items()
        if value is not None
    ]
    command = f"fg.compare({', '.join(words)})"
    return compare_watched(
        data, model, algorithms, options, min_gain, seeds, out, threads, Watcher(), command
    )


def compare_watched(
    data: "Federation | Source",
    model: nn.Module | None,
    algorithms: Sequence[Asked] | None,
    options: Mapping[str, Any],
    min_gain: float,
    seeds: int,
    out: str | Path | None,
    threads: int | None,
    watcher: Watcher,
    command: str,
) -> Result:
    check_number("min_gain", min_gain, at_least=0)
    check_count("seeds", seeds)
    for name in options:
        check_choice("option", name, [*TABLE_OPTIONS, *_TRAINING_OPTIONS])
    reading = {name: value for name, value in options.items() if name in TABLE_OPTIONS}
    training = {name: value for name, value in options.items() if name not in TABLE_OPTIONS}
    algorithms = [algorithms] if isinstance(algorithms, str | Algorithm | Learner) else algorithms
    watcher.working_on("preparing", 0)
    with noting_warnings() as noted:
        design = _design(data, model, reading, training.get("metric"), range(seeds))
        shortlist = Shortlist(design, design.folds[0].choosing(), model, training)
        procedure, (settings, rates) = shortlist.procedure(algorithms), shortlist.settings()
        procedure.rehearse()
    del shortlist  # With its copy of the first fold's rows.
    used = {**plain(reading), **plain_fields(settings), "lr": list(rates)}
    del used["seed"]
    about = {"name": design.federation.origin.name, "command": command, "settings": used}
    watcher.expect(procedure.trials)
    with workspace(out, watcher, threads) as space:
        return space.publish(space.carry_out(procedure.plan()), min_gain, about, noted)


def _design(
    data: "Federation | Source",
    model: nn.Module | None,
    reading: dict[str, Any],
    metric: object,
    seeds: range,
) -> Design:
    if not isinstance(data, Federation):
        if "target" not in reading:
            raise FedgaugeError("a table needs target, the column to predict (--target COL)")
        task = reading.get("task") or task_implied_by(metric)
        table = read_table(data, *roles_and_dialect(**reading | {"task": task}))
        design = for_table(table, seeds, same_inputs=model is not None)
    elif reading:
        raise FedgaugeError(f"{next(iter(reading))} is for tables, but the data is a Federation")
    else:
        design = for_federation(data, seeds)
    if len(design.federation.clients) < 2:
        raise FedgaugeError("the data has a single client, so there is nothing to federate")
    return design
