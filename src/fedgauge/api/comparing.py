"""`fedgauge.compare`: from a table or a federation to a verdict."""

import inspect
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
from fedgauge.execution.runner import Watcher
from fedgauge.results.result import Result
from fedgauge.scoring.metrics import MetricChoice
from fedgauge.selection.automatic import plan_comparison
from fedgauge.selection.designs import Design, design_for_federation, design_for_table
from fedgauge.selection.search import without_numpy
from fedgauge.training.train import train

if TYPE_CHECKING:
    from fedgauge.data.tables.reading.sources import Source

_NOT_SETTINGS = ("federation", "model", "algorithm", "on_round", "seed", "threads")
_TRAINING_OPTIONS = [
    name for name in inspect.signature(train).parameters if name not in _NOT_SETTINGS
]


def compare(
    data: "Federation | Source",
    model: nn.Module | None = None,
    *,
    algorithms: Sequence[str | Algorithm] | None = None,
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
    shown = [repr(str(data)) if isinstance(data, str | Path) else "data"]
    shown += [
        f"{name}={_shown(value)}"
        for name, value in (options | arguments).items()
        if value is not None
    ]
    command = f"fg.compare({', '.join(shown)})"
    return compare_watched(
        data, model, algorithms, options, min_gain, seeds, out, threads, Watcher(), command
    )


def compare_watched(
    data: "Federation | Source",
    model: nn.Module | None,
    algorithms: Sequence[str | Algorithm] | None,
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
    algorithms = [algorithms] if isinstance(algorithms, str | Algorithm) else algorithms
    watcher.working_on("preparing", 0)
    with noting_warnings() as noted:
        design = _design(data, model, reading, range(seeds))
        plan, trials = plan_comparison(design, model, algorithms, training)
    watcher.expect(trials)
    with workspace(out, watcher, threads) as space:
        with noting_warnings():
            comparison = space.runner.carry_out(plan)
        search = [each.tuned.search for each in comparison.contenders.values() if each.tuned][-1]
        settings = {**reading, **search.settings, "lr": list(search.rates)}
        about = {
            "name": design.everything.origin.name,
            "command": command,
            "settings": {name: _plain(value) for name, value in settings.items()},
        }
        return space.publish(comparison, min_gain, about, noted)


def _design(
    data: "Federation | Source", model: nn.Module | None, reading: Mapping[str, Any], seeds: range
) -> Design:
    if not isinstance(data, Federation):
        if "target" not in reading:
            raise FedgaugeError("a table needs target, the column to predict (--target COL)")
        table = read_table(data, *roles_and_dialect(**reading))
        design = design_for_table(table, seeds, same_inputs=model is not None)
    elif reading:
        raise FedgaugeError(f"{next(iter(reading))} is for tables, but the data is a Federation")
    else:
        design = design_for_federation(data, seeds)
    if len(design.everything.clients) < 2:
        raise FedgaugeError("the data has a single client, so there is nothing to federate")
    return design


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(without_numpy(each)) for each in value]
    return value if isinstance(value, str | int | float | None) else _shown(value)


def _shown(value: Any) -> str:
    if isinstance(value, nn.Module):
        return type(value).__name__
    return str(value.__name__) if inspect.isroutine(value) else repr(value)
