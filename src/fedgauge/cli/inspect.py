"""`fedgauge inspect`: what kind of heterogeneity the data has."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedgauge.cli import table_options as table
from fedgauge.cli.options import Overrides
from fedgauge.errors import FedgaugeError

if TYPE_CHECKING:
    from fedgauge.data import Federation
    from fedgauge.data.heterogeneity import Diagnosis

_CLIENTS_LISTED = 12


def inspect(
    source: Annotated[Path, typer.Argument(help="A study file (.toml), or a table.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save inspect.html, inspect.json and figures here."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print inspect.json alone.")] = False,
    seed: Annotated[int, typer.Option(help="For the tests, and for a table's split.")] = 0,
    client: table.Client = None,
    target: table.Target = None,
    drop: table.Drop = None,
    split: table.SplitColumn = None,
    time: table.Time = None,
    group: table.Group = None,
    task: table.Task = None,
    categorical: table.Categorical = None,
    keep: table.Keep = None,
    names: table.Names = None,
    missing: table.Missing = None,
    decimal: table.Decimal = None,
    day_first: table.DayFirst = None,
    encoding: table.Encoding = None,
    sheet: table.Sheet = None,
    match_case: table.MatchCase = None,
) -> None:
    """Show how the clients differ: in size, labels, inputs and labelling rule."""
    options = table.given_among(locals())
    from fedgauge.data import heterogeneity
    from fedgauge.report.inspection.summary import summarize

    federation = _load(source, overrides or [], options, seed)
    diagnosis = heterogeneity.inspect(federation, seed=seed)
    summary = summarize(federation, diagnosis)
    page = None
    if out is not None:
        from fedgauge.report.inspection.folder import write_inspection

        page = write_inspection(federation, summary, out)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _show(summary, diagnosis, page)


def _load(source: Path, overrides: list[str], options: dict[str, Any], seed: int) -> "Federation":
    if source.suffix.lower() == ".toml":
        if options:
            name = next(iter(options))
            raise FedgaugeError(
                f"--{name.replace('_', '-')} is for tables; for a study, use --set data.{name}=..."
            )
        from fedgauge.studyfile.reading import read_data

        return read_data(source, overrides)
    if overrides:
        raise FedgaugeError(f"--set is for study files (.toml), and {source.name} is not one")
    if "target" not in options:
        raise FedgaugeError("a table needs --target COL, the column to predict")
    from fedgauge.data import tables

    return tables.table(source, seed=seed, **options)


def _show(summary: dict[str, Any], diagnosis: "Diagnosis", page: Path | None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from fedgauge.report.inspection.names import printable
    from fedgauge.report.inspection.summary import client_rows, headline, reading_notes

    # With markup and emoji codes off, brackets and colons in users' names stay as they are.
    say = Console(markup=False, emoji=False, highlight=False).print
    say(printable(f"{summary['name']}: {headline(summary)}"), style="bold")
    for note in reading_notes(summary):
        say(printable(f"Note: {note}"))
    for warning in summary["warnings"]:
        say(printable(f"Warning: {warning}"), style="yellow")

    clients = Table(
        Column("Client", overflow="fold"),
        *(Column(part, justify="right") for part in ("Train", "Validation", "Test")),
        Column("Training labels" if summary["classes"] else "Target, mean ± s.d.", overflow="fold"),
        box=box.SIMPLE_HEAD,
    )
    for row in client_rows(summary, _CLIENTS_LISTED):
        clients.add_row(*map(printable, row))
    if summary["clients"] > _CLIENTS_LISTED:
        clients.caption = f"The {_CLIENTS_LISTED} largest clients; --json lists them all."
    say(clients)

    measures = Table("Measure", "Result", "Effect", "p", "Meaning", box=box.SIMPLE_HEAD)
    for name, one in diagnosis.measures.items():
        numbers = ("-" if value is None else f"{value:.3f}" for value in (one.effect, one.p_value))
        measures.add_row(name, one.status, *numbers, one.sentence)
    say(measures)
    for note in diagnosis.notes:
        say(note)
    say(diagnosis.summary, style="bold")
    say(printable(f"Pictures: {page}") if page else "Add --out DIR for pictures.", soft_wrap=True)
