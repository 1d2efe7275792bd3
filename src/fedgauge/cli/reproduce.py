"""`fedgauge reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgauge.cli.options import AsJson, DryRun, Overrides, Ray, Threads

if TYPE_CHECKING:
    from fedgauge.reproduction.findings import Findings

_INKS = {"reproduced": "green", "not reproduced": "red"}


def reproduce(
    name: Annotated[str, typer.Argument(help="An experiment from `fedgauge list experiments`.")],
    scale: Annotated[
        str,
        typer.Option(
            metavar="quick|paper", help="A minute or two, or the paper's size: minutes to hours."
        ),
    ] = "quick",
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            show_default="results/NAME-SCALE",
            help="The result folder. Repeating a command with the same one resumes it.",
        ),
    ] = None,
    as_json: AsJson = False,
    threads: Threads = None,
    ray: Ray = None,
    dry_run: DryRun = False,
) -> None:
    """Run a published experiment, and set its claims beside what was measured."""
    from fedgauge.api.reproducing import Reproduction
    from fedgauge.api.studies import estimate_study
    from fedgauge.cli.studies import run_with_progress
    from fedgauge.cli.sweeps import show_estimate, show_study
    from fedgauge.results.folder import FINDINGS

    asked = Reproduction.named(name, scale, overrides or [])
    study, folder = asked.experiment.study, out or Path("results") / f"{name}-{scale}"
    if dry_run:
        show_estimate(estimate_study(study, asked.overrides, folder, threads), as_json=as_json)
        return
    result = run_with_progress(study, asked.overrides, folder, threads, ray, command=asked.command)
    findings = asked.publish(result, folder)
    if as_json:
        show_study(result, as_json=True)
    else:
        _show(findings, folder / FINDINGS / "findings.html")


def _show(findings: "Findings", page: Path) -> None:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from fedgauge.cli.terminal import console
    from fedgauge.report.inspection.names import printable

    say = console().print
    say(printable(findings.title), style="bold")
    say(printable(f"{findings.scale}.") + "\n", style="dim")
    for claim in findings.claims:
        verdict = (f"{claim.verdict.capitalize()}: ", f"bold {_INKS.get(claim.verdict, '')}")
        say(Text.assemble(verdict, claim.says))
        for check in claim.checks:
            say(f"    {check.what}: {check.measured}; claimed {check.claimed}", style="dim")
    for given in findings.tables:
        columns = (Column(heading, overflow="fold") for heading in given.headings)
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in given.rows:
            table.add_row(*map(printable, row))
        say(table)
        say(given.caption, style="dim")
    say("\n" + printable(f"Figures: {page}"), soft_wrap=True)
