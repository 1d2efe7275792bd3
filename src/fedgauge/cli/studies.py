"""`fedgauge run`, `demo` and `report`."""

from pathlib import Path
from typing import Annotated

import typer

from fedgauge.cli.options import (
    AsJson,
    DryRun,
    Out,
    Overrides,
    Ray,
    TensorBoard,
    Threads,
    result_folder,
)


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
    from fedgauge.api.publishing import Workspace
    from fedgauge.api.studies import estimate_study, run_in
    from fedgauge.api.tracking import tensorboard_tracker
    from fedgauge.cli.progress import progress_bar
    from fedgauge.cli.results import show_estimate, show_result

    folder, changes = result_folder(out, study), overrides or []
    if dry_run:
        show_estimate(estimate_study(study, changes, folder, threads), json_only=as_json)
        return
    trackers = [tensorboard_tracker(folder)] if tensorboard else []
    with progress_bar() as watcher:
        result = run_in(Workspace(folder, threads, watcher, ray, trackers), study, changes)
    show_result(result, json_only=as_json)


def demo(
    overrides: Overrides = None, out: Out = None, as_json: AsJson = False, threads: Threads = None
) -> None:
    """Compare four algorithms on scikit-learn's handwritten digits, offline."""
    from fedgauge.api.studies import DEMO

    run(DEMO, overrides, out, as_json, threads)


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]) -> None:
    """Draw a saved result's report, figures, tables and findings again."""
    from fedgauge.api.redrawing import redraw
    from fedgauge.cli.results import show_result

    show_result(redraw(folder))
