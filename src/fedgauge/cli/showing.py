"""What the terminal shows of a study: its progress, its result, its findings or its estimate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from fedgauge._files import as_json
from fedgauge._words import counted, printable
from fedgauge.api.publishing import Workspace
from fedgauge.api.tracking import Tracker
from fedgauge.cli.terminal import console, say, say_path, show_table
from fedgauge.execution.watcher import Watcher
from fedgauge.report.comparison.tables import budgets_table
from fedgauge.report.sweep.tables import winners_table
from fedgauge.report.text_table import Row, TextTable
from fedgauge.results.folder import FINDINGS
from fedgauge.results.result import Result
from fedgauge.studyfile.estimate import Estimate
from fedgauge.verdict.sentences import (
    LEAD,
    POOLED_BOOSTING_IS,
    Summary,
    family_alone,
    format_gain,
    format_interval,
    format_score,
    gain_unit,
    metric_name,
    second_metric,
)

if TYPE_CHECKING:
    from fedgauge.reproduction.findings import Findings

_SWEEP_WARNINGS = 2
_INKS = {"reproduced": "green", "not reproduced": "red"}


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
def watched_workspace(
    out: Path, threads: int | None, ray: str | None = None, trackers: Sequence[Tracker] = ()
) -> Iterator[Workspace]:
    """With a progress bar on standard error, if that is a terminal."""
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
        bar = _Bar(progress)
        try:
            yield Workspace(out, threads, bar, ray, trackers)
        except KeyboardInterrupt:
            bar.note("Interrupted. Finished trials are kept; repeat the command to resume.")
            raise


def show_result(result: Result, *, json_only: bool = False) -> None:
    summary = result.summary
    if json_only:
        print(as_json(summary), end="")
        return
    warnings = [f"Warning: {warning}" for warning in summary["warnings"]]
    (_show_sweep if "sweep" in summary else _show_comparison)(summary, warnings)
    if result.folder:
        say_path("Report", result.folder / "report.html")


def _show_sweep(summary: Summary, warnings: list[str]) -> None:
    say(summary["name"], style="bold")
    show_table(winners_table(summary, brief=True))
    if (more := len(warnings) - _SWEEP_WARNINGS) > 0:
        warnings[_SWEEP_WARNINGS:] = [f"The report has {more:,} more."]
    say(*warnings, style="yellow")
    say("", summary["explanation"][0], style="bold")
    say(*summary["explanation"][1:])


def _show_comparison(summary: Summary, warnings: list[str]) -> None:
    headline, *lead = summary["explanation"][:LEAD]
    say(headline, style="bold")
    say(*("Next step: " * (each == summary.get("next_step")) + each for each in lead), "")
    if details := summary["explanation"][LEAD:]:
        say(*details, "")
    if len((budgets := budgets_table(summary)).rows) > 1:
        show_table(budgets)
    unseen = f" (and {summary['unseen_clients']:,} unseen)" if summary["unseen_clients"] else ""
    rows = f"{summary['rows']['used']:,} of {summary['rows']['read']:,} rows used"
    say(f"{summary['name']}: {summary['clients']:,} clients{unseen}, {rows}", style="bold")
    say(*(f"Note: {note}" for note in summary["data"]["notes"]), style="dim")
    show_table(_scores(summary))
    say(*warnings, style="yellow")


def _scores(summary: Summary) -> TextTable:
    metric, has_unseen = summary["metric"], summary["unseen_clients"] > 0
    second = second_metric(summary)

    def cells(entry: Summary, global_score: float | None, *, with_gain: bool = True) -> list[str]:
        scores = [entry["score"], global_score, *([entry["unseen"]["score"]] if has_unseen else [])]
        scores += [entry.get("metrics", {}).get(second)] if second else []
        gains = [format_gain(entry["gain"], metric), format_interval(entry["interval"], metric)]
        return [*map(format_score, scores), *(gains if with_gain else ["", ""])]

    rows = []
    for label, entry in {**summary["algorithms"], **summary["references"]}.items():
        own = [entry["status"]]
        if entry["status"] == "ok":
            own = cells(entry, entry["global_score"], with_gain=label != "separate")
            own.append(str(entry.get("rounds") or "") if entry.get("in_rounds", True) else "")
        rows.append(Row(label, own, is_chosen=label == summary["recommended"]))
    if summary["method"].get("folds", 1) > 1 and (chosen := summary["federation"]):
        # The verdict's figures match no single row, since each fold chose for itself.
        own = cells(chosen, summary["personalization"]["global_score"])
        rows.append(Row("each fold's choice", own, starts_group=True))
    caption = (
        f"Test {metric_name(metric)}, mean over clients and "
        f"{counted(len(summary['method']['seeds']), 'seed')}. "
        f"Gain over separate in {gain_unit(metric)}; positive is better."
    )
    if family := family_alone(summary):
        caption += f" separate is each client's own {family}."
    if summary["references"].get("boosting_pooled", {}).get("status") == "ok":
        caption += f" boosting_pooled is {POOLED_BOOSTING_IS}."
    scores = ["Personal", "Global", *["Unseen"] * has_unseen]
    scores += [metric_name(second).capitalize()] if second else []
    return TextTable(["Algorithm", *scores, "Gain", "95% interval", "Rounds"], rows, caption)


def show_findings(findings: "Findings", folder: Path) -> None:
    say(findings.title, style="bold")
    say(f"{findings.scale}.", "", style="dim")
    for claim in findings.claims:
        say(f"{claim.verdict.capitalize()}: {claim.says}", style=_INKS.get(claim.verdict, ""))
        for check in claim.checks:
            say(f"    {check.what}: {check.measured}; claimed {check.claimed}", style="dim")
    for table in findings.tables:
        show_table(table.as_text())
    say_path("Figures", folder / FINDINGS / "findings.html")


def show_estimate(estimate: Estimate, *, json_only: bool) -> None:
    if json_only:
        print(as_json(asdict(estimate)), end="")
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
