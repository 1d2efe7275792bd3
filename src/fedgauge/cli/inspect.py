"""`fedgauge inspect`: what kind of heterogeneity the data has."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgauge import _files
from fedgauge.cli.commands import Overrides
from fedgauge.cli.table_options import Given, with_table_options
from fedgauge.cli.terminal import say, say_path, show_table
from fedgauge.errors import FedgaugeError
from fedgauge.report.text_table import Row, TextTable

if TYPE_CHECKING:
    from fedgauge.data import Federation
    from fedgauge.data.heterogeneity import Diagnosis

_CLIENTS_LISTED = 12


@with_table_options
def inspect(
    source: Annotated[Path, typer.Argument(help="A study file (.toml), or a table.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save inspect.html, inspect.json and figures here."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print inspect.json alone.")] = False,
    seed: Annotated[int, typer.Option(help="For the tests, and for a table's split.")] = 0,
    *,
    roles: Given,
    hints: Given,
) -> None:
    """Show how the clients differ: in size, labels, inputs and labelling rule."""
    from fedgauge.data import heterogeneity
    from fedgauge.report.inspection import summary as facts

    federation = _load(source, overrides or [], roles | hints, seed)
    diagnosis = heterogeneity.inspect(federation, seed=seed)
    summary, page = facts.summarize(federation, diagnosis), None
    if out is not None:
        from fedgauge.report.inspection.document import write_inspection

        page = write_inspection(federation, summary, out)
    if as_json:
        print(_files.as_json(summary), end="")
        return
    say(f"{summary['name']}: {facts.headline(summary)}", style="bold")
    say(*(f"Note: {note}" for note in facts.reading_notes(summary)))
    say(*(f"Warning: {warning}" for warning in summary["warnings"]), style="yellow")
    show_table(facts.clients_table(summary, _CLIENTS_LISTED))
    show_table(_measures(diagnosis))
    say(*diagnosis.notes)
    say(diagnosis.summary, style="bold")
    if page:
        say_path("Pictures", page)
    else:
        say("Add --out DIR for pictures.")


def _load(source: Path, overrides: list[str], options: Given, seed: int) -> "Federation":
    if source.suffix.lower() == ".toml":
        if options:
            name = next(iter(options))
            raise FedgaugeError(
                f"--{name.replace('_', '-')} is for tables; for a study, use --set data.{name}=..."
            )
        from fedgauge.studyfile.reading import read_study

        return read_study(source, overrides).data.load()
    if overrides:
        raise FedgaugeError(f"--set is for study files (.toml), and {source.name} is not one")
    if "target" not in options:
        raise FedgaugeError("a table needs --target COL, the column to predict")
    from fedgauge.data import tables

    return tables.table(source, seed=seed, **options)


def _measures(diagnosis: "Diagnosis") -> TextTable:
    rows = []
    for name, one in diagnosis.measures.items():
        numbers = ("-" if value is None else f"{value:.3f}" for value in (one.effect, one.p_value))
        rows.append(Row(name, [one.status, *numbers, one.sentence]))
    headings = ("Measure", "Result", "Effect", "p", "Meaning")
    return TextTable(headings, rows, text_columns=("Result", "Meaning"))
