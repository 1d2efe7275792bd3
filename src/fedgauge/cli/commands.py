"""The commands that make a result folder, and those that use one."""

import atexit
import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgauge._files import write_atomically
from fedgauge._words import printable
from fedgauge.cli.table_options import Given, as_flags, given, with_table_options
from fedgauge.errors import FedgaugeError

if TYPE_CHECKING:
    from fedgauge.api.comparing import Brief
    from fedgauge.report.on_demand import Draw

TableArgument = Annotated[
    Path, typer.Argument(metavar="TABLE", help="CSV, TSV, Parquet, xlsx, or a folder of them.")
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a study's setting. Repeatable."),
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        show_default="a folder in results/",
        help="The result folder. Repeating a command with the same one resumes it.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print summary.json alone.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, show_default="all", help="The most cores to use; 1 means one process."),
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="auto|ADDRESS", help="Spread the trials over a Ray cluster."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check the study, and estimate its runs, time and memory.")
]
TensorBoard = Annotated[
    bool, typer.Option("--tensorboard", help="Log each trial's curves in DIR/trials/tensorboard.")
]


PolicyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="What a site allows, as TOML. An empty file is the default."),
]


@with_table_options
def compare(
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[TABLE]", help="CSV, TSV, Parquet, xlsx, or a folder of them."),
    ] = None,
    *,
    roles: Given,
    choices: Given,
    out: Out = None,
    as_json: AsJson = False,
    threads: Threads = None,
    sites: Annotated[
        Path | None,
        typer.Option(
            metavar="KIT", help="In place of a table: the running sites of this coordinator's kit."
        ),
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="With --sites: for a site that is away.")
    ] = 120,
    policy: PolicyFile = None,
    hints: Given,
) -> None:
    """Say whether federating a table's clients beats training alone, and how to do it."""
    if (source is None) == (sites is None):
        raise FedgaugeError("give either a TABLE, or --sites with the coordinator's kit")
    if sites and policy:
        raise FedgaugeError("real sites set their own policy, with `fedgauge sites join --policy`")
    words = [
        "compare",
        *([str(source)] if source else []),
        *as_flags(given(sites=sites, policy=policy)),
    ]
    atexit.register(gc.freeze)  # Spares the search for garbage at the end; no file is open then.
    with _drawer(threads) as draw:
        with _importing():
            from fedgauge.api.comparing import compare_in
            from fedgauge.cli.showing import show_result, watched_workspace

            if sites or policy:
                from fedgauge.api import across_sites

        brief = brief_of(words, roles | hints | choices)
        with watched_workspace(result_folder(out, source or Path("sites")), threads) as space:
            space.draw = draw
            if source is None:
                result = across_sites.compare_at_sites(space, brief, sites or Path(), wait)
            elif policy:
                result = across_sites.compare_under_policy(space, brief, source, policy)
            else:
                result = compare_in(space, brief, source)
    show_result(result, json_only=as_json)


def _drawer(threads: int | None) -> AbstractContextManager["Draw"]:
    """Another core gets ready to draw the report, while this one loads PyTorch."""
    with _importing():
        from fedgauge._forking import forked_ahead
        from fedgauge.report.on_demand import draw_report, prepare_to_draw

    if threads == 1 or "torch" in sys.modules:
        return nullcontext(draw_report)
    return forked_ahead(draw_report, prepare_to_draw)


@contextmanager
def _importing() -> Iterator[None]:
    """The libraries' million objects never die, and searching them for garbage takes seconds."""
    loaded = len(sys.modules)
    gc.disable()
    try:
        yield
        if len(sys.modules) > loaded:
            gc.freeze()
    finally:
        gc.enable()


def brief_of(words: list[str], options: Given) -> "Brief":
    from fedgauge.api.comparing import Brief

    command = shlex.join(["fedgauge", *words, *as_flags(options)])
    if "algorithms" in options:
        options["algorithms"] = [name.strip() for name in options["algorithms"].split(",")]
    if "epsilon" in options:
        given = ",".join(options["epsilon"])
        try:
            options["epsilon"] = [float(each) for each in given.split(",")]
            if 0 in options["epsilon"]:  # As a decimal comma gives.
                raise ValueError
        except ValueError:
            raise FedgaugeError(
                f"--epsilon takes numbers above 0 with decimal points, as in 0.5,1,4, not {given!r}"
            ) from None
    return Brief.of(command, **options)


def run(
    study: Annotated[Path, typer.Argument(help="A study file, or an earlier summary.json.")],
    overrides: Overrides = None,
    out: Out = None,
    as_json: AsJson = False,
    threads: Threads = None,
    ray: Ray = None,
    dry_run: DryRun = False,
    tensorboard: TensorBoard = False,
) -> None:
    """Run a study or a sweep: tune the algorithms, repeat them over seeds, and compare them."""
    with _importing():
        from fedgauge.api.studies import estimate_study, run_in
        from fedgauge.api.tracking import tensorboard_tracker
        from fedgauge.cli.showing import show_estimate, show_result, watched_workspace

    folder, changes = result_folder(out, study), overrides or []
    if dry_run:
        show_estimate(estimate_study(study, changes, folder, threads), json_only=as_json)
        return
    trackers = [tensorboard_tracker(folder)] if tensorboard else []
    with watched_workspace(folder, threads, ray, trackers) as space:
        result = run_in(space, study, changes)
    show_result(result, json_only=as_json)


def demo(
    overrides: Overrides = None, out: Out = None, as_json: AsJson = False, threads: Threads = None
) -> None:
    """Compare four algorithms on scikit-learn's handwritten digits, offline."""
    from fedgauge.api.studies import DEMO

    run(DEMO, overrides, out, as_json, threads)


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
    from fedgauge.api.reproducing import Reproduction
    from fedgauge.api.studies import estimate_study, run_in
    from fedgauge.cli.showing import show_estimate, show_findings, show_result, watched_workspace

    asked = Reproduction(name, scale, overrides or [])
    asked.check_changes()
    study, changes = asked.study, asked.overrides
    folder = out or Path("results") / f"{name}-{scale}"
    if dry_run:
        show_estimate(estimate_study(study, changes, folder, threads), json_only=as_json)
        return
    with watched_workspace(folder, threads, ray) as space:
        result = run_in(space, study, changes, asked.command)
    findings = asked.publish(result, folder)
    if as_json:
        show_result(result, json_only=True)
    else:
        show_findings(findings, folder)


@with_table_options
def predict(
    folder: Folder,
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
    saved = SavedModels.read(folder / "models")
    predictions, warnings = predict_table(saved, source, dialect_of(dialect))
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    if out is None:
        sys.stdout.buffer.write(as_csv(predictions))
    else:
        write_atomically(out, as_csv(predictions))


def report(folder: Folder) -> None:
    """Draw a saved result's report, figures, tables and findings again."""
    from fedgauge.api.redrawing import redraw
    from fedgauge.cli.showing import show_result

    show_result(redraw(folder))


def result_folder(out: Path | None, source: Path) -> Path:
    return out or Path("results") / (source.resolve().stem or "study")
