"""`fedgauge compare` and `predict`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fedgauge.cli import table_options as table
from fedgauge.cli.options import AsJson, Out, Threads, result_folder

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, TSV, Parquet, xlsx, or a folder of them.")
]


def compare(
    source: TableArgument,
    client: table.Client = None,
    target: table.Target = None,
    drop: table.Drop = None,
    split: table.SplitColumn = None,
    time: table.Time = None,
    group: table.Group = None,
    task: table.Task = None,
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
    """Say whether federating a table's clients beats training alone, and how to do it."""
    options = table.given_among(locals()) | table.given(metric=metric, rounds=rounds)
    from fedgauge.api.comparing import compare_watched
    from fedgauge.cli.terminal import progress_bar, show

    listed = None if algorithms is None else [name.strip() for name in algorithms.split(",")]
    others = table.given(
        algorithms=algorithms, min_gain=min_gain or None, seeds=seeds if seeds > 1 else None
    )
    command = shlex.join(["fedgauge", "compare", str(source), *_flags(options | others)])
    folder = result_folder(out, source)
    with progress_bar() as watcher:
        result = compare_watched(
            source, None, listed, options, min_gain, seeds, folder, threads, watcher, command
        )
    show(result, as_json=as_json)


def _flags(options: dict[str, Any]) -> list[str]:
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words.append(flag if value else "--month-first")
        elif name == "names":
            words += [flag, ",".join(value)]
        else:
            for each in value if isinstance(value, list) else [value]:
                words += [flag, str(each)]
    return words


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")],
    source: TableArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", show_default="standard output", help="A new CSV file."),
    ] = None,
    names: table.Names = None,
    missing: table.Missing = None,
    decimal: table.Decimal = None,
    day_first: table.DayFirst = None,
    encoding: table.Encoding = None,
    sheet: table.Sheet = None,
) -> None:
    """Score new rows with their client's model; an unknown client gets the global model."""
    options = table.given_among(locals())
    from fedgauge._files import write_atomically
    from fedgauge.data.tables.options import dialect_of
    from fedgauge.errors import FedgaugeError
    from fedgauge.report.exports import as_csv
    from fedgauge.report.inspection.names import printable
    from fedgauge.results.model_files import SavedModels
    from fedgauge.results.prediction import predict_table

    if out is not None and out.exists():
        raise FedgaugeError(f"{out} exists; remove it or choose another name")
    predictions, warnings = predict_table(
        SavedModels.read(folder / "models"), source, dialect_of(options)
    )
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    if out is None:
        sys.stdout.buffer.write(as_csv(predictions))
    else:
        write_atomically(out, as_csv(predictions))
