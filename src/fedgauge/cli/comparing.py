"""`fedgauge compare` and `predict`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from fedgauge._files import write_atomically
from fedgauge._words import printable
from fedgauge.cli.options import AsJson, Out, Threads, result_folder
from fedgauge.cli.table_options import Given, as_flags, with_table_options
from fedgauge.errors import FedgaugeError

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, TSV, Parquet, xlsx, or a folder of them.")
]


@with_table_options
def compare(
    source: TableArgument,
    *,
    roles: Given,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", show_default="accuracy or rmse", help="See `fedgauge list`."),
    ] = None,
    min_gain: Annotated[
        float,
        typer.Option(
            metavar="GAIN", help="The least gain worth federating for: 0.01 is one point."
        ),
    ] = 0.0,
    seeds: Annotated[int, typer.Option(metavar="N", help="Repeats of the whole procedure.")] = 1,
    algorithms: Annotated[
        str | None,
        typer.Option(metavar="A,B", show_default="one of each family", help="See `fedgauge list`."),
    ] = None,
    rounds: Annotated[
        int | None,
        typer.Option(metavar="N", show_default="by the data's size", help="The most rounds."),
    ] = None,
    out: Out = None,
    as_json: AsJson = False,
    threads: Threads = None,
    hints: Given,
) -> None:
    """Say whether federating a table's clients beats training alone, and how to do it."""
    from fedgauge.api.comparing import compare_in
    from fedgauge.api.publishing import Workspace
    from fedgauge.cli.progress import progress_bar
    from fedgauge.cli.results import show_result

    listed = None if algorithms is None else [name.strip() for name in algorithms.split(",")]
    options = roles | hints | _given(metric=metric, rounds=rounds)
    others = _given(
        algorithms=algorithms, min_gain=min_gain or None, seeds=seeds if seeds > 1 else None
    )
    command = shlex.join(["fedgauge", "compare", str(source), *as_flags(options | others)])
    folder = result_folder(out, source)
    with progress_bar() as watcher:
        space = Workspace(folder, threads, watcher)
        result = compare_in(space, command, source, None, listed, min_gain, seeds, **options)
    show_result(result, json_only=as_json)


def _given(**options: object) -> Given:
    return {name: value for name, value in options.items() if value is not None}


@with_table_options
def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")],
    source: TableArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", show_default="standard output", help="A new CSV file."),
    ] = None,
    *,
    dialect: Given,
) -> None:
    """Score new rows with their client's model; an unknown client gets the global model."""
    from fedgauge.data.tables.options import dialect_of
    from fedgauge.report.exports import as_csv
    from fedgauge.results.model_files import SavedModels
    from fedgauge.results.prediction import predict_table

    if out is not None and out.exists():
        raise FedgaugeError(f"{out} exists; remove it or choose another name")
    predictions, warnings = predict_table(
        SavedModels.read(folder / "models"), source, dialect_of(dialect)
    )
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    if out is None:
        sys.stdout.buffer.write(as_csv(predictions))
    else:
        write_atomically(out, as_csv(predictions))
