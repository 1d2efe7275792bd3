"""`fedgauge reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgauge.cli.options import AsJson, DryRun, Out, Overrides, Ray, Threads
from fedgauge.cli.terminal import say, say_path, show_table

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
    out: Out = None,
    as_json: AsJson = False,
    threads: Threads = None,
    ray: Ray = None,
    dry_run: DryRun = False,
) -> None:
    """Run a published experiment, and set its claims beside what was measured."""
    from fedgauge.api.publishing import Workspace
    from fedgauge.api.reproducing import Reproduction
    from fedgauge.api.studies import estimate_study, run_in
    from fedgauge.cli.progress import progress_bar
    from fedgauge.cli.results import show_estimate, show_result
    from fedgauge.results.folder import FINDINGS, claim

    asked = Reproduction(name, scale, overrides or [])
    asked.check_changes()
    study, changes = asked.study, asked.overrides
    folder = out or Path("results") / f"{name}-{scale}"
    if dry_run:
        show_estimate(estimate_study(study, changes, folder, threads), json_only=as_json)
        return
    with progress_bar() as watcher:
        result = run_in(Workspace(folder, threads, watcher, ray), study, changes, asked.command)
    with claim(folder):
        findings = asked.publish(result, folder)
    if as_json:
        show_result(result, json_only=True)
    else:
        _show(findings)
        say_path("Figures", folder / FINDINGS / "findings.html")


def _show(findings: "Findings") -> None:
    say(findings.title, style="bold")
    say(f"{findings.scale}.", "", style="dim")
    for claim in findings.claims:
        say(f"{claim.verdict.capitalize()}: {claim.says}", style=_INKS.get(claim.verdict, ""))
        for check in claim.checks:
            say(f"    {check.what}: {check.measured}; claimed {check.claimed}", style="dim")
    for table in findings.tables:
        show_table(table.as_text())
