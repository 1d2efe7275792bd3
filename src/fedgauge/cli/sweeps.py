"""What the terminal shows of a sweep, and of a dry run."""

import json
from dataclasses import asdict

from rich import box
from rich.filesize import decimal
from rich.table import Column, Table

from fedgauge.cli.terminal import console, show
from fedgauge.report.inspection.names import printable
from fedgauge.report.sweep.points import WINNERS, winners_grid
from fedgauge.results.result import Result
from fedgauge.results.sweep_result import SweepResult
from fedgauge.studyfile.estimate import Estimate

_WARNINGS_SHOWN = 2


def show_study(result: Result, *, as_json: bool) -> None:
    if as_json or not isinstance(result, SweepResult):
        show(result, as_json=as_json)
        return
    say, summary = console().print, result.summary
    grid = winners_grid(summary)
    columns = (
        Column(heading.replace(".", " ").replace("_", " "), overflow="fold")
        if heading in grid.text_columns
        else Column(heading, justify="right", no_wrap=True)
        for heading in grid.headings
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in grid.rows:
        table.add_row(row.name, *row.cells)
    say(printable(summary["name"]), style="bold")
    say(table)
    say(printable(f"{grid.caption} {WINNERS}"), style="dim")
    for warning in summary["warnings"][:_WARNINGS_SHOWN]:
        say(printable(f"Warning: {warning}"), style="yellow")
    if (more := len(summary["warnings"]) - _WARNINGS_SHOWN) > 0:
        say(f"The report has {more:,} more.", style="yellow")
    say("\n" + "\n".join(map(printable, summary["explanation"])), style="bold")
    if result.folder:
        say("\n" + printable(f"Report: {result.folder / 'report.html'}"), soft_wrap=True)


def show_estimate(estimate: Estimate, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(estimate), indent=2))
        return
    points = f" at {estimate.points:,} points" * (estimate.points > 1)
    done = f", {estimate.finished_trials:,} of them finished" * bool(estimate.finished_trials)
    processes = f"{estimate.processes} process{'es' * (estimate.processes > 1)}"
    print(f"Runs:   about {estimate.trials:,}{points}{done}")
    print(f"Time:   about {_duration(estimate.seconds)} on this machine, in {processes}")
    if estimate.memory_bytes:
        print(f"Memory: about {decimal(estimate.memory_bytes)}")
    print("Nothing was saved.")


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
