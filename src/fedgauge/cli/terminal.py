"""The progress bar and the printed result."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from fedgauge.execution.runner import Watcher
from fedgauge.report.inspection.names import printable
from fedgauge.results.result import Result
from fedgauge.verdict.sentences import (
    format_gain,
    format_interval,
    format_score,
    gain_unit,
    metric_name,
)


def console(*, stderr: bool = False) -> Console:
    """With markup and emoji codes off, brackets and colons in users' names stay as they are."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class _Bar(Watcher):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._expected = self._finished = 0

    def expect(self, trials: int) -> None:
        self._expected += trials

    def working_on(self, label: str, done: float) -> None:
        total = max(self._expected, self._finished + 1) if self._expected else None
        self._progress.update(
            self._task, description=printable(label), completed=self._finished + done, total=total
        )

    def finished_trial(self) -> None:
        self._finished += 1

    def note(self, message: str) -> None:
        self._progress.console.print(printable(message), soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Watcher]:
    """On standard error, and only if that is a terminal."""
    errors = console(stderr=True)
    label = TextColumn("{task.description:<16}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        refresh_per_second=4,
    ) as progress:
        yield _Bar(progress)


def show(result: Result, *, as_json: bool) -> None:
    summary = result.summary
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    say = console().print
    unseen = f" (and {summary['unseen_clients']:,} unseen)" if summary["unseen_clients"] else ""
    rows = f"{summary['rows']['used']:,} of {summary['rows']['read']:,} rows used"
    say(
        printable(f"{summary['name']}: {summary['clients']:,} clients{unseen}, {rows}"),
        style="bold",
    )
    for note in summary["data"]["notes"]:
        say(printable(f"Note: {note}"), style="dim")
    say(_table(summary))
    for warning in summary["warnings"]:
        say(printable(f"Warning: {warning}"), style="yellow")
    headline, *sentences = summary["explanation"]
    say(f"\n{headline}", style="bold")
    for sentence in sentences:
        say(printable(sentence))
    if result.folder:
        say()
        say(printable(f"Report: {result.folder / 'report.html'}"), soft_wrap=True)


def _table(summary: Mapping[str, Any]) -> Table:
    metric, seeds = summary["metric"], len(summary["method"]["seeds"])
    has_unseen = summary["unseen_clients"] > 0
    headings = ["Personal", "Global", *["Unseen"] * has_unseen, "Gain", "95% interval", "Rounds"]
    table = Table(
        Column("Algorithm", overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        caption=(
            f"Test {metric_name(metric)}, mean over clients and {seeds} seed{'s' * (seeds > 1)}. "
            f"Gain over separate in {gain_unit(metric)}; positive is better."
        ),
        caption_justify="left",
    )
    for label, entry in {**summary["algorithms"], **summary["references"]}.items():
        if entry["status"] != "ok":
            table.add_row(printable(label), entry["status"])
            continue
        scores = [entry["score"], entry["global_score"], *[entry["unseen"]["score"]] * has_unseen]
        gains = [format_gain(entry["gain"], metric), format_interval(entry["interval"], metric)]
        table.add_row(
            printable(label),
            *map(format_score, scores),
            *(["", ""] if label == "separate" else gains),
            str(entry["rounds"] or ""),
            style="bold" if label == summary["recommended"] else None,
        )
    if summary["method"].get("folds", 1) > 1 and (chosen := summary["federation"]):
        # The verdict's figures match no single row, since each fold chose for itself.
        table.add_section()
        table.add_row(
            "each fold's choice",
            format_score(chosen["score"]),
            format_score(summary["personalization"]["global_score"]),
            *[format_score(chosen["unseen"]["score"])] * has_unseen,
            format_gain(chosen["gain"], metric),
            format_interval(chosen["interval"], metric),
        )
    return table
